"""transformers' cache, with keys and values in pages that are allocated once."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ...kernels.batch import Span
from ...kernels.kv_format import PAGE_TOKENS, from_stored, pages_for, to_stored
from ..internals import DummyLayer


class TransformersStorage:
    window_tokens = 0  # sliding layers keep every token too, and leave the window to the mask

    def __init__(self, config: PreTrainedConfig, capacity: int, bits: int) -> None:
        self._hf_cache = DynamicCache(config=config)
        self.layers: list[PagedLayer] = []
        empty_state: dict[int, Any] = {}
        for index, layer in enumerate(self._hf_cache.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                self.layers.append(PagedLayer(capacity, bits, isinstance(layer, DynamicSlidingWindowLayer)))
                self._hf_cache.layers[index] = self.layers[-1]
            elif not isinstance(layer, DummyLayer):
                empty_state[index] = layer
        self._states: dict[int | None, dict[int, Any]] = {None: empty_state}
        self.is_recurrent = bool(empty_state)

    @contextmanager
    def cache_of(self, span: Span) -> Iterator[DynamicCache]:
        """To the model, it holds this sequence alone."""
        end = span.past + len(span.tokens)
        slots = (torch.from_numpy(span.pages[0]).long()[:, None] * PAGE_TOKENS + torch.arange(PAGE_TOKENS)).flatten()
        on_devices = {slots.device: slots[:end]}
        for layer in self.layers:
            layer.length, layer.slots = span.past, on_devices
        for index, state in self._states.get(span.state_slot, {}).items():
            self._hf_cache.layers[index] = state
        try:
            yield self._hf_cache
        finally:
            for layer in self.layers:
                layer.keys = layer.values = None

    def page(self, number: int, slides: bool) -> list[torch.Tensor]:
        return [part.narrow(2, number * PAGE_TOKENS, PAGE_TOKENS) for layer in self.layers for part in layer.storage]

    def copy_state(self, source: int | None, target: int) -> None:
        self._states[target] = copy.deepcopy(self._states[source])

    def resize(self, capacity: int, used_pages: int, used_sliding_pages: int) -> None:
        for layer in self.layers:
            layer.resize(capacity, used_pages * PAGE_TOKENS)


class PagedLayer(DynamicLayer):
    """Gathers one sequence's keys and values from their pages."""

    slots: dict[torch.device, torch.Tensor]  # of its tokens, the new ones included

    def __init__(self, capacity: int, bits: int, is_sliding: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_sliding = is_sliding
        self.length = 0
        self._capacity, self._bits = capacity, bits
        self.storage: list[torch.Tensor] = []  # of the keys and of the values: [1, heads, slots, stored size]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        new = [to_stored(states, self._bits) for states in (key_states, value_states)]
        if not self.is_initialized:
            self.storage = list(map(self._empty_like, new))
            self.device, self.is_initialized = key_states.device, True
        if key_states.device not in self.slots:
            self.slots[key_states.device] = self.slots[torch.device("cpu")].to(key_states.device)
        slots, start = self.slots[key_states.device], self.length
        for storage, rows in zip(self.storage, new, strict=True):
            storage.index_copy_(2, slots[start:], rows)
        self.length = len(slots)
        self.keys, self.values = (storage.narrow(2, 0, self.length) for storage in self.storage)  # for their shape
        keys, values = (storage.index_select(2, slots) for storage in self.storage)
        return from_stored(keys, key_states.dtype), from_stored(values, value_states.dtype)

    def get_seq_length(self) -> int:
        return self.length

    def resize(self, capacity: int, used_slots: int) -> None:
        self._capacity = capacity
        for index, old in enumerate(self.storage):
            self.storage[index] = self._empty_like(old)
            self.storage[index][:, :, :used_slots] = old[:, :, :used_slots]

    def _empty_like(self, stored: torch.Tensor) -> torch.Tensor:
        batch, heads, _, size = stored.shape
        return stored.new_empty((batch, heads, pages_for(self._capacity) * PAGE_TOKENS, size))
