"""Keeps the blocks of finished sequences, for prompts that begin as they did.

Recent chats hold on to their blocks, and the KV cache grows for them. Other blocks stay until their pages are needed.
"""

from collections.abc import Iterator, Sequence

from ...contracts.tokens import searchable, shared_length
from ...kernels.kv_format import PAGE_TOKENS
from .blocks import Block, BlockTable

MAX_RECENT_CHATS = 6
# Less than this is prefilled again so soon that it is not worth any memory.
WORTH_KEEPING_TOKENS = 128


class PrefixCache:
    def __init__(self) -> None:
        self.recent: list[BlockTable] = []  # oldest first
        self._root = Block(None)
        self._unused: dict[Block, None] = {}  # oldest first, and so each block before its parent

    def matches(self, ids: list[int]) -> Iterator[tuple[list[Block], int]]:
        """Each branch that `ids` begin with, and for how many tokens. Its last block may go on differently."""
        stack = [(self._root, 0)]
        while stack:
            block, start = stack.pop()
            wanted = ids[start : start + PAGE_TOKENS]
            if whole := [child for child in block.children if child.ids == wanted and len(wanted) == PAGE_TOKENS]:
                stack += [(child, start + PAGE_TOKENS) for child in whole]
                continue
            branch = _branch_to(block)
            yield branch, start
            for child in block.children:
                if shared := shared_length(child.ids, wanted):
                    yield [*branch, child], start + shared

    def add_block(self, table: BlockTable) -> Block:
        parent = table.blocks[-1] if table.blocks else self._root
        parent.children.append(block := Block(parent, users=1))
        table.blocks.append(block)
        return block

    def hold(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            block.users += 1
            self._unused.pop(block, None)

    def release(self, blocks: Sequence[Block]) -> None:
        for block in reversed(blocks):
            block.users -= 1
            if not block.users:
                self._unused[block] = None

    def keep(self, table: BlockTable) -> None:
        """Takes over a table whose sequence has ended."""
        self.retire(table.ids, table.is_background, moves_on=False)
        if len(table.ids) < WORTH_KEEPING_TOKENS:
            self.release(table.blocks)
            return
        self.recent.append(table)
        self.forget(self.recent[:-MAX_RECENT_CHATS])

    def retire(self, ids: Sequence[int], is_background: bool, moves_on: bool) -> None:
        """Lets go of the chats that `ids` stand for. One that `moves_on` needs no earlier reply or window."""

        def is_replaced(earlier: BlockTable) -> bool:
            shared = shared_length(ids, earlier.ids)
            if is_background and not earlier.is_background:
                return False
            is_same_chat = shared >= max(1, min(len(ids), earlier.stable_tokens or len(ids)))
            return len(earlier.ids) - shared < WORTH_KEEPING_TOKENS or (
                moves_on and (is_same_chat or _continues(ids[shared:], earlier.ids[shared:]))
            )

        self.forget(list(filter(is_replaced, self.recent)))

    def forget(self, tables: Sequence[BlockTable]) -> None:
        for table in tables:
            self.recent.remove(table)
            self.release(table.blocks)

    def evict_unused(self) -> Block | None:
        if block := next(iter(self._unused), None):
            assert block.parent
            block.parent.children.remove(block)
            del self._unused[block]
        return block

    def evict_any(self) -> Block | None:
        """If need be, the oldest chat loses its end."""
        while not self._unused and self.recent:
            oldest = self.recent[0]
            self.release([oldest.blocks.pop()])
            del oldest.ids[len(oldest.blocks) * PAGE_TOKENS :]
            if not oldest.blocks:
                del self.recent[0]
        return self.evict_unused()


def _branch_to(block: Block) -> list[Block]:
    branch = []
    while block.parent:
        branch.append(block)
        block = block.parent
    return branch[::-1]


def _continues(ids: Sequence[int], earlier: Sequence[int]) -> bool:
    """Whether these are one chat under two windows: much of the earlier has moved."""
    text, rest = searchable(ids), searchable(earlier)
    pieces = [rest[start : start + PAGE_TOKENS] for start in range(0, len(rest) - PAGE_TOKENS + 1, PAGE_TOKENS)]
    return 3 * sum(piece in text for piece in pieces) >= len(pieces)
