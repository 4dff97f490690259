"""transformers' cache, with keys and values in storage that is allocated once."""

import copy
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ...kernels.kv_format import PAGE_TOKENS, from_stored, to_stored
from ..internals import DummyLayer


class TransformersStorage:
    def __init__(self, config: PreTrainedConfig, capacity: int, bits: int) -> None:
        self.hf_cache = DynamicCache(config=config)
        self.layers: list[PreallocatedLayer] = []
        self._empty_states: dict[int, Any] = {}
        for index, layer in enumerate(self.hf_cache.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                self.layers.append(PreallocatedLayer(capacity, bits, isinstance(layer, DynamicSlidingWindowLayer)))
                self.hf_cache.layers[index] = self.layers[-1]
            elif not isinstance(layer, DummyLayer):
                self._empty_states[index] = copy.deepcopy(layer)
        self._snapshot = (0, self._empty_states)
        self.is_recurrent = bool(self._empty_states)

    def suppose_written(self, length: int) -> None:
        for layer in self.layers:
            layer.length = length

    def snapshot(self, length: int) -> None:
        self._snapshot = (length, {index: copy.deepcopy(self.hf_cache.layers[index]) for index in self._empty_states})

    def rewind(self, length: int) -> int:
        if self.is_recurrent:
            if self._snapshot[0] > length:
                self._snapshot = (0, self._empty_states)
            length, states = self._snapshot
            for index, state in states.items():
                self.hf_cache.layers[index] = copy.deepcopy(state)
        self.suppose_written(length)
        return length

    def copy_page(self, source: int, target: int) -> None:
        for storage in (storage for layer in self.layers for storage in layer.storage):
            storage.narrow(2, target * PAGE_TOKENS, PAGE_TOKENS).copy_(
                storage.narrow(2, source * PAGE_TOKENS, PAGE_TOKENS)
            )

    def resize(self, capacity: int, used_slots: int) -> None:
        for layer in self.layers:
            layer.resize(capacity, used_slots)


class PreallocatedLayer(DynamicLayer):
    """To the model, `keys` and `values` grow; they are views of storage that stays where it is.

    Sliding layers keep every token too, and leave the window to the mask, so they can rewind.
    """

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
        start, self.length = self.length, self.length + key_states.shape[2]
        for storage, rows in zip(self.storage, new, strict=True):
            storage[:, :, start : self.length] = rows
        self.keys, self.values = keys, values = [storage.narrow(2, 0, self.length) for storage in self.storage]
        return from_stored(keys, key_states.dtype), from_stored(values, value_states.dtype)

    def get_seq_length(self) -> int:
        return self.length

    def resize(self, capacity: int, used_slots: int) -> None:
        self.keys = self.values = None
        self._capacity = capacity
        for index, old in enumerate(self.storage):
            if old.shape[2] != capacity:
                self.storage[index] = self._empty_like(old)
                self.storage[index][:, :, :used_slots] = old[:, :, :used_slots]

    def _empty_like(self, stored: torch.Tensor) -> torch.Tensor:
        batch, heads, _, size = stored.shape
        return stored.new_empty((batch, heads, self._capacity, size))
