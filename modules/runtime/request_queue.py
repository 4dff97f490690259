"""Whoever wants the model waits in line. The person at the page goes before the API's callers."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..contracts.errors import Busy, Cancelled
from ..contracts.generation import Cancel

CANCEL_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _Place:
    thread: threading.Thread
    is_caller: bool


class RequestQueue:
    def __init__(self) -> None:
        self._places: list[_Place] = []
        self._moved = threading.Condition()
        self._last_use = time.monotonic()

    def __len__(self) -> int:
        return len({place.thread for place in self._places})

    @property
    def idle_seconds(self) -> float:
        return 0 if self._places else time.monotonic() - self._last_use

    def note_use(self) -> None:
        self._last_use = time.monotonic()

    @contextmanager
    def turn(self, cancel: Cancel, longest: int | None = None) -> Iterator[None]:
        """A caller of the API gives `longest`, and gets Busy if so many are in line.

        The thread whose turn it is may ask again, as an extension does.
        """
        place = _Place(threading.current_thread(), is_caller=longest is not None)
        with self._moved:
            is_own_turn = bool(self._places) and self._places[0].thread is place.thread
            if not is_own_turn and longest is not None and len(self) >= longest:
                raise Busy(f"{len(self)} requests are waiting for the model; send this one again later.")
            self._places.insert(0 if is_own_turn else self._position_for(place), place)
        try:
            with self._moved:
                while not self._moved.wait_for(lambda: self._places[0] is place, CANCEL_POLL_SECONDS):
                    if cancel.is_set():
                        raise Cancelled
            yield
        finally:
            with self._moved:
                self._places.remove(place)
                self.note_use()
                self._moved.notify_all()

    def _position_for(self, new: _Place) -> int:
        waiting_callers = (
            position
            for position, place in enumerate(self._places)
            if place.is_caller and place.thread is not self._places[0].thread
        )
        return len(self._places) if new.is_caller else next(waiting_callers, len(self._places))
