"""The decoder's KV cache, in pages, and the states of its recurrent layers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ...contracts.architecture import Architecture, Attention
from ...contracts.plan import sliding_tokens
from ...kernels.kv_format import PAGE_TOKENS, SCALE_BYTES
from ...kernels.ops import Pool
from .prefix_cache import pages_for
from .sliding_pages import SlidingPages

LIVE, SNAPSHOT = 0, 1  # the slots of recurrent state


class PagedStorage:
    """Main memory is taken only as it is used. No kernel reads a slot that has not been written."""

    def __init__(self, architecture: Architecture, devices: Sequence[torch.device], capacity: int, bits: int) -> None:
        self._window_tokens, self._bits = architecture.window_tokens, bits
        layers = list(enumerate(zip(architecture.layers, devices, strict=True)))
        self._attending = {index: (layer.attention, device) for index, (layer, device) in layers if layer.attention}
        self.states = {
            index: [torch.zeros(2, *shape, device=device) for shape in layer.states]
            for index, (layer, device) in layers
            if layer.states
        }
        self.is_recurrent = bool(self.states)
        self.pools: dict[int, Pool] = {}
        self._sliding, self._snapshot_tokens = SlidingPages(self._window_tokens), 0
        # Whoever has recorded its addresses must let go of them.
        self.before_moving: Callable[[], None] = lambda: None
        self.resize(capacity, used_slots=0)

    def pages_for_step(self, past: int, tokens: int) -> NDArray[np.int32]:
        """The block tables, with a place for the new tokens."""
        pages = pages_for(past + tokens)
        return np.stack([np.arange(pages, dtype=np.int32), self._sliding.reserve(past, past + tokens)[:pages]])

    def snapshot(self, length: int) -> None:
        for state in self._all_states():
            state[SNAPSHOT] = state[LIVE]
        self._snapshot_tokens = length

    def rewind(self, length: int) -> int:
        if not self.is_recurrent:
            return self._sliding.rewind(length)
        if (
            not 0 < self._snapshot_tokens <= length
            or self._sliding.rewind(self._snapshot_tokens) < self._snapshot_tokens
        ):
            self._snapshot_tokens = 0
        for state in self._all_states():
            state[LIVE] = state[SNAPSHOT] if self._snapshot_tokens else 0
        return self._snapshot_tokens

    def copy_page(self, source: int, target: int) -> None:
        sliding = self._sliding.copy(source, target)
        for index, (attention, _) in self._attending.items():
            if pages := sliding if attention.window else (source, target):
                for storage in self.pools[index]:
                    paged = storage.unflatten(1, (-1, PAGE_TOKENS))
                    paged[:, pages[1]] = paged[:, pages[0]]

    def resize(self, capacity: int, used_slots: int) -> None:
        self.before_moving()
        self.capacity = capacity
        pages, sliding_pages = pages_for(capacity), pages_for(sliding_tokens(self._window_tokens, capacity))
        used_sliding = self._sliding.shrink_to(pages, sliding_pages) * PAGE_TOKENS
        for index, (attention, device) in self._attending.items():
            slots, used = (sliding_pages, used_sliding) if attention.window else (pages, used_slots)
            pool = Pool(*(self._empty(attention, slots * PAGE_TOKENS, device) for _ in range(2)))
            for old, new in zip(self.pools.get(index, ()), pool, strict=False):
                kept = min(used, old.shape[1], new.shape[1])
                new[:, :kept] = old[:, :kept]
            self.pools[index] = pool
        self._sliding.grow_to(pages, sliding_pages)

    def _empty(self, attention: Attention, slots: int, device: torch.device) -> torch.Tensor:
        size, dtype = (0, torch.float16) if self._bits == 16 else (SCALE_BYTES, torch.int8)
        return torch.empty((attention.key_heads, slots, attention.head_size + size), dtype=dtype, device=device)

    def _all_states(self) -> list[torch.Tensor]:
        return [state for states in self.states.values() for state in states]
