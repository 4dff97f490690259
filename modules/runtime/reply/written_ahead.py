"""A reply that is written before anyone has asked for it, and handed over if the same request then comes."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...contracts.errors import LongtalkError
from ...contracts.generation import Cancel, Done, Event, Generate, Priority, Request
from ..chat_format import ChatFormat
from .events import Finished, ReplyEvent
from .plan import ReplyPlan
from .stages import write_reply


class WrittenAhead:
    """It holds the model's own tokens, so parsing, hooks and tools all wait until it is shown."""

    def __init__(self, generate: Generate, chat_format: ChatFormat, plan: ReplyPlan) -> None:
        self._generate, self._format, self._plan = generate, chat_format, plan
        self._recorded: list[tuple[Request, list[Event]]] = []
        self._finished = Finished("cancelled", 0, 0, 0)
        self._writing = threading.Lock()

    def write(self, cancel: Cancel) -> None:
        with self._writing, suppress(LongtalkError):  # whatever is wrong, the real request will say so
            *_, finished = write_reply(self._record, self._format, self._plan, cancel, is_logged=False)
            assert isinstance(finished, Finished)
            self._finished = finished

    def answers(self, plan: ReplyPlan) -> bool:
        return replace(plan, request=_essence(plan.request)) == replace(
            self._plan, request=_essence(self._plan.request)
        )

    def replay(self, plan: ReplyPlan, cancel: Cancel) -> Iterator[ReplyEvent]:
        """Its own writing must have been cancelled. The model goes on from where that stopped."""
        with self._writing:
            plan = replace(plan, request=replace(plan.request, seed=self._plan.request.seed))
        for event in write_reply(self._replay, self._format, plan, cancel):
            if isinstance(event, Finished):  # the time that the model took
                seconds, reasoning_seconds = self._finished.seconds, self._finished.reasoning_seconds
                event = replace(
                    event,
                    seconds=event.seconds + seconds,
                    reasoning_seconds=event.reasoning_seconds + reasoning_seconds,
                )
            yield event

    def _record(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        self._recorded.append((request, events := []))
        for event in self._generate(replace(request, priority=Priority.BACKGROUND, saved_cache=None), cancel):
            if event != Done("cancelled"):
                events.append(event)
            yield event

    def _replay(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        recorded, events = self._recorded.pop(0) if self._recorded else (None, [])
        if recorded and _essence(recorded) == _essence(request) and len(events) > 1:
            return iter([*events, Done("length")])  # which, after one that was cut short, has the writer ask for more
        return self._generate(request, cancel)


def _essence(request: Request) -> Request:
    return replace(request, seed=0, saved_cache=None)
