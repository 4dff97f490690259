"""Requests queue for the model, and run side by side where it can do that. The page goes before the API's callers."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..contracts.errors import Busy, Cancelled
from ..contracts.generation import CANCEL_POLL_SECONDS, Cancel


@dataclass(eq=False)
class Turn:
    thread: threading.Thread
    cancel: Cancel
    is_api: bool
    # While it holds, nothing runs beside it: a change of model, say.
    is_exclusive: Callable[[], bool]


class RequestQueue:
    def __init__(self, parallel: Callable[[], int]) -> None:
        self.must_take_turns: Callable[[], bool] = lambda: False
        self._parallel = parallel
        self._running: list[Turn] = []
        self._waiting: list[Turn] = []
        self._exclusive: Turn | None = None
        self._holds = 0
        self._moved = threading.Condition()
        self._last_use = time.monotonic()

    def __len__(self) -> int:
        return len(self._running) + len(self._waiting)

    @property
    def width(self) -> int:
        """How many of the API's requests run at once. Unless that is one, the page's never wait for them."""
        return 1 if self.must_take_turns() else self._parallel()

    @property
    def idle_seconds(self) -> float:
        return 0 if len(self) else time.monotonic() - self._last_use

    def note_use(self) -> None:
        self._last_use = time.monotonic()

    @contextmanager
    def turn(
        self, cancel: Cancel, longest: int | None = None, is_exclusive: Callable[[], bool] = lambda: False
    ) -> Iterator[None]:
        """A caller of the API gives `longest`, and gets Busy if so many are queued.

        Whoever has a turn may ask again, from that thread or with that `cancel`, as an extension does.
        """
        turn = Turn(threading.current_thread(), cancel, longest is not None, is_exclusive)
        with self._moved:
            has_one = any(other.thread is turn.thread or other.cancel is cancel for other in self._running)
            if not has_one:
                if longest is not None and len(self) >= longest:
                    raise Busy(f"{len(self)} requests are waiting for the model; send this one again later.")
                self._wait_for(turn)
        try:
            yield
        finally:
            if not has_one:
                with self._moved:
                    self._running.remove(turn)
                    self.share(cancel)
                    self.note_use()

    @contextmanager
    def model_held(self) -> Iterator[None]:
        """Waits for a request that is changing the model, and keeps the model as it is from then on."""
        with self._moved:
            self._moved.wait_for(lambda: not self._exclusive)
            self._holds += 1
        try:
            yield
        finally:
            with self._moved:
                self._holds -= 1
                self._moved.notify_all()

    def share(self, cancel: Cancel) -> None:
        """This request no longer needs the model to itself."""
        with self._moved:
            if self._exclusive and self._exclusive.cancel is cancel:
                self._exclusive = None
            self._moved.notify_all()

    def _wait_for(self, turn: Turn) -> None:
        self._waiting.append(turn)
        self._waiting.sort(key=lambda each: each.is_api)
        try:
            while not self._moved.wait_for(lambda: self._admit(turn), CANCEL_POLL_SECONDS):
                if turn.cancel.is_set():
                    raise Cancelled
        finally:
            self._waiting.remove(turn)
            self._moved.notify_all()

    def _admit(self, turn: Turn) -> bool:
        if self._waiting[0] is not turn or self._exclusive:
            return False
        width, of_the_api = self.width, sum(other.is_api for other in self._running)
        if self._running and (width == 1 or (turn.is_api and of_the_api >= width)):
            return False
        if turn.is_exclusive():
            if self._running or self._holds:
                return False
            self._exclusive = turn
        self._running.append(turn)
        return True
