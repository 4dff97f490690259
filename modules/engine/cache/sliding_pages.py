"""Sliding layers have pages for only some blocks. Those that were longest out of sight make way."""

from collections.abc import Sequence

from ...kernels.kv_format import PAGE_TOKENS, pages_for
from .blocks import Block, BlockTable, PagePool
from .storage import Storage


class SlidingPages(PagePool):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage, slides=True)
        self.window_tokens = storage.window_tokens

    def in_sight(self, length: int) -> range:
        """The blocks that the token after the first `length` looks back on."""
        return range(max(0, length - self.window_tokens) // PAGE_TOKENS, pages_for(length) * bool(self.window_tokens))

    def rewind(self, blocks: Sequence[Block], length: int) -> int:
        """The most tokens, up to `length`, whose whole window is still held."""
        while missing := [index for index in self.in_sight(length) if blocks[index] not in self.pages]:
            length = missing[0] * PAGE_TOKENS
        return length

    def note_seen(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            if block in self.pages:
                self.pages[block] = self.pages.pop(block)

    def evict(self, running: Sequence[BlockTable], recent: Sequence[BlockTable]) -> bool:
        """Frees a page that no running sequence needs. Those that a later prompt may need go last."""
        needed = {block for table in running for block in table.blocks[self.in_sight(len(table.ids)).start :]}
        worth = {
            table.blocks[index]: 1 if table.is_background else 2
            for table in sorted((*running, *recent), key=lambda table: not table.is_background)
            for length in (*table.checkpoints, len(table.ids))
            if length <= len(table.ids)
            for index in self.in_sight(length)
        }
        others = (block for block in self.pages if block not in needed)
        oldest = min(others, key=lambda block: worth.get(block, 0), default=None)
        if oldest:
            self.free(oldest)
        return bool(oldest)
