"""The server's end of the worker: a Tokenizer and a Backend whose calls cross a pipe."""

import itertools
import math
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil

from ..contracts.errors import Cancelled, LongtalkError, NoModel
from ..contracts.generation import Cancel, Done, Event, Request
from ..contracts.models import Adapter, Backend, Message, ModelInfo, ModelSpec, Report, Tokenizer
from ..contracts.wire import Abandon, Answer, Call, Wire

PACKAGE = Path(__file__).resolve().parents[1]
CANCEL_POLL_SECONDS = 0.05
# A chat template is a program that came with the model, and may never end.
TEMPLATE_SECONDS = 60

UNLOADED = "The model was unloaded."
CRASHED = (
    "The model stopped unexpectedly, most likely for lack of memory; lower the maximum prompt size "
    "or close other programs, then load it again."
)
STUCK = f"The model's chat template did not finish in {TEMPLATE_SECONDS} seconds; try another copy of the model."


class ModelProcess(Tokenizer, Backend, Protocol):
    def load(self, spec: ModelSpec, report: Report, cancel: Cancel) -> None: ...

    def close(self) -> None:
        """Return once the memory is free. Calls under way raise NoModel."""


# Its argument is told the cause if the process ends without having been closed.
Launch = Callable[[Callable[[str], None]], ModelProcess]


class WorkerProcess:
    info: ModelInfo

    def __init__(self, on_death: Callable[[str], None]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"{PACKAGE.name}.worker"],
            cwd=PACKAGE.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdin and self._process.stdout
        self._wire = Wire(self._process.stdout, self._process.stdin)
        self._ids = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Answer]] = {}
        self._children: list[psutil.Process] = []
        self._ending = CRASHED
        self._ended = threading.Event()
        threading.Thread(target=self._listen, args=(on_death,), daemon=True).start()

    def load(self, spec: ModelSpec, report: Report, cancel: Cancel) -> None:
        # Other programs' servers have their own time limits, and may be slow for good reasons.
        self._template_seconds = math.inf if spec.loader in ("gguf", "remote") else TEMPLATE_SECONDS
        for answer in self._answers("load", (spec,), cancel):
            if answer.last:
                self.info = answer.value
                self._children = self._descendants()
            else:
                report(answer.value)

    def close(self) -> None:
        self._kill(UNLOADED)
        self._ended.wait()

    def render(self, messages: Sequence[Message]) -> list[int]:
        try:
            return list(self._ask("render", messages, seconds=self._template_seconds))
        except Cancelled:
            self._kill(STUCK)
            raise NoModel(STUCK) from None

    def encode(self, text: str, literal: bool = False) -> list[int]:
        return list(self._ask("encode", text, literal))

    def count(self, texts: Sequence[str]) -> list[int]:
        return list(self._ask("count", texts))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._ask("decode", ids))

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        """Requests take turns in the worker. A cancelled one ends at once, wherever it is."""
        try:
            for answer in self._answers("generate", (request,), cancel):
                yield answer.value
                if isinstance(answer.value, Done):
                    return
        except Cancelled:
            yield Done("cancelled")

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._ask("set_adapters", adapters)

    def _ask(self, method: str, *arguments: Any, seconds: float = math.inf) -> Any:
        (answer,) = self._answers(method, arguments, _Deadline(seconds))
        return answer.value

    def _answers(self, method: str, arguments: tuple[Any, ...], cancel: Cancel) -> Iterator[Answer]:
        call = Call(next(self._ids), method, arguments)
        answers = self._waiting[call.id] = queue.SimpleQueue()
        self._wire.send(call)
        try:
            while not cancel.is_set():
                try:
                    answer = answers.get(timeout=CANCEL_POLL_SECONDS)
                except queue.Empty:
                    if self._ended.is_set():
                        raise NoModel(self._ending) from None
                    continue
                if isinstance(answer.value, LongtalkError):
                    raise answer.value
                yield answer
                if answer.last:
                    return
            raise Cancelled
        finally:
            del self._waiting[call.id]
            self._wire.send(Abandon(call.id))

    def _listen(self, on_death: Callable[[str], None]) -> None:
        for answer in self._wire.receive():
            if answers := self._waiting.get(answer.id):
                answers.put(answer)
        self._kill(self._ending)
        with suppress(OSError), self._process:  # closes the pipes and collects the process
            pass
        self._ended.set()
        if self._ending != UNLOADED:
            on_death(self._ending)

    def _kill(self, ending: str) -> None:
        self._ending = ending
        # Those noted at load count too: a worker that has died no longer has children to ask for.
        helpers = {*self._children, *self._descendants()}
        for process in helpers:
            with suppress(psutil.Error):
                process.kill()
        self._process.kill()

    def _descendants(self) -> list[psutil.Process]:
        try:
            return psutil.Process(self._process.pid).children(recursive=True) if self._process.poll() is None else []
        except psutil.Error:
            return []


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def is_set(self) -> bool:
        return time.monotonic() > self._end
