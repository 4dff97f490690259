"""Keeps chats that were set aside in the slots of the KV cache that the present one does not use.

Setting a chat aside copies nothing. Its pages move only when they are about to be written over,
so a short side request costs a page or two, and the prefix cache takes no memory beyond the KV cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...contracts.tokens import searchable, shared_length
from ...kernels.kv_format import PAGE_TOKENS

MAX_PREFIXES = 3


@dataclass(eq=False)
class CachedPrefix:
    ids: list[int]
    pages: list[int]  # where each PAGE_TOKENS of `ids` now are


class PrefixCache:
    def __init__(self, copy_page: Callable[[int, int], None]) -> None:
        self.prefixes: list[CachedPrefix] = []  # oldest first
        self._copy_page = copy_page

    @property
    def pages(self) -> set[int]:
        return {page for prefix in self.prefixes for page in prefix.pages}

    def closest_to(self, ids: Sequence[int]) -> tuple[CachedPrefix | None, int]:
        """The prefix that shares the longest beginning with `ids`, and that length."""
        shared = [(prefix, shared_length(prefix.ids, ids)) for prefix in self.prefixes]
        return max(shared, key=lambda pair: pair[1], default=(None, 0))

    def put(self, ids: Sequence[int], capacity: int, spare: CachedPrefix | None = None) -> None:
        """`ids` are in their own slots. Other windows on the same chat make way, except `spare`."""
        pages = list(range(min(pages_for(len(ids)), capacity // PAGE_TOKENS)))
        others = [prefix for prefix in self.prefixes if prefix is not spare and not continues(ids, prefix.ids)]
        wanted = [*others, CachedPrefix(list(ids[: len(pages) * PAGE_TOKENS]), pages)]
        self.prefixes = wanted[-MAX_PREFIXES:] + ([spare] if spare else [])

    def take(self, prefix: CachedPrefix, capacity: int) -> list[int]:
        """Bring the prefix back to its own slots, and return the ids that are there."""
        self.prefixes.remove(prefix)
        self.prefixes.append(prefix)  # the last to lose pages
        page = 0
        while page < len(prefix.pages):
            if prefix.pages[page] != page:
                self.evict(page * PAGE_TOKENS, (page + 1) * PAGE_TOKENS, capacity)
                if page < len(prefix.pages):
                    self._copy_page(prefix.pages[page], page)
                    prefix.pages[page] = page
            page += 1
        self.prefixes = [other for other in self.prefixes if other is not prefix]
        return prefix.ids

    def evict(self, start: int, end: int, capacity: int) -> None:
        """These slots are about to be written. Without room, the oldest prefix loses its end."""
        for page in range(start // PAGE_TOKENS, pages_for(end)):
            while page in (taken := self.pages):
                higher = range(pages_for(end), capacity // PAGE_TOKENS)
                if (free := next((other for other in higher if other not in taken), None)) is None:
                    self._shorten_oldest()
                    continue
                self._copy_page(page, free)
                for prefix in self.prefixes:
                    prefix.pages[:] = [free if held == page else held for held in prefix.pages]

    def _shorten_oldest(self) -> None:
        prefix = self.prefixes[0]
        prefix.pages.pop()
        del prefix.ids[len(prefix.pages) * PAGE_TOKENS :]
        if not prefix.pages:
            del self.prefixes[0]


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def continues(ids: Sequence[int], earlier: Sequence[int]) -> bool:
    """Whether `ids` is the chat of `earlier` under another window: much of what they do not start with has moved."""
    shared = shared_length(ids, earlier)
    text, rest = searchable(ids[shared:]), searchable(earlier[shared:])
    pieces = [rest[start : start + PAGE_TOKENS] for start in range(0, len(rest) - PAGE_TOKENS + 1, PAGE_TOKENS)]
    return 3 * sum(piece in text for piece in pieces) >= len(pieces)
