"""Lets the parts that hold state say so when it changes, without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Signal:
    def __init__(self) -> None:
        self._listeners: list[Callable[[], object]] = []

    def send(self) -> None:
        for listener in self._listeners.copy():
            listener()

    @contextmanager
    def heard_by(self, listener: Callable[[], object]) -> Iterator[None]:
        """`listener` runs on the sender's thread, so it must return at once."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
