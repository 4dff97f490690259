"""What the block manager needs of the tensors that hold keys, values and recurrent states."""

from collections.abc import Sequence
from typing import Protocol

import torch


class Storage(Protocol):
    # Such layers fold every token into one state, so they go back only to a snapshot.
    is_recurrent: bool
    # Of the layers that have pages of their own, for little more than their window; 0 if there are none.
    window_tokens: int

    def page(self, number: int, slides: bool) -> list[torch.Tensor]:
        """Views of it in each layer of that kind."""

    def copy_state(self, source: int | None, target: int) -> None:
        """None is the state before the first token. Slots from STATE_SLOTS on are for snapshots."""

    def resize(self, capacity: int, used_pages: int, used_sliding_pages: int) -> None:
        """One layer at a time, so that little more than the larger size is ever needed."""


def copy_all(sources: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if source.is_cpu and target.is_cpu:  # torch would wake its own threads, which then spin on the kernels' cores
            target.view(torch.uint8).numpy()[...] = source.view(torch.uint8).numpy()
        else:
            target.copy_(source)
