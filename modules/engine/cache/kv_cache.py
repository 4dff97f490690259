"""The KV cache: which tokens it holds, and how much of each new prompt need not be prefilled."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ...contracts.tokens import shared_length
from ..internals import DummyLayer
from .kv_layer import PreallocatedLayer
from .prefix_cache import PAGE_TOKENS, CachedPrefix, PrefixCache, continues

# Less than this is prefilled again so soon that it is not worth a place in the prefix cache.
WORTH_KEEPING_TOKENS = 128


class KVCache:
    """transformers' cache for one model, with the ids that it holds."""

    def __init__(self, config: PreTrainedConfig, capacity: int, bits: int, read_as_stored: bool) -> None:
        self.ids: list[int] = []
        self.capacity = capacity
        self.prefix_cache = PrefixCache(self._copy_page)
        self.hf_cache = DynamicCache(config=config)
        self.layers: list[PreallocatedLayer] = []
        # Recurrent layers fold every token into one state, so they go back only to a saved copy.
        self._empty_states: dict[int, Any] = {}
        for index, layer in enumerate(self.hf_cache.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                self.layers.append(
                    PreallocatedLayer(capacity, bits, isinstance(layer, DynamicSlidingWindowLayer), read_as_stored)
                )
                self.hf_cache.layers[index] = self.layers[-1]
            elif not isinstance(layer, DummyLayer):
                self._empty_states[index] = copy.deepcopy(layer)
        self._snapshot = (0, self._empty_states)

    @property
    def is_recurrent(self) -> bool:
        return bool(self._empty_states)

    def note_written(self, length: int) -> None:
        """The slots up to `length` hold something that did not come through the layers' `update`."""
        for layer in self.layers:
            layer.length = length

    @contextmanager
    def writing_at(self, slot: torch.Tensor, shown_tokens: int) -> Iterator[None]:
        for layer in self.layers:
            layer.fixed = (slot, shown_tokens)
        try:
            yield
        finally:
            for layer in self.layers:
                layer.fixed = None

    def snapshot(self) -> None:
        """Make the present length one that a recurrent model can rewind to."""
        states = {index: copy.deepcopy(self.hf_cache.layers[index]) for index in self._empty_states}
        self._snapshot = (len(self.ids), states)

    def holds(self, ids: Sequence[int]) -> bool:
        """Whether the present chat or the prefix cache has all of `ids`."""
        return len(ids) in (shared_length(self.ids, ids), self.prefix_cache.closest_to(ids)[1])

    def set_aside(self, ids: Sequence[int], is_read_ahead: bool) -> int:
        """Keep what `ids` would push out, if it may be wanted again. Returns the slots that the prefix cache needs."""
        shared, cache_hit = shared_length(self.ids, ids), self._cache_hit(ids)
        # A chat that has moved on, or that is being answered afresh, does not come back to this.
        has_moved_on = not (is_read_ahead or cache_hit) and (0 < len(ids) == shared or continues(ids, self.ids))
        if len(self.ids) - shared >= WORTH_KEEPING_TOKENS and not (has_moved_on or self.is_recurrent):
            self.prefix_cache.put(self.ids, self.capacity, spare=cache_hit)
        apart = self.prefix_cache.pages - set(cache_hit.pages if cache_hit else range(shared // PAGE_TOKENS))
        return len(apart) * PAGE_TOKENS

    def keep_prefix_of(self, ids: Sequence[int]) -> int:
        """Hold as much of `ids` as is cached and nothing else, and return how many tokens that is."""
        if cache_hit := self._cache_hit(ids):
            self.ids = self.prefix_cache.take(cache_hit, self.capacity)
            self.note_written(len(self.ids))
        shared = shared_length(self.ids, ids)
        return shared if shared == len(self.ids) else self.rewind(shared)

    def clear(self) -> None:
        self.rewind(0)
        self.prefix_cache.prefixes.clear()
        for layer in self.layers:
            layer.wipe()

    def rewind(self, length: int) -> int:
        """Return the length really kept, which is shorter where a state cannot go back."""
        if self.is_recurrent:
            if self._snapshot[0] > length:
                self._snapshot = (0, self._empty_states)
            length, states = self._snapshot
            for index, state in states.items():
                self.hf_cache.layers[index] = copy.deepcopy(state)
        for layer in self.layers:
            layer.length = min(layer.length, length)
        del self.ids[length:]
        return length

    def resize(self, capacity: int) -> None:
        """One layer at a time, so that little more than the larger size is ever needed."""
        used_slots = max(len(self.ids), (max(self.prefix_cache.pages, default=-1) + 1) * PAGE_TOKENS)
        self.capacity = 0  # if memory runs out half way, the next request tries again
        for layer in self.layers:
            layer.resize(capacity, used_slots)
        self.capacity = capacity

    def _cache_hit(self, ids: Sequence[int]) -> CachedPrefix | None:
        prefix, shared = self.prefix_cache.closest_to(ids)
        return prefix if shared >= shared_length(self.ids, ids) + PAGE_TOKENS else None

    def _copy_page(self, source: int, target: int) -> None:
        for storage in (storage for layer in self.layers for storage in layer.storage):
            storage.narrow(2, target * PAGE_TOKENS, PAGE_TOKENS).copy_(
                storage.narrow(2, source * PAGE_TOKENS, PAGE_TOKENS)
            )
