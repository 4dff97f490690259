"""Saves a reply's tokens several at a time. The page shows only what is saved, so it is never ahead of the disk."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...contracts.errors import StorageError
from ...contracts.messages import Part, joined

INTERVAL_SECONDS = 0.04


class GroupCommit:
    """A token after a pause is saved at once, and those that follow it closely when the interval is over."""

    def __init__(self, save: Callable[[Sequence[Part]], None]) -> None:
        self._save, self._lock = save, threading.RLock()
        self._unsaved: list[Part] = []
        self._interval: threading.Timer | None = None

    def add(self, piece: Part) -> None:
        with self._lock:
            self._unsaved.append(piece)
            if not self._interval:
                self._flush_and_begin_interval()

    def flush(self) -> None:
        with self._lock:
            if self._unsaved:
                self._save(joined(self._unsaved))
                self._unsaved.clear()

    def close(self) -> None:
        with self._lock:
            if self._interval:
                self._interval.cancel()
            try:
                self.flush()
            finally:
                self._unsaved.clear()

    def _flush_and_begin_interval(self) -> None:
        self.flush()
        self._interval = threading.Timer(INTERVAL_SECONDS, self._end_interval)
        self._interval.start()

    def _end_interval(self) -> None:
        with self._lock, suppress(StorageError):  # the next token meets the same fault, and ends the reply
            self._interval = None
            if self._unsaved:
                self._flush_and_begin_interval()
