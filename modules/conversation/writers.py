"""Replies that are written in the background. Each belongs to its chat or page, not to the tab that asked for it."""

import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..config.schema import Settings
from ..contracts.errors import LongtalkError, StorageError
from ..contracts.generation import Cancel, Request, Token
from ..contracts.signal import Signal
from ..runtime.models import LoadedModel
from ..runtime.reply import Finished, ReplyEvent, choose_seed, without_leading_space, write_reply
from .prompts import Prompt, limits_for
from .records import Ending

log = logging.getLogger(__name__)

Extend = Callable[[str], None]
Finish = Callable[[Ending, str | None], None]


@dataclass(frozen=True)
class Job:
    model: LoadedModel
    settings: Settings
    prompt: Prompt
    goes_on: bool  # from earlier text, so that a space at its start counts

    def run(self, cancel: Cancel) -> Iterator[ReplyEvent]:
        settings, ids = self.settings, self.prompt.ids
        max_new_tokens = limits_for(self.model, settings).reply_tokens(len(ids))
        request = Request(
            ids, max_new_tokens, settings.sampling, choose_seed(settings.seed), reserve_tokens=settings.reserve_tokens
        )
        events = write_reply(self.model.process, request, [*settings.stop_strings, *self.prompt.stop_strings], cancel)
        return events if self.goes_on else without_leading_space(events)


class Writers:
    """At most one for each key."""

    def __init__(self, changed: Signal) -> None:
        # Held to make a change that depends on whether something is being written. `wait` lets go of it meanwhile.
        self.turn = threading.Condition()
        self._changed = changed
        self._cancels: dict[str, threading.Event] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._cancels

    def start(self, key: str, job: Job, extend: Extend, finish: Finish) -> None:
        self._cancels[key] = threading.Event()
        threading.Thread(target=self._write, args=(key, job, extend, finish), daemon=True).start()
        self._changed.send()

    def stop(self, key: str) -> None:
        if cancel := self._cancels.get(key):
            cancel.set()

    def wait(self, key: str | None) -> None:
        with self.turn:
            self.turn.wait_for(lambda: key not in self._cancels)

    def end(self, key: str) -> None:
        self.stop(key)
        self.wait(key)

    def close(self) -> None:
        for key in list(self._cancels):
            self.end(key)

    def _write(self, key: str, job: Job, extend: Extend, finish: Finish) -> None:
        ending: Ending = "error"
        problem = None
        try:
            for event in job.run(self._cancels[key]):
                if isinstance(event, Token) and event.text:
                    extend(event.text)
                elif isinstance(event, Finished):
                    ending = event.reason
        except LongtalkError as error:
            problem = str(error)
            log.error("%s", problem)
        finally:
            try:
                finish(ending, problem)
            except StorageError as error:
                log.error("%s", error)
            with self.turn:
                del self._cancels[key]
                self.turn.notify_all()
            self._changed.send()
