"""A value that the user edits in the page, and the rules by which an edit is saved. edits.js is the other end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from ....contracts.errors import BadInput

# Names the value whatever the screen shows by now, such as ("entry", "Odo", 3, "content").
FieldPath = tuple[str | int | None, ...]

QUOTED_CHARACTERS = 200


class NeedsConfirmation(BadInput):
    """The page offers a button with this label, which asks again."""

    def __init__(self, words: str, label: str) -> None:
        super().__init__(words)
        self.label = label


@dataclass(frozen=True)
class Codec:
    """Between a value and what its control holds."""

    show: Callable[[Any], Any] = lambda value: value
    parse: Callable[[Any], Any] = lambda shown: shown


AS_IT_IS = Codec()


@dataclass(frozen=True)
class Field:
    value: Any
    save: Callable[[Any], object]
    codec: Codec = AS_IT_IS

    def edit(self, typed: Any, seen: Sequence[Any] | None, fallback: Any) -> None:
        """A value that the tab has not `seen` is not overwritten.

        A refused value leaves the `fallback` in force, not whatever was passed through while typing it.
        """
        if seen is not None and self.value not in ("", None) and not any(map(self._holds, [typed, *seen])):
            other = shorten(str(self.codec.show(self.value))[:1000], QUOTED_CHARACTERS, placeholder="…")
            raise NeedsConfirmation(f"It has been changed elsewhere, to “{other}”", "Keep mine")
        try:
            self._take(typed)
        except BadInput:
            if fallback is not None:
                with suppress(BadInput):
                    self._take(fallback)
            raise

    def _take(self, typed: Any) -> None:
        if (value := self.codec.parse(typed)) != self.value:  # a flag's value is not saved by being typed again
            self.save(value)

    def _holds(self, typed: Any) -> bool:
        with suppress(BadInput):
            return bool(self.codec.parse(typed) == self.value)
        return False
