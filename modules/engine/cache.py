"""The KV cache: allocated once, and reused for as much of each prompt as it already holds."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from ..kernels.cache_rows import from_stored, to_stored


class PreallocatedLayer(DynamicLayer):
    """To the model, `keys` and `values` grow; they are views of storage that stays where it is.

    Sliding layers keep every token too, and leave the window to the mask, so they can rewind.
    """

    def __init__(self, capacity: int, bits: int, is_sliding: bool, read_as_stored: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_sliding = is_sliding
        self.length = 0
        self._on_cpu = True
        # While a graph is recorded: where the token goes, and how many places attention is shown.
        self.fixed: tuple[torch.Tensor, int] | None = None
        self._capacity, self._bits, self._read_as_stored = capacity, bits, read_as_stored
        self._storage: list[torch.Tensor] = []

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        new = [to_stored(states, self._bits) for states in (key_states, value_states)]
        if not self.is_initialized:
            self._on_cpu = key_states.dtype == torch.float32
            self._storage = [self._allocate_like(rows) for rows in new]
            self.device, self.is_initialized = key_states.device, True
        if self.fixed:
            place, shown = self.fixed
            for storage, rows in zip(self._storage, new, strict=True):
                storage.index_copy_(2, place, rows)
        else:
            start = self.length
            shown = self.length = start + key_states.shape[2]
            for storage, rows in zip(self._storage, new, strict=True):
                storage[:, :, start:shown] = rows
        self.keys, self.values = keys, values = [storage.narrow(2, 0, shown) for storage in self._storage]
        if self._read_as_stored:
            return keys, values
        return from_stored(keys, key_states.dtype), from_stored(values, value_states.dtype)

    def get_seq_length(self) -> int:
        return self.length

    def rewind(self, length: int) -> None:
        self.length = min(self.length, length)
        if self._storage and not length and not self._on_cpu:
            for storage in self._storage:
                storage.zero_()  # a NaN that a failed reply left behind would get through a graph's mask

    def resize(self, capacity: int) -> None:
        self.keys = self.values = None
        self._capacity = capacity
        for index, old in enumerate(self._storage):
            if old.shape[2] != capacity:
                self._storage[index] = self._allocate_like(old)
                self._storage[index][:, :, : self.length] = old[:, :, : self.length]

    def _allocate_like(self, states: torch.Tensor) -> torch.Tensor:
        batch, heads, _, size = states.shape
        shape = (batch, heads, self._capacity, size)
        # Main memory is then taken only as it is used. On a card, a graph reads places that are still empty.
        return states.new_empty(shape) if self._on_cpu else states.new_zeros(shape)


class KVCache:
    """transformers' cache for one model, with the ids that it holds."""

    def __init__(self, config: PreTrainedConfig, capacity: int, bits: int, read_as_stored: bool) -> None:
        self.ids: list[int] = []
        self.capacity = capacity
        self.stock = DynamicCache(config=config)
        self._preallocated: list[PreallocatedLayer] = []
        # Recurrent layers fold every token into one state, so they go back only to a saved copy.
        self._empty_states: dict[int, Any] = {}
        for index, layer in enumerate(self.stock.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                self._preallocated.append(
                    PreallocatedLayer(capacity, bits, isinstance(layer, DynamicSlidingWindowLayer), read_as_stored)
                )
                self.stock.layers[index] = self._preallocated[-1]
            elif not isinstance(layer, DummyLayer):
                self._empty_states[index] = copy.deepcopy(layer)
        self._snapshot = (0, self._empty_states)

    @property
    def is_recurrent(self) -> bool:
        return bool(self._empty_states)

    def note_written(self, length: int) -> None:
        """The places up to `length` hold something that did not come through the layers' `update`."""
        for layer in self._preallocated:
            layer.length = length

    @contextmanager
    def writing_at(self, place: torch.Tensor, shown_tokens: int) -> Iterator[None]:
        for layer in self._preallocated:
            layer.fixed = (place, shown_tokens)
        try:
            yield
        finally:
            for layer in self._preallocated:
                layer.fixed = None

    def snapshot(self) -> None:
        """Make the present length one that a recurrent model can rewind to."""
        states = {index: copy.deepcopy(self.stock.layers[index]) for index in self._empty_states}
        self._snapshot = (len(self.ids), states)

    def keep_prefix_of(self, ids: Sequence[int]) -> int:
        """Forget whatever does not lead to `ids`, and return how many tokens remain."""
        pairs = enumerate(zip(self.ids, ids, strict=False))
        shared = next((index for index, (held, wanted) in pairs if held != wanted), min(len(self.ids), len(ids)))
        return shared if shared == len(self.ids) else self.rewind(shared)

    def rewind(self, length: int) -> int:
        """Return the length really kept, which is shorter where a state cannot go back."""
        if self.is_recurrent:
            if self._snapshot[0] > length:
                self._snapshot = (0, self._empty_states)
            length, states = self._snapshot
            for index, state in states.items():
                self.stock.layers[index] = copy.deepcopy(state)
        for layer in self._preallocated:
            layer.rewind(length)
        del self.ids[length:]
        return length

    def resize(self, capacity: int) -> None:
        """One layer at a time, so that little more than the larger size is ever needed."""
        self.capacity = 0  # if memory runs out half way, the next request tries again
        for layer in self._preallocated:
            layer.resize(capacity)
        self.capacity = capacity
