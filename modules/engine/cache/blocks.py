"""A block is a page of the KV cache with the tokens in it. A sequence's blocks are its block table."""

import heapq
from dataclasses import dataclass, field

from .storage import Storage, copy_all

NOWHERE = -1


@dataclass(eq=False)
class Block:
    """Blocks form a tree, in which prompts that begin alike share a branch."""

    parent: "Block | None"
    ids: list[int] = field(default_factory=list)
    children: list["Block"] = field(default_factory=list)
    users: int = 0


@dataclass(eq=False)
class BlockTable:
    blocks: list[Block]
    ids: list[int]  # those that are cached
    planned_tokens: int  # how many it is known to need room for
    # Lengths at which a later prompt is likely to part from this one.
    checkpoints: tuple[int, ...] = ()
    state_slot: int = 0
    # Nobody has asked for it yet, so it takes the place of no chat.
    is_background: bool = False
    # A prompt that shares so many tokens with it is the same chat's.
    stable_tokens: int | None = None


class PagePool:
    """The pages of one kind of layer. Low numbers go first, since main memory is taken only as it is used."""

    def __init__(self, storage: Storage, slides: bool) -> None:
        self.pages: dict[Block, int] = {}  # oldest first
        self.size, self._free = 0, list[int]()
        self._storage, self._slides = storage, slides

    @property
    def is_full(self) -> bool:
        return not self._free

    @property
    def extent(self) -> int:
        """How many of the first pages hold anything."""
        return max(self.pages.values(), default=NOWHERE) + 1

    def assign(self, block: Block) -> None:
        self.pages[block] = heapq.heappop(self._free)

    def free(self, block: Block) -> None:
        if block in self.pages:
            heapq.heappush(self._free, self.pages.pop(block))

    def copy(self, source: int, target: Block) -> None:
        if source != self.pages[target]:
            copy_all(*(self._storage.page(page, self._slides) for page in (source, self.pages[target])))

    def resize(self, size: int) -> None:
        """Blocks that lie beyond `size` move down."""
        self.size, self._free = size, sorted(set(range(size)).difference(self.pages.values()))
        for block, page in list(self.pages.items()):
            if page >= size:
                self.assign(block)
                self.copy(page, block)
