"""Tells a worker that has hung or run away from one that is only slow."""

import math
import time
from collections.abc import Callable

from ..contracts.generation import Started
from ..contracts.models import TEMPLATE_SECONDS

# A worker that has been asked for a reply and uses no processor time for this long has hung.
IDLE_SECONDS = 60
# So has one that is busy for this long between two tokens, as it is when it waits for a dead card.
SILENT_SECONDS = 600
SLOWEST_SECONDS_PER_TOKEN = 2
# Less than this much processor time is only the worker's threads waking up.
BUSY_SECONDS = 0.05
# Far more than a reply that is being written meanwhile could add.
TEMPLATE_BYTES = 2 << 30


class HangWatch:
    """For a reply. Reading a long prompt is silent for minutes."""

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


class TemplateWatch:
    """Is set once a chat template has taken too long, or too much memory."""

    def __init__(self, held_bytes: Callable[[], int]) -> None:
        self._held_bytes, self._most_bytes = held_bytes, held_bytes() + TEMPLATE_BYTES
        self._deadline = time.monotonic() + TEMPLATE_SECONDS

    def is_set(self) -> bool:
        return time.monotonic() > self._deadline or self._held_bytes() > self._most_bytes

    def __str__(self) -> str:
        return f"{TEMPLATE_SECONDS} seconds and {TEMPLATE_BYTES >> 30} GB of memory"
