"""The tokens that a step checks beside a sequence's newest one."""

from collections.abc import Sequence
from typing import NamedTuple

NEWEST = -1


class Guesses(NamedTuple):
    """A chain, and then any that branch off it."""

    tokens: Sequence[int]
    parents: Sequence[int]  # for each, the guess that it follows, or NEWEST

    @classmethod
    def chain(cls, tokens: Sequence[int]) -> "Guesses":
        return cls(tokens, range(NEWEST, len(tokens) - 1))

    def after(self, parent: int, token: int) -> int | None:
        pairs = enumerate(zip(self.parents, self.tokens, strict=True))
        return next((index for index, pair in pairs if pair == (parent, token)), None)

    def parents_after(self, tokens: int) -> list[int] | None:
        """For a span that has so many tokens before these. None for a chain."""
        parents = [*range(-1, tokens - 1), *(parent + tokens for parent in self.parents)]
        return None if parents == list(range(-1, len(parents) - 1)) else parents


NO_GUESSES = Guesses.chain(())
