"""Replies that are written in the background. Each belongs to its chat or page, not to the tab that asked for it."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ..contracts.errors import StorageError, in_words
from ..contracts.generation import Token
from ..contracts.signal import Signal
from ..runtime.reply import Finished
from .job import Job, Rewritten
from .records import Ending

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sink:
    """Where a reply is saved."""

    extend: Callable[[str], None]
    rewrite: Callable[[str, str | None], None]
    finish: Callable[[Ending, str | None], None]


class Writers:
    """At most one for each key."""

    def __init__(self, changed: Signal) -> None:
        # Held to make a change that depends on whether something is being written. `wait` lets go of it meanwhile.
        self.turn = threading.Condition()
        self._changed = changed
        self._cancels: dict[str, threading.Event] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._cancels

    def start(self, key: str, job: Job, sink: Sink) -> None:
        self._cancels[key] = threading.Event()
        threading.Thread(target=self._write, args=(key, job, sink), daemon=True).start()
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

    def _write(self, key: str, job: Job, sink: Sink) -> None:
        ending: Ending = "error"
        problem = None
        try:
            for event in job.run(self._cancels[key]):
                if isinstance(event, Token) and event.text:
                    sink.extend(event.text)
                elif isinstance(event, Rewritten):
                    sink.rewrite(event.text, event.for_model)
                elif isinstance(event, Finished):
                    ending = event.reason
        except Exception as error:
            problem = in_words(error)
            log.error("%s", problem)
        finally:
            try:
                sink.finish(ending, problem)
            except StorageError as error:
                log.error("%s", error)
            with self.turn:
                del self._cancels[key]
                self.turn.notify_all()
            self._changed.send()
