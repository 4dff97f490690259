"""Hands the KV cache's pages to sequences, and shares those of a common beginning among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ...contracts.plan import STATE_SLOTS, sliding_tokens
from ...kernels.kv_format import PAGE_TOKENS, pages_for
from .blocks import NOWHERE, Block, BlockTable, PagePool
from .prefix_cache import PrefixCache
from .sliding_pages import SlidingPages
from .snapshots import Snapshots
from .storage import Storage

GROWTH_TOKENS = 1024


class Match(NamedTuple):
    blocks: list[Block]
    cached_tokens: int  # from where a sequence can go on
    shared_tokens: int  # more, where a state or a window is no longer held


class BlockManager:
    """The cache starts with what the user's limits need, and may grow to the plan's `context_tokens`."""

    def __init__(self, storage: Storage, reserved_tokens: int, context_tokens: int) -> None:
        self.storage, self.is_recurrent = storage, storage.is_recurrent
        self.full, self.sliding = PagePool(storage, slides=False), SlidingPages(storage)
        self.prefix_cache, self.snapshots = PrefixCache(), Snapshots(storage)
        self.running: list[BlockTable] = []
        self._reserved_tokens, self._most_tokens = reserved_tokens, context_tokens
        self._resize_pools(reserved_tokens)

    @property
    def capacity(self) -> int:
        return self.full.size * PAGE_TOKENS

    def match(self, ids: list[int]) -> Match:
        """The longest beginning of `ids` that is cached."""
        matches = list(self.prefix_cache.matches(ids))
        lengths = [len(snapshot.ids) for snapshot in self.snapshots.within(ids)]

        def cached_of(blocks: list[Block], shared: int) -> int:
            if not self.is_recurrent:
                return self.sliding.rewind(blocks, shared)
            return max((n for n in lengths if n <= shared and self.sliding.rewind(blocks, n) == n), default=0)

        blocks, cached = max(((blocks, cached_of(blocks, shared)) for blocks, shared in matches), key=lambda it: it[1])
        return Match(blocks[: pages_for(cached)], cached, max(shared for _, shared in matches))

    def has_room_for(self, match: Match, tokens: int, chunk_tokens: int) -> bool:
        """Whether a sequence of so many tokens can be prefilled beside the running ones."""
        if not self.running:
            return True
        shared, most = match.blocks[: match.cached_tokens // PAGE_TOKENS], self._most_tokens
        held = set(shared).union(*(table.blocks for table in self.running))
        promised = sum(max(0, pages_for(table.planned_tokens) - len(table.blocks)) for table in self.running)
        window = self.sliding.window_tokens
        lengths = [tokens, *(max(table.planned_tokens, len(table.ids) + 1) for table in self.running)]
        in_sight = sum(pages_for(min(length, window + PAGE_TOKENS)) for length in lengths) + pages_for(chunk_tokens)
        return (
            len(held) + promised + pages_for(tokens) - len(shared) <= pages_for(most)
            and (not window or sliding_tokens(window, most) == most or in_sight <= self._sliding_pages(most))
            and not (self.is_recurrent and len(self.running) == STATE_SLOTS)
        )

    def has_room_beside_the_limits(self, tokens: int) -> bool:
        return self._reserved_tokens + tokens <= self._most_tokens

    def follow_limits(self, reserved_tokens: int) -> None:
        """A lower limit gives memory back, once nothing is running."""
        reserved_tokens = min(reserved_tokens, self._most_tokens)
        if reserved_tokens < self._reserved_tokens:
            if self.running:
                return
            self._shrink_to(reserved_tokens)
        elif reserved_tokens > self.capacity:
            self._grow_to(reserved_tokens)
        self._reserved_tokens = reserved_tokens

    def open(
        self, ids: list[int], planned_tokens: int, is_background: bool = False, checkpoints: tuple[int, ...] = ()
    ) -> BlockTable:
        """A table that holds as much of `ids` as is cached."""
        if planned_tokens > self.capacity:
            self._grow_to(planned_tokens)
        blocks, cached, _ = self.match(ids)
        whole = cached // PAGE_TOKENS
        table = BlockTable(
            blocks[:whole], ids[: whole * PAGE_TOKENS], planned_tokens, checkpoints, self._free_slot(), is_background
        )
        self.prefix_cache.hold(table.blocks)
        self.prefix_cache.retire(ids, is_background, moves_on=not is_background)
        self.running.append(table)
        self.sliding.note_seen([blocks[index] for index in self.sliding.in_sight(cached)])
        if len(blocks) > whole:  # it is to go on differently, so it gets a copy. Even an evicted page is still intact.
            sources = [(pool, pool.pages[blocks[-1]]) for pool in (self.full, self.sliding) if blocks[-1] in pool.pages]
            if not self.reserve(table, cached):
                raise AssertionError("There was to be room.")
            for pool, source in sources:
                pool.copy(source, table.blocks[-1])
            self.commit(table, ids[len(table.ids) : cached])
        if self.is_recurrent:
            self.snapshots.restore(table)
        return table

    def reserve(self, table: BlockTable, length: int) -> bool:
        """Finds pages for so many tokens, unless other running sequences hold them all."""
        while len(table.blocks) < pages_for(length):
            if not (self._free_a_page() and self._free_a_sliding_page()):
                return False
            self.full.assign(block := self.prefix_cache.add_block(table))
            if self.sliding.window_tokens:
                self.sliding.assign(block)
        return True

    def pages_of(self, table: BlockTable) -> NDArray[np.int32]:
        """As a `Span` has them."""
        pages = np.full((2, len(table.blocks)), NOWHERE, np.int32)
        pages[0] = list(map(self.full.pages.__getitem__, table.blocks))
        if self.sliding.window_tokens:
            first = self.sliding.in_sight(len(table.ids)).start
            pages[1, first:] = list(map(self.sliding.pages.__getitem__, table.blocks[first:]))
        return pages

    def commit(self, table: BlockTable, ids: Sequence[int]) -> None:
        """These have been computed, and stay."""
        for token in ids:
            table.blocks[len(table.ids) // PAGE_TOKENS].ids.append(token)
            table.ids.append(token)

    def snapshot(self, table: BlockTable, is_provisional: bool = False) -> None:
        if self.is_recurrent and table.ids:
            self.snapshots.take(table, [*self.running, *self.prefix_cache.recent], is_provisional)

    def save_state(self, table: BlockTable) -> None:
        """Before a step that may be taken back, of a sequence that runs alone."""
        if self.is_recurrent:
            self.storage.copy_state(table.state_slot, self._free_slot())

    def restore_state(self, table: BlockTable) -> None:
        if self.is_recurrent:
            self.storage.copy_state(self._free_slot(), table.state_slot)

    def close(self, table: BlockTable) -> None:
        self.running.remove(table)
        self.prefix_cache.release(table.blocks[(used := pages_for(len(table.ids))) :])
        del table.blocks[used:]
        self.prefix_cache.keep(table)

    def clear(self) -> None:
        """The running tables too."""
        for table in list(self.running):
            self.close(table)
        self.snapshots.clear()
        while self._free(self.prefix_cache.evict_any()):
            pass

    def _free_slot(self) -> int:
        taken = {table.state_slot for table in self.running}
        return min(set(range(STATE_SLOTS)) - taken) if self.is_recurrent else 0

    def _free_a_page(self) -> bool:
        return (
            not self.full.is_full
            or self._free(self.prefix_cache.evict_unused())
            or self._try_to_grow()
            or self._free(self.prefix_cache.evict_any())
        )

    def _free_a_sliding_page(self) -> bool:
        is_short = self.sliding.window_tokens and self.sliding.is_full
        return not is_short or self.sliding.evict(self.running, self.prefix_cache.recent)

    def _free(self, block: Block | None) -> bool:
        if block:
            self.full.free(block)
            self.sliding.free(block)
        return bool(block)

    def _try_to_grow(self) -> bool:
        if (capacity := self.capacity) >= self._most_tokens:
            return False
        try:
            self._grow_to(capacity + capacity // 8)
        except torch.OutOfMemoryError:  # another program has taken it
            if len(self.running) == 1 and len(self.running[0].blocks) == self.full.size:
                raise
            self._grow_to(capacity, more_tokens=0)
            return False
        return True

    def _grow_to(self, tokens: int, more_tokens: int = GROWTH_TOKENS) -> None:
        tokens = min(max(tokens, self.capacity + more_tokens), self._most_tokens)
        self.storage.resize(tokens, self.full.extent, self.sliding.extent)
        self._resize_pools(tokens)

    def _shrink_to(self, tokens: int) -> None:
        while len(self.full.pages) > pages_for(tokens):
            self._free(self.prefix_cache.evict_any())
        while len(self.sliding.pages) > self._sliding_pages(tokens):
            self.sliding.evict((), self.prefix_cache.recent)
        self._resize_pools(tokens)
        self.storage.resize(tokens, self.full.extent, self.sliding.extent)

    def _resize_pools(self, tokens: int) -> None:
        self.full.resize(pages_for(tokens))
        self.sliding.resize(self._sliding_pages(tokens))

    def _sliding_pages(self, tokens: int) -> int:
        return pages_for(sliding_tokens(self.sliding.window_tokens, tokens))
