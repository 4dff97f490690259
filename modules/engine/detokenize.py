"""Turns tokens into text one at a time, as decoding them all at once would."""

from collections.abc import Callable, Sequence

# What a decoder writes for bytes that are not yet, or never will be, a character.
REPLACEMENT = "\ufffd"
# A token's text depends on its neighbours (a leading space, a split character), but not this far.
CONTEXT_TOKENS = 8


class Detokenizer:
    def __init__(self, decode: Callable[[Sequence[int]], str], before: Sequence[int] = ()) -> None:
        self._decode = decode
        self._ids = list(before[-CONTEXT_TOKENS:])
        self._shown = len(self._whole_characters())

    def add(self, token: int) -> str:
        """The characters that `token` completes."""
        self._ids.append(token)
        text = self._whole_characters()
        fresh = text[self._shown :]
        self._shown = max(self._shown, len(text))
        if len(self._ids) > 4 * CONTEXT_TOKENS and fresh:
            self._forget_the_front()
        return fresh

    def _forget_the_front(self) -> None:
        # Cut between characters: some decoders give up on a whole run of bytes if one is missing.
        for keep in range(CONTEXT_TOKENS, 2 * CONTEXT_TOKENS):
            if not self._decode(self._ids[-keep:]).startswith(REPLACEMENT):
                del self._ids[:-keep]
                self._shown = len(self._whole_characters())
                return

    def _whole_characters(self) -> str:
        return self._decode(self._ids).rstrip(REPLACEMENT)
