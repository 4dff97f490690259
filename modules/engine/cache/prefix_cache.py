"""Keeps chats that were set aside in the places of the cache that the present one does not use.

Setting a chat aside copies nothing. Its pages move only when they are about to be written over,
so a short side request costs a page or two, and the shelf takes no memory beyond the cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...contracts.tokens import searchable, shared_length

PAGE_TOKENS = 32
MAX_CHATS = 3


@dataclass(eq=False)
class Shelved:
    ids: list[int]
    pages: list[int]  # where each PAGE_TOKENS of `ids` now are


class PrefixCache:
    def __init__(self, copy_page: Callable[[int, int], None]) -> None:
        self.chats: list[Shelved] = []  # oldest first
        self._copy_page = copy_page

    @property
    def pages(self) -> set[int]:
        return {page for chat in self.chats for page in chat.pages}

    def closest_to(self, ids: Sequence[int]) -> tuple[Shelved | None, int]:
        """The chat that shares the longest beginning with `ids`, and that length."""
        shared = [(chat, shared_length(chat.ids, ids)) for chat in self.chats]
        return max(shared, key=lambda pair: pair[1], default=(None, 0))

    def put(self, ids: Sequence[int], capacity: int, spare: Shelved | None = None) -> None:
        """`ids` are in their own places. Other windows on the same chat make way, except `spare`."""
        pages = list(range(min(pages_for(len(ids)), capacity // PAGE_TOKENS)))
        others = [chat for chat in self.chats if chat is not spare and not continues(ids, chat.ids)]
        wanted = [*others, Shelved(list(ids[: len(pages) * PAGE_TOKENS]), pages)]
        self.chats = wanted[-MAX_CHATS:] + ([spare] if spare else [])

    def take(self, chat: Shelved, capacity: int) -> list[int]:
        """Bring the chat back to its own places, and return the ids that are there."""
        self.chats.remove(chat)
        self.chats.append(chat)  # the last to lose pages
        page = 0
        while page < len(chat.pages):
            if chat.pages[page] != page:
                self.vacate(page * PAGE_TOKENS, (page + 1) * PAGE_TOKENS, capacity)
                if page < len(chat.pages):
                    self._copy_page(chat.pages[page], page)
                    chat.pages[page] = page
            page += 1
        self.chats = [other for other in self.chats if other is not chat]
        return chat.ids

    def vacate(self, start: int, end: int, capacity: int) -> None:
        """These places are about to be written. Without room, the oldest chat loses its end."""
        for page in range(start // PAGE_TOKENS, pages_for(end)):
            while page in (taken := self.pages):
                higher = range(pages_for(end), capacity // PAGE_TOKENS)
                if (free := next((other for other in higher if other not in taken), None)) is None:
                    self._shorten_oldest()
                    continue
                self._copy_page(page, free)
                for chat in self.chats:
                    chat.pages[:] = [free if place == page else place for place in chat.pages]

    def _shorten_oldest(self) -> None:
        chat = self.chats[0]
        chat.pages.pop()
        del chat.ids[len(chat.pages) * PAGE_TOKENS :]
        if not chat.pages:
            del self.chats[0]


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def continues(ids: Sequence[int], earlier: Sequence[int]) -> bool:
    """Whether `ids` is the chat of `earlier` under another window: much of what they do not start with has moved."""
    shared = shared_length(ids, earlier)
    text, rest = searchable(ids[shared:]), searchable(earlier[shared:])
    pieces = [rest[start : start + PAGE_TOKENS] for start in range(0, len(rest) - PAGE_TOKENS + 1, PAGE_TOKENS)]
    return 3 * sum(piece in text for piece in pieces) >= len(pieces)
