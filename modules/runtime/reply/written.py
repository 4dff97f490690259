"""The tokens of a reply so far, from which a further request goes on."""

from collections.abc import Callable, Sequence
from itertools import groupby


class Written:
    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode
        self._pieces: list[tuple[str, Sequence[int] | None]] = []

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self._pieces)

    @property
    def ids(self) -> list[int]:
        """The model's own wherever they are known, since those are in the KV cache."""
        ids: list[int] = []
        for are_unknown, run in groupby(self._pieces, key=lambda piece: piece[1] is None):
            if are_unknown:
                ids += self._encode("".join(text for text, _ in run))
            else:
                ids += [token for _, known in run for token in known or ()]
        return ids

    def add(self, text: str, ids: Sequence[int] | None) -> None:
        self._pieces.append((text, ids))

    def truncate(self, characters: int) -> None:
        """Never after a token that begins a character and does not finish it."""
        pieces, self._pieces = self._pieces, []
        for text, ids in pieces:
            if characters <= 0:
                break
            self.add(*((text, ids) if len(text) <= characters else (text[:characters], None)))
            characters -= len(text)
        while self._pieces and not self._pieces[-1][0]:
            self._pieces.pop()
