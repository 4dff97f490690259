"""Tells a worker that has hung or run away from one that is only slow."""

import time
from collections.abc import Callable, Sequence

from ..contracts.generation import Started
from ..contracts.models import TEMPLATE_SECONDS
from ..contracts.wire import TOKENIZER_METHODS, Call

# A worker that has a call to answer and shows no activity for this long has stopped. A tokenizer never waits for a
# disk or a GPU, and gets a quarter of it.
IDLE_SECONDS = 60
# One that is active, but silent for this long, has hung, as it does when it waits for a dead GPU.
SILENT_SECONDS = 600
SILENT_LOADING_SECONDS = 3600
SLOWEST_SECONDS_PER_TOKEN = 2
# Less than this much processor time is only the worker's threads waking up.
BUSY_SECONDS = 0.05
# Most calls are answered sooner, and are spared the cost of measuring.
FIRST_LOOK_SECONDS = 0.5
# Far more than a reply that is being written meanwhile could add.
TEMPLATE_BYTES = 2 << 30


class HangWatchdog:
    """The deadlines of one call. `activity` grows for as long as the worker lives, as its processor time does."""

    def __init__(self, call: Call, activity: Callable[[], float]) -> None:
        self._call, self._activity = call, activity
        self._idle_seconds = IDLE_SECONDS / (4 if call.method in TOKENIZER_METHODS else 1)
        self.restart()

    def restart(self, event: object = None) -> None:
        """The worker has sent `event`, or has not come to this call yet."""
        now = time.monotonic()
        self._deadline, self._next_look = now + _silent_seconds(self._call, event), now + FIRST_LOOK_SECONDS
        self._activity_then = -1.0

    def allow_for(self, others: Sequence[Call], answered_at: float) -> None:
        """It may have been set aside for these, the last of whose answers came then."""
        self._deadline = max([self._deadline, *(answered_at + _silent_seconds(call, None) for call in others)])

    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def has_stopped(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        before, self._next_look, self._activity_then = self._activity_then, now + self._idle_seconds, self._activity()
        return abs(self._activity_then - before) < BUSY_SECONDS


def _silent_seconds(call: Call, event: object) -> float:
    """The prefill of a long prompt is silent for minutes."""
    match call:
        case Call(method="load"):
            return SILENT_LOADING_SECONDS
        case Call(method="prefill", arguments=(ids, _)):
            return SILENT_SECONDS + len(ids) * SLOWEST_SECONDS_PER_TOKEN
        case Call(method="generate", arguments=(request, _)) if event is None or isinstance(event, Started):
            return SILENT_SECONDS + len(request.ids) * SLOWEST_SECONDS_PER_TOKEN
    return SILENT_SECONDS


class TemplateWatchdog:
    """Is set once a chat template has taken too long, or too much memory."""

    def __init__(self, held_bytes: Callable[[], int], clock: Callable[[], float]) -> None:
        self._held_bytes, self._most_bytes = held_bytes, held_bytes() + TEMPLATE_BYTES
        self._clock, self._deadline = clock, clock() + TEMPLATE_SECONDS

    def is_set(self) -> bool:
        return self._clock() > self._deadline or self._held_bytes() > self._most_bytes

    def __str__(self) -> str:
        return f"{TEMPLATE_SECONDS} seconds and {TEMPLATE_BYTES >> 30} GB of memory"
