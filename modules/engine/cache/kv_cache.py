"""The KV cache: which tokens it holds, and how much of each new prompt need not be prefilled."""

from collections.abc import Sequence
from typing import Protocol

from ...contracts.tokens import shared_length
from ...kernels.kv_format import PAGE_TOKENS
from .prefix_cache import CachedPrefix, PrefixCache, continues

# Less than this is prefilled again so soon that it is not worth a place in the prefix cache.
WORTH_KEEPING_TOKENS = 128


class Storage(Protocol):
    """Keys, values and recurrent states."""

    # Such layers fold every token into one state, so they go back only to a snapshot.
    is_recurrent: bool

    def snapshot(self, length: int) -> None: ...

    def rewind(self, length: int) -> int:
        """The next token follows the first `length`, or fewer if it cannot go back to there. Returns that number."""

    def copy_page(self, source: int, target: int) -> None: ...

    def resize(self, capacity: int, used_slots: int) -> None:
        """One layer at a time, so that little more than the larger size is ever needed."""


class KVCache:
    def __init__(self, storage: Storage, capacity: int) -> None:
        self.ids: list[int] = []
        self.capacity, self.is_recurrent = capacity, storage.is_recurrent
        self.prefix_cache = PrefixCache(storage.copy_page)
        self._storage = storage

    def snapshot(self) -> None:
        """Make the present length one that a recurrent model can rewind to."""
        self._storage.snapshot(len(self.ids))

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
        shared = shared_length(self.ids, ids)
        return shared if shared == len(self.ids) and not cache_hit else self.rewind(shared)

    def clear(self) -> None:
        self.rewind(0)
        self.prefix_cache.prefixes.clear()

    def rewind(self, length: int) -> int:
        """Return the length really kept, which is shorter where a state or a window cannot go back."""
        del self.ids[self._storage.rewind(length) :]
        return len(self.ids)

    def resize(self, capacity: int) -> None:
        used_slots = max(len(self.ids), (max(self.prefix_cache.pages, default=-1) + 1) * PAGE_TOKENS)
        has_shrunk = capacity < self.capacity
        self.capacity = 0  # if memory runs out half way, the next request tries again
        self._storage.resize(capacity, used_slots)
        self.capacity = capacity
        if has_shrunk and not self.is_recurrent:  # sliding layers may have lost pages
            self.rewind(len(self.ids))

    def _cache_hit(self, ids: Sequence[int]) -> CachedPrefix | None:
        prefix, shared = self.prefix_cache.closest_to(ids)
        return prefix if shared >= shared_length(self.ids, ids) + PAGE_TOKENS else None
