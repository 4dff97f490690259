"""Tells a worker that has hung from one that is slow. Reading a long prompt is silent for minutes."""

import time
from collections.abc import Callable

from ..contracts.generation import Token

# A worker that has been asked for a reply and uses no processor time for this long has hung.
IDLE_SECONDS = 60
# So has one that is busy for this long between two tokens, as it is when it waits for a dead card.
SILENT_SECONDS = 600
# Less than this much processor time is only the worker's threads waking up.
BUSY_SECONDS = 0.05


class HangWatch:
    def __init__(self, busy_seconds: Callable[[], float]) -> None:
        self._busy_seconds = busy_seconds
        self._checked_at, self._busy_then = time.monotonic(), -1.0
        self._last_token_at: float | None = None

    def heard(self, event: object) -> None:
        if isinstance(event, Token):
            self._last_token_at = time.monotonic()

    def has_hung(self) -> bool:
        now = time.monotonic()
        if self._last_token_at and now - self._last_token_at > SILENT_SECONDS:
            return True
        if now - self._checked_at < IDLE_SECONDS:
            return False
        before, self._checked_at, self._busy_then = self._busy_then, now, self._busy_seconds()
        return abs(self._busy_then - before) < BUSY_SECONDS
