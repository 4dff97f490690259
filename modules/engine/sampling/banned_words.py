"""Finds banned words in text, so that it does not matter which tokens spell them."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ...contracts.generation import Request
from ...contracts.sampling import Sampling

# Kept from writing "of Paris", a model is apt to write "ofParis".
_BETWEEN_WORDS = r"(?:\b|(?-i:(?<=[a-z])(?=[A-Z])))"
_ALIKE = ("'\N{RIGHT SINGLE QUOTATION MARK}", " -")


class BannedWords:
    def __init__(self, phrases: Iterable[str]) -> None:
        longest_first = sorted({phrase.strip() for phrase in phrases} - {""}, key=len, reverse=True)
        # Enough tokens, or characters, to hold any of them and what comes before it.
        self.reach = max((len(phrase.encode()) + 1 for phrase in longest_first), default=0)
        self._pattern = re.compile(f"(?=({'|'.join(map(_pattern, longest_first))}))", re.IGNORECASE)

    def __bool__(self) -> bool:
        return self.reach > 0

    def completed(self, before: str, after: str) -> bool:
        """Whether the text gained one of them as it grew from `before` to `after`."""
        found = self._pattern.finditer(after, max(0, len(before) - self.reach))
        return any(match.end(1) > len(before) and match[1] for match in found)


def sampling_for(request: Request) -> Sampling:
    """Choices outrank bans, which could leave none of them, or no way to end."""
    if not request.choices:
        return request.sampling
    return replace(request.sampling, banned_words=(), custom_token_bans=(), ban_eos_token=False)


def _pattern(phrase: str) -> str:
    """Banning "cat" spares "scatter". Scripts without capitals mostly have no spaces to tell words by."""
    start, end = (
        _BETWEEN_WORDS if edge.isdigit() or edge.lower() != edge.upper() else "" for edge in (phrase[0], phrase[-1])
    )
    letters = (next((f"[{alike}]" for alike in _ALIKE if each in alike), re.escape(each)) for each in phrase)
    return start + "".join(letters) + end
