"""Replies that are written in the background. Each belongs to its chat or page, not to the tab that asked for it."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from ...contracts.errors import LongtalkError, StorageError, in_words
from ...contracts.generation import Cancel
from ...contracts.messages import Part
from ...contracts.signal import Signal
from ...runtime.reply import Delta, Finished
from ..records import Ending, ReplyStats
from .generation import Generation, Rewritten
from .group_commit import GroupCommit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SaveCallbacks:
    """How a reply is saved while it is written."""

    extend: Callable[[Sequence[Part]], None]
    rewrite: Callable[[Sequence[Part], str | None], None]
    finish: Callable[[Ending, str | None, ReplyStats | None], None]


Reply = tuple[Generation, SaveCallbacks]


class _OwnCancel(NamedTuple):
    """The request queue takes those who share a Cancel for one request."""

    shared: threading.Event

    def is_set(self) -> bool:
        return self.shared.is_set()


class GenerationTasks:
    """At most one for each key."""

    def __init__(self, changed: Signal) -> None:
        self._locks = WeakValueDictionary[str, threading.Condition]()
        self._making_a_lock = threading.Lock()
        self._changed = changed
        self._cancels: dict[str, threading.Event] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._cancels

    def lock(self, key: str | None) -> threading.Condition:
        """Held to make a change that depends on whether `key` is being written. `wait` lets go of it meanwhile."""
        if key is None:  # a chat that has not begun is nobody else's
            return threading.Condition()
        with self._making_a_lock:
            return self._locks.setdefault(key, threading.Condition())

    def start(
        self,
        key: str,
        *replies: Reply,
        then: Callable[[], None] | None = None,
        within: AbstractContextManager[None] | None = None,
    ) -> None:
        """They are written side by side, `within` a context that is entered now. `then` follows if all end well."""
        entered = ExitStack()
        entered.enter_context(within or nullcontext())
        self._cancels[key] = threading.Event()
        threading.Thread(target=self._run, args=(key, replies, then, entered), daemon=True).start()
        self._changed.send()

    def stop(self, key: str) -> None:
        if cancel := self._cancels.get(key):
            cancel.set()

    def wait(self, key: str | None) -> None:
        with (lock := self.lock(key)):
            lock.wait_for(lambda: key not in self._cancels)

    def end(self, key: str) -> None:
        self.stop(key)
        self.wait(key)

    def close(self) -> None:
        for key in list(self._cancels):
            self.end(key)

    def _run(self, key: str, replies: Sequence[Reply], then: Callable[[], None] | None, entered: ExitStack) -> None:
        cancel = self._cancels[key]
        try:
            with entered, ThreadPoolExecutor() as threads:
                others = [threads.submit(self._write, *reply, _OwnCancel(cancel)) for reply in replies[1:]]
                endings = [self._write(*replies[0], cancel), *(other.result() for other in others)]
            if then and {"stop", "length"}.issuperset(endings):
                with suppress(LongtalkError):
                    then()
        finally:
            with (lock := self.lock(key)):
                del self._cancels[key]
                lock.notify_all()
            self._changed.send()

    def _write(self, generation: Generation, save: SaveCallbacks, cancel: Cancel) -> Ending:
        ending: Ending = "error"
        problem = stats = None
        try:
            with closing(GroupCommit(save.extend)) as tokens:
                for event in generation.run(cancel):
                    if isinstance(event, Delta):
                        for piece in event.parts:
                            tokens.add(piece)
                    elif isinstance(event, Rewritten):
                        tokens.flush()
                        save.rewrite(event.parts, event.for_model)
                    elif isinstance(event, Finished):
                        ending, stats = (
                            event.reason,
                            ReplyStats(event.new_tokens, event.seconds, event.reasoning_seconds),
                        )
        except Exception as error:
            ending, problem = "error", in_words(error)
            log.error("%s", problem)
        finally:
            try:
                save.finish(ending, problem, stats)
            except StorageError as error:
                log.error("%s", error)
        return ending
