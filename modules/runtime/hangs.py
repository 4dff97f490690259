"""Tells a worker that has hung from one that is slow. Reading a long prompt is silent for minutes."""

import math
import time
from collections.abc import Callable

from ..contracts.generation import Started

# A worker that has been asked for a reply and uses no processor time for this long has hung.
IDLE_SECONDS = 60
# So has one that is busy for this long between two tokens, as it is when it waits for a dead card.
SILENT_SECONDS = 600
SLOWEST_SECONDS_PER_TOKEN = 2
# Less than this much processor time is only the worker's threads waking up.
BUSY_SECONDS = 0.05


class HangWatch:
    def __init__(self, busy_seconds: Callable[[], float], prompt_tokens: int) -> None:
        self._busy_seconds, self._prompt_tokens = busy_seconds, prompt_tokens
        self._checked_at, self._busy_then = time.monotonic(), -1.0
        self._deadline = math.inf  # a request in the queue may wait for any time

    def heard(self, event: object) -> None:
        reading_seconds = self._prompt_tokens * SLOWEST_SECONDS_PER_TOKEN if isinstance(event, Started) else 0
        self._deadline = time.monotonic() + SILENT_SECONDS + reading_seconds

    def has_hung(self) -> bool:
        now = time.monotonic()
        if now > self._deadline:
            return True
        if now - self._checked_at < IDLE_SECONDS:
            return False
        before, self._checked_at, self._busy_then = self._busy_then, now, self._busy_seconds()
        return abs(self._busy_then - before) < BUSY_SECONDS
