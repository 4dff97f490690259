"""The decoder's KV cache, in pages, and the states of its recurrent layers."""

from collections.abc import Callable, Sequence

import torch

from ...contracts.architecture import Architecture, Attention
from ...contracts.plan import SNAPSHOTS, STATE_SLOTS, sliding_tokens
from ...kernels.kv_format import PAGE_TOKENS, SCALE_BYTES, pages_for
from ...kernels.ops import Pool
from .storage import copy_all


class PagedStorage:
    """Main memory is taken only as it is used. No kernel uses a slot that has not been written."""

    def __init__(self, architecture: Architecture, devices: Sequence[torch.device], capacity: int, bits: int) -> None:
        self.window_tokens, self._bits = architecture.window_tokens, bits
        layers = list(enumerate(zip(architecture.layers, devices, strict=True)))
        self._attending = {index: (layer.attention, device) for index, (layer, device) in layers if layer.attention}
        self.states = {
            index: [torch.empty(STATE_SLOTS, *shape, device=device) for shape in layer.states]
            for index, (layer, device) in layers
            if layer.states
        }
        self._make_room_for_snapshots()
        self.is_recurrent = bool(self.states)
        self.transposes_keys = False  # within each page, on the CPU: see kernels/cpu/paging.py
        self.pools: dict[int, Pool] = {}
        # Whoever has recorded its addresses must let go of them.
        self.before_moving: Callable[[], None] = lambda: None
        self.resize(capacity, 0, 0)

    def add_head(self, index: int, attention: Attention, hidden_size: int, device: torch.device) -> None:
        """For a draft head's keys, and the model's last hidden state. The cache must be empty."""
        self._attending[index] = attention, device
        self.states[index] = [torch.empty(STATE_SLOTS, 1, hidden_size, device=device)]
        self._make_room_for_snapshots()
        self.resize(self.capacity, 0, 0)

    def page(self, number: int, slides: bool) -> list[torch.Tensor]:
        pools = (self.pools[index] for index, (layer, _) in self._attending.items() if bool(layer.window) == slides)
        return [part.narrow(1, number * PAGE_TOKENS, PAGE_TOKENS) for pool in pools for part in pool]

    def beginning_of(self, page: list[torch.Tensor], tokens: int) -> list[torch.Tensor]:
        """A copy with zeros after so many tokens."""
        copies = [part.clone(memory_format=torch.contiguous_format) for part in page]
        for keys, values in zip(copies[::2], copies[1::2], strict=True):
            is_transposed = self.transposes_keys and keys.is_cpu
            (keys.view(len(keys), -1, PAGE_TOKENS).mT if is_transposed else keys)[:, tokens:] = values[:, tokens:] = 0
        return copies

    def state(self, slot: int) -> list[torch.Tensor]:
        if slot < STATE_SLOTS:
            return [states[slot] for states in self._live]
        return [states[slot - STATE_SLOTS] for states in self._snapshots]

    def copy_state(self, source: int | None, target: int) -> None:
        if source is not None:
            copy_all(self.state(source), self.state(target))
            return
        for state in self.state(target):
            state.zero_()

    def resize(self, capacity: int, used_pages: int, used_sliding_pages: int) -> None:
        self.before_moving()
        self.capacity = capacity
        pages, sliding_pages = pages_for(capacity), pages_for(sliding_tokens(self.window_tokens, capacity))
        for index, (attention, device) in self._attending.items():
            size, used = (sliding_pages, used_sliding_pages) if attention.window else (pages, used_pages)
            if index in self.pools and self.pools[index].keys.shape[1] == size * PAGE_TOKENS:
                continue
            pool = Pool(*(self._empty(attention, size * PAGE_TOKENS, device) for _ in range(2)))
            for old, new in zip(self.pools.get(index, ()), pool, strict=False):
                new[:, : used * PAGE_TOKENS] = old[:, : used * PAGE_TOKENS]
            self.pools[index] = pool

    def _make_room_for_snapshots(self) -> None:
        self._live = [state for states in self.states.values() for state in states]
        self._snapshots = [torch.empty(SNAPSHOTS, *state.shape[1:]) for state in self._live]  # never in VRAM

    def _empty(self, attention: Attention, slots: int, device: torch.device) -> torch.Tensor:
        size, dtype = (0, torch.float16) if self._bits == 16 else (SCALE_BYTES, torch.int8)
        return torch.empty((attention.key_heads, slots, attention.head_size + size), dtype=dtype, device=device)
