"""Ends a reply before a stop string, however the tokens split it."""

from collections.abc import Sequence
from dataclasses import replace

from ..contracts.generation import Token


class StopFilter:
    """Holds back the tokens that could still turn out to begin a stop string."""

    def __init__(self, stop_strings: Sequence[str]) -> None:
        self.stopped = False
        self._stop_strings = [stop for stop in stop_strings if stop]
        self._held: list[Token] = []

    def add(self, token: Token) -> list[Token]:
        """The tokens that are now certain to be part of the reply."""
        self._held.append(token)
        text = "".join(held.text for held in self._held)
        if starts := [start for stop in self._stop_strings if (start := text.find(stop)) >= 0]:
            self.stopped = True
            whole = self._release(min(starts))
            rest = min(starts) - sum(len(released.text) for released in whole)
            last, self._held = self._held[0], []
            return [*whole, replace(last, text=last.text[:rest])] if rest else whole
        doubtful = (
            start for start in range(len(text)) if any(stop.startswith(text[start:]) for stop in self._stop_strings)
        )
        return self._release(next(doubtful, len(text)))

    def flush(self) -> list[Token]:
        """The reply ended, so what was held back was no stop string after all."""
        held, self._held = self._held, []
        return held

    def _release(self, characters: int) -> list[Token]:
        released = []
        while self._held and len(self._held[0].text) <= characters:
            characters -= len(self._held[0].text)
            released.append(self._held.pop(0))
        return released
