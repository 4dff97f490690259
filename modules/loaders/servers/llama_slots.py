"""Shares llama.cpp's slots and their one KV cache among requests. By itself, it fails them all when that is full."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...contracts.errors import Cancelled
from ...contracts.generation import CANCEL_POLL_SECONDS, Cancel, Request
from ...contracts.tokens import shared_length


@dataclass(eq=False)
class _Claim:
    request: Request
    cancel: Cancel

    @property
    def tokens(self) -> int:
        return len(self.request.ids) + self.request.max_new_tokens + 1


class Slots:
    def __init__(self, count: int, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._prompts: list[list[int]] = [[] for _ in range(count)]  # the last in each
        self._running: dict[int, _Claim] = {}
        self._waiting: list[_Claim] = []
        self._moved = threading.Condition()

    @contextmanager
    def taken(self, request: Request, cancel: Cancel, when_alone: Callable[[], None]) -> Iterator[int]:
        """The free slot that has most of the prompt. `when_alone` may restart the server."""
        claim = _Claim(request, cancel)
        with self._moved:
            self._waiting.append(claim)
            self._waiting.sort(key=lambda each: each.request.priority)
            try:
                while not self._moved.wait_for(lambda: self._may_start(claim), CANCEL_POLL_SECONDS):
                    if cancel.is_set():
                        raise Cancelled
                if not self._running:
                    when_alone()
            finally:
                self._waiting.remove(claim)
                self._moved.notify_all()
            free = (slot for slot in range(len(self._prompts)) if slot not in self._running)
            slot = max(free, key=lambda slot: shared_length(self._prompts[slot], request.ids))
            self._running[slot], self._prompts[slot] = claim, request.ids
        try:
            yield slot
        finally:
            with self._moved:
                del self._running[slot]
                self._moved.notify_all()

    def _may_start(self, claim: _Claim) -> bool:
        """One that is ending may hold this very prompt, so it is waited for."""
        others = self._running.values()
        has_room = (
            len(others) < len(self._prompts) and sum(each.tokens for each in (claim, *others)) <= self._capacity()
        )
        is_one_ending = any(each.cancel.is_set() for each in others)
        return self._waiting[0] is claim and (not others or (has_room and not is_one_ending))
