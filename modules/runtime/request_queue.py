"""Requests queue for the model. The person at the page goes before the API's callers."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..contracts.errors import Busy, Cancelled
from ..contracts.generation import Cancel

CANCEL_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _Entry:
    thread: threading.Thread
    is_api: bool


class RequestQueue:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._moved = threading.Condition()
        self._last_use = time.monotonic()

    def __len__(self) -> int:
        return len({entry.thread for entry in self._entries})

    @property
    def idle_seconds(self) -> float:
        return 0 if self._entries else time.monotonic() - self._last_use

    def note_use(self) -> None:
        self._last_use = time.monotonic()

    @contextmanager
    def turn(self, cancel: Cancel, longest: int | None = None) -> Iterator[None]:
        """A caller of the API gives `longest`, and gets Busy if so many are queued.

        The thread whose turn it is may ask again, as an extension does.
        """
        entry = _Entry(threading.current_thread(), is_api=longest is not None)
        with self._moved:
            is_own_turn = bool(self._entries) and self._entries[0].thread is entry.thread
            if not is_own_turn and longest is not None and len(self) >= longest:
                raise Busy(f"{len(self)} requests are waiting for the model; send this one again later.")
            self._entries.insert(0 if is_own_turn else self._position_for(entry), entry)
        try:
            with self._moved:
                while not self._moved.wait_for(lambda: self._entries[0] is entry, CANCEL_POLL_SECONDS):
                    if cancel.is_set():
                        raise Cancelled
            yield
        finally:
            with self._moved:
                self._entries.remove(entry)
                self.note_use()
                self._moved.notify_all()

    def _position_for(self, new: _Entry) -> int:
        waiting_api = (
            position
            for position, entry in enumerate(self._entries)
            if entry.is_api and entry.thread is not self._entries[0].thread
        )
        return len(self._entries) if new.is_api else next(waiting_api, len(self._entries))
