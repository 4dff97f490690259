"""The rows of one step, from any number of sequences, in buffers that a recorded step reads."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .kv_format import pages_for

# A mask has a bit for each of a sequence's new rows.
MASKED_ROWS = 32


class Span(NamedTuple):
    """One sequence's part of a step."""

    tokens: Sequence[int]
    past: int  # how many of its tokens are cached
    # Its block tables, [2, pages]: where each page is in the layers that see every token, and in those that slide.
    pages: NDArray[np.int32]
    state_slot: int = 0
    scored: int = 1  # how many of its last tokens need logits
    # For a tree of guesses, the index of each token's parent, or -1 for the root. Otherwise each follows the last.
    parents: Sequence[int] | None = None

    @classmethod
    def in_order(cls, tokens: Sequence[int], past: int, scored: int = 1) -> "Span":
        """Of a sequence that has the whole cache to itself."""
        pages = np.arange(pages_for(past + len(tokens)), dtype=np.int32)
        return cls(tokens, past, np.stack([pages, pages]), scored=scored)


class Fields[T](NamedTuple):
    rows: T  # [1]: how many are in use
    bounds: T  # [2]: 0, and that again
    sequences: T  # [1]
    # For each row.
    tokens: T
    positions: T
    indices: T  # within its sequence's cache. In a tree this runs ahead of the position.
    masks: T  # a bit is set for each of its sequence's new rows that it may not see
    sequence_of: T
    sources: T  # its row in the whole step
    # For each sequence.
    starts: T  # its first row; and one more, the end
    pasts: T
    state_slots: T
    pages: T  # [2, sequences, pages]


class Batch:
    def __init__(self, capacity: int, sequences: int, context_tokens: int, device: torch.device) -> None:
        self.capacity, self.sequences, self.device = capacity, sequences, device
        table = (2, sequences, pages_for(context_tokens))
        sizes = [1, 2, 1, *[capacity] * 6, sequences + 1, sequences, sequences, int(np.prod(table))]
        # Triton compiles a kernel anew for each alignment.
        starts = list(accumulate((size + -size % 4 for size in sizes), initial=0))
        self._on_host = torch.zeros(starts[-1], dtype=torch.int32, pin_memory=device.type == "cuda")
        self._on_device = self._on_host.to(device)

        def fields(buffer: torch.Tensor) -> Fields[torch.Tensor]:
            *lists, pages = (buffer[start : start + size] for start, size in zip(starts, sizes, strict=False))
            return Fields._make([*lists, pages.view(table)])

        self.tensors = fields(self._on_device)
        self.arrays: Fields[NDArray[np.int32]] = Fields._make(field.numpy() for field in fields(self._on_host))

    def __len__(self) -> int:
        return int(self.arrays.rows[0])

    def fill(self, spans: Sequence[Span], only_scored: bool = False, is_shifted: bool = False) -> None:
        """Shifted rows stand one place back, as a draft head's do. A first token then goes after the rest."""
        arrays, row, source = self.arrays, 0, 0
        for sequence, span in enumerate(spans):
            skipped = len(span.tokens) - span.scored if only_scored else 0
            offsets = np.arange(skipped, len(span.tokens))
            rows = slice(row, row + len(offsets))
            arrays.tokens[rows], arrays.sequence_of[rows] = span.tokens[skipped:], sequence
            arrays.indices[rows] = arrays.positions[rows] = span.past + offsets
            arrays.sources[rows], arrays.masks[rows] = source + offsets, 0
            if span.parents:
                depths, masks = _tree(span.parents)
                arrays.positions[rows], arrays.masks[rows] = span.past + depths[skipped:], masks[skipped:]
            if is_shifted:
                arrays.indices[rows] = (arrays.indices[rows] - 1) % (span.past + len(span.tokens))
                arrays.positions[rows] = arrays.indices[rows]
            arrays.starts[sequence], arrays.pasts[sequence] = row, span.past
            arrays.state_slots[sequence] = span.state_slot
            arrays.pages[:, sequence, : span.pages.shape[1]] = span.pages
            row, source = rows.stop, source + len(span.tokens)
        arrays.rows[0] = arrays.bounds[1] = arrays.starts[len(spans) :] = row
        arrays.sequences[0] = len(spans)
        if self._on_device is not self._on_host:
            self._on_device.copy_(self._on_host, non_blocking=True)

    def rows_by_sequence(self) -> list[slice]:
        starts = self.arrays.starts[: self.arrays.sequences[0] + 1].tolist()
        return list(map(slice, starts, starts[1:]))


def _tree(parents: Sequence[int]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each token's depth and mask. It sees itself and its ancestors."""
    if len(parents) > MASKED_ROWS:
        raise ValueError(f"A tree of guesses has at most {MASKED_ROWS} tokens.")
    seen: list[int] = []
    for token, parent in enumerate(parents):
        seen.append(1 << token | (seen[parent] if parent >= 0 else 0))
    return np.array([bits.bit_count() - 1 for bits in seen], np.int32), ~np.array(seen, np.uint32).view(np.int32)
