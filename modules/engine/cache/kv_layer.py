"""One layer's keys and values, in storage that is allocated once."""

from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from ...kernels.cpu.jit import Array
from ...kernels.cpu.vectors import rows_of
from ...kernels.kv_format import from_stored, to_stored


class PreallocatedLayer(DynamicLayer):
    """To the model, `keys` and `values` grow; they are views of storage that stays where it is.

    Sliding layers keep every token too, and leave the window to the mask, so they can rewind.
    """

    def __init__(self, capacity: int, bits: int, is_sliding: bool, read_as_stored: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_sliding = is_sliding
        self.length = 0
        self._on_cpu = True
        # While a graph is recorded: where the token goes, and how many slots attention is shown.
        self.fixed: tuple[torch.Tensor, int] | None = None
        self._capacity, self._bits, self._read_as_stored = capacity, bits, read_as_stored
        self.storage: list[torch.Tensor] = []  # of the keys and of the values: [1, heads, slots, stored size]
        self.rows: list[Array] = []  # the same for the CPU's kernels

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self._allocate(key_states, value_states)
        new = [to_stored(states, self._bits) for states in (key_states, value_states)]
        if self.fixed:
            slot, shown = self.fixed
            for storage, rows in zip(self.storage, new, strict=True):
                storage.index_copy_(2, slot, rows)
        else:
            start = self.length
            shown = self.length = start + key_states.shape[2]
            for storage, rows in zip(self.storage, new, strict=True):
                storage[:, :, start:shown] = rows
        keys, values = (storage.narrow(2, 0, shown) for storage in self.storage)
        self.keys, self.values = keys, values
        if self._read_as_stored:
            return keys, values
        return from_stored(keys, key_states.dtype), from_stored(values, value_states.dtype)

    def extend(self, tokens: int, heads: int, size: int) -> int:
        """For a kernel that writes into `rows` by itself. Returns the first of its slots."""
        if not self.is_initialized:
            self._allocate(*torch.zeros(2, 1, heads, 1, size))
        self.length += tokens
        return self.length - tokens

    def get_seq_length(self) -> int:
        return self.length

    def wipe(self) -> None:
        if not self._on_cpu:
            for storage in self.storage:
                storage.zero_()  # a NaN that a failed reply left behind would get through a graph's mask

    def resize(self, capacity: int, used_slots: int) -> None:
        self.keys = self.values = None
        self._capacity, self.rows = capacity, []
        try:
            for index, old in enumerate(self.storage):
                if old.shape[2] != capacity:
                    self.storage[index] = self._empty_like(old)
                    self.storage[index][:, :, :used_slots] = old[:, :, :used_slots]
        finally:
            self._note_rows()

    def _allocate(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self._on_cpu = key_states.dtype == torch.float32
        self.storage = [self._empty_like(to_stored(states, self._bits)) for states in (key_states, value_states)]
        self.device, self.is_initialized = key_states.device, True
        self._note_rows()

    def _note_rows(self) -> None:
        self.rows = [rows_of(storage[0]) for storage in self.storage if self._on_cpu and self._read_as_stored]

    def _empty_like(self, stored: torch.Tensor) -> torch.Tensor:
        batch, heads, _, size = stored.shape
        shape = (batch, heads, self._capacity, size)
        # Main memory is then taken only as it is used. On a GPU, a graph reads slots that are still empty.
        return stored.new_empty(shape) if self._on_cpu else stored.new_zeros(shape)
