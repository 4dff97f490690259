"""The KV cache: allocated once, and reused for as much of each prompt as it already holds."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer


class PreallocatedLayer(DynamicLayer):
    """To the model, `keys` and `values` grow; they are views of storage that stays where it is.

    Sliding layers keep every token too, and leave the window to the mask, so they can rewind.
    """

    def __init__(self, capacity: int, dtype: torch.dtype | None, is_sliding: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_sliding = is_sliding
        self._capacity, self._dtype = capacity, dtype
        self._storage: list[torch.Tensor] = []
        self._length = 0

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self.device = key_states.device
        self._storage = [self._allocate_like(key_states), self._allocate_like(value_states)]
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        start, self._length = self._length, self._length + key_states.shape[2]
        self.keys, self.values = keys, values = [storage.narrow(2, 0, self._length) for storage in self._storage]
        keys[:, :, start:] = key_states
        values[:, :, start:] = value_states
        return keys, values

    def get_seq_length(self) -> int:
        return self._length

    def rewind(self, length: int) -> None:
        self._length = min(self._length, length)

    def resize(self, capacity: int) -> None:
        self.keys = self.values = None
        self._capacity = capacity
        for index, old in enumerate(self._storage):
            if old.shape[2] != capacity:
                self._storage[index] = self._allocate_like(old)
                self._storage[index][:, :, : self._length] = old[:, :, : self._length]

    def _allocate_like(self, states: torch.Tensor) -> torch.Tensor:
        batch, heads, _, size = states.shape
        return states.new_empty((batch, heads, self._capacity, size), dtype=self._dtype)


class KVCache:
    """transformers' cache for one model, with the ids that it holds."""

    def __init__(self, config: PreTrainedConfig, capacity: int, dtype: torch.dtype | None = None) -> None:
        self.ids: list[int] = []
        self.capacity = capacity
        self.stock = DynamicCache(config=config)
        self._preallocated: list[PreallocatedLayer] = []
        # Recurrent layers fold every token into one state, so they go back only to a saved copy.
        self._empty_states: dict[int, Any] = {}
        for index, layer in enumerate(self.stock.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                self._preallocated.append(
                    PreallocatedLayer(capacity, dtype, isinstance(layer, DynamicSlidingWindowLayer))
                )
                self.stock.layers[index] = self._preallocated[-1]
            elif not isinstance(layer, DummyLayer):
                self._empty_states[index] = copy.deepcopy(layer)
        self._snapshot = (0, self._empty_states)

    @property
    def is_recurrent(self) -> bool:
        return bool(self._empty_states)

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
