"""Reads a reply while it arrives. Each method is a generator that pauses until it has the text to decide.

So the parser is written as if it had the whole reply, and gives the same parts wherever the tokens cut it.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Generator, Sequence

type Waits[T] = Generator[None, None, T]

_SPACE = re.compile(r"\s*")
_BETWEEN_MARKERS = re.compile(r"\s+|(?<=[>\]])(?=[<\[])")


class Cursor:
    def __init__(self, control_markers: Collection[str]) -> None:
        """A marker that begins with one of the `control_markers` counts as that token only, not spelt out as text."""
        self.text, self.position, self.has_ended = "", 0, False
        self._control_markers = tuple(control_markers)
        self._controls: list[tuple[int, int]] = []  # where control tokens start and end in the text

    def add(self, text: str, *, is_control: bool = False) -> None:
        if is_control:
            self._controls.append((len(self.text), len(self.text) + len(text)))
        # Python extends a string in place only where a local name alone refers to it. Otherwise it copies it all.
        whole, self.text = self.text, ""
        whole += text
        self.text = whole

    @property
    def is_at_control(self) -> bool:
        return self._is_control(self.position)

    def peek(self, ahead: int = 0) -> Waits[str]:
        """One character, or none at the end."""
        while self.position + ahead >= len(self.text) and not self.has_ended:
            yield
        return self.text[self.position + ahead : self.position + ahead + 1]

    def take(self, run: re.Pattern[str]) -> Waits[str]:
        """As many characters as match. `run` is a repeated class of characters."""
        start = self.position
        while (yield from self.peek()) and (found := run.match(self.text, self.position)) and found[0]:
            self.position = found.end()
        return self.text[start : self.position]

    def skip_space(self) -> Waits[str]:
        return (yield from self.take(_SPACE))

    def at(self, *markers: str) -> Waits[str | None]:
        """The marker that stands here. Of several, the shortest, which is the first to be complete."""
        while True:
            possible = [marker for marker in markers if self._may_be_here(marker)]
            if whole := [marker for marker in possible if self.text.startswith(marker, self.position)]:
                return min(whole, key=len)
            if not possible or self.has_ended:
                return None
            yield

    def accept(self, *markers: str) -> Waits[str | None]:
        if marker := (yield from self.at(*markers)):
            self.position += len(marker)
        return marker

    def accept_loosely(self, markup: str) -> Waits[bool]:
        """All of `markup` or nothing, with any white space before and between its markers."""
        start = self.position
        for marker in filter(None, _BETWEEN_MARKERS.split(markup)):
            yield from self.skip_space()
            if not (yield from self.accept(marker)):
                self.position = start
                return False
        return True

    def until(self, markers: Sequence[str], emit: Callable[[str], object], *, raw: bool = False) -> Waits[str | None]:
        """Emit the text before the first of the markers, and stop there. Unless `raw`, control tokens are left out."""
        candidates = re.compile("|".join(re.escape(marker[0]) for marker in markers) or "(?!)")
        while (yield from self.peek()):
            found = candidates.search(self.text, self.position)
            self.pass_to(found.start() if found else len(self.text), emit, raw=raw)
            if found:
                if marker := (yield from self.at(*markers)):
                    return marker
                self.pass_to(self.position + 1, emit, raw=raw)
        return None

    def pass_to(self, end: int, emit: Callable[[str], object], *, raw: bool = False) -> None:
        start, self.position = self.position, end
        first = max(0, bisect_left(self._controls, (start, 0)) - 1)
        for control_start, control_end in () if raw else self._controls[first : bisect_left(self._controls, (end, 0))]:
            if control_start > start:
                emit(self.text[start:control_start])
            start = max(start, control_end)
        if end > start:
            emit(self.text[start:end])

    def _is_control(self, position: int) -> bool:
        index = bisect_left(self._controls, (position, 0))
        return index < len(self._controls) and self._controls[index][0] == position

    def _may_be_here(self, marker: str) -> bool:
        here = self.text[self.position : self.position + len(marker)]
        is_only_spelt = bool(here) and marker.startswith(self._control_markers) and not self.is_at_control
        return marker.startswith(here) and not is_only_spelt
