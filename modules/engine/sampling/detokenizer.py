"""Turns tokens into text one at a time, as decoding them all at once would."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

# What a decoder writes for bytes that are not yet, or never will be, a character.
REPLACEMENT = "\ufffd"
# A token's text depends on its neighbours (a leading space, a split character), but not this far.
CONTEXT_TOKENS = 8


class Vocabulary(Protocol):
    @property
    def end_ids(self) -> frozenset[int]: ...

    @property
    def controls(self) -> Mapping[int, str]:
        """How each control token is spelt."""

    @property
    def definition(self) -> str:
        """The tokenizer as a tokenizer.json."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def decode_visible(self, ids: Sequence[int]) -> str:
        """The text of `ids` without control tokens."""


class Detokenizer:
    _ids: list[int]
    _shown: int  # how many characters of their text have been given out

    def __init__(self, decode: Callable[[Sequence[int]], str], before: Sequence[int] = ()) -> None:
        self._decode = decode
        self._restart_from(before)

    def add(self, token: int) -> str:
        """The characters that `token` completes."""
        self._ids.append(token)
        text = self._whole_characters()
        fresh = text[self._shown :]
        self._shown = max(self._shown, len(text))
        if fresh and len(self._ids) > 4 * CONTEXT_TOKENS:
            self._restart_from(self._ids)
        return fresh

    def _restart_from(self, ids: Sequence[int]) -> None:
        # Cut between characters: some decoders give up on a whole run of bytes if one is missing.
        tails = [ids[-keep:] for keep in range(CONTEXT_TOKENS, 2 * CONTEXT_TOKENS)]
        self._ids = list(next((tail for tail in tails if not self._decode(tail).startswith(REPLACEMENT)), tails[0]))
        self._shown = len(self._whole_characters())

    def _whole_characters(self) -> str:
        return self._decode(self._ids).rstrip(REPLACEMENT)
