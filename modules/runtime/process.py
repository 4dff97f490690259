"""The server's end of the worker: a Tokenizer and a Backend whose calls cross a pipe."""

import copy
import itertools
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import psutil

from ..contracts.errors import Cancelled, LongtalkError, NoModel, OutOfMemory, WorkerFault
from ..contracts.generation import Cancel, Done, Event, Request
from ..contracts.models import Adapter, Backend, Message, ModelInfo, ModelSpec, Report, Tokenizer
from ..contracts.wire import Abandon, Answer, Call, Question, Response, Wire
from .line import CANCEL_POLL_SECONDS
from .watches import HangWatch, TemplateWatch

PACKAGE = Path(__file__).resolve().parents[1]


class ModelProcess(Tokenizer, Backend, Protocol):
    def load(self, spec: ModelSpec, report: Report, cancel: Cancel) -> None: ...

    def close(self) -> None:
        """Return once the memory is free. Calls under way raise NoModel."""


# Its argument is told the cause if the process ends without having been closed.
Launch = Callable[[Callable[[WorkerFault], None]], ModelProcess]


class WorkerProcess:
    info: ModelInfo

    def __init__(self, on_death: Callable[[WorkerFault], None]) -> None:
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
        self._family: set[psutil.Process] = set()
        self._ending: LongtalkError | None = None
        # The worker tokenizes one text at a time. Waiting here, a template is not blamed for a long text before it.
        self._tokenizing = threading.Lock()
        self._closed = False
        self._ended = threading.Event()
        threading.Thread(target=self._listen, args=(on_death,), daemon=True).start()

    def load(self, spec: ModelSpec, report: Report, cancel: Cancel) -> None:
        # Other programs' servers have their own time limits, and may be slow for good reasons.
        self._is_remote = spec.loader == "remote"
        self._runs_the_template = spec.loader not in ("gguf", "remote")
        for answer in self._answers("load", (spec,), cancel):
            if answer.last:
                self.info = answer.value
                self._family = self._living_family()
            else:
                report(answer.value)

    def close(self) -> None:
        self._closed = True
        self._kill(NoModel("The model was unloaded."))
        self._ended.wait()

    def render(self, messages: Sequence[Message]) -> list[int]:
        with self._tokenizing:
            watch = TemplateWatch(self._held_bytes) if self._runs_the_template else None
            with suppress(Cancelled):
                return list(self._ask("render", messages, cancel=watch))
        stuck = WorkerFault(f"The model's chat template did not finish within {watch}.")
        self._kill(stuck)
        raise stuck

    def encode(self, text: str, literal: bool = False) -> list[int]:
        with self._tokenizing:
            return list(self._ask("encode", text, literal))

    def count(self, texts: Sequence[str]) -> list[int]:
        with self._tokenizing:
            return list(self._ask("count", texts))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._ask("decode", ids))

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        try:
            (answer,) = self._answers("prefill", (ids, only_if_room), cancel)
        except Cancelled:
            return False
        return bool(answer.value)

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        """Requests take turns in the worker. A cancelled one ends at once, wherever it is."""
        try:
            # A function cannot cross the pipe, so the worker asks for each of its results.
            arguments = (replace(request, adjust_logits=None), request.adjust_logits is not None)
            for answer in self._answers("generate", arguments, cancel):
                if isinstance(answer.value, Question) and request.adjust_logits:
                    self._wire.send(Response(answer.id, request.adjust_logits(*answer.value.arguments)))
                    continue
                yield answer.value
                if isinstance(answer.value, Done):
                    return
        except Cancelled:
            yield Done("cancelled")

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._ask("set_adapters", adapters)

    def _ask(self, method: str, *arguments: Any, cancel: Cancel | None = None) -> Any:
        (answer,) = self._answers(method, arguments, cancel or threading.Event())
        return answer.value

    def _answers(self, method: str, arguments: tuple[Any, ...], cancel: Cancel) -> Iterator[Answer]:
        call = Call(next(self._ids), method, arguments)
        answers = self._waiting[call.id] = queue.SimpleQueue()
        self._wire.send(call)
        watch = (
            HangWatch(self._busy_seconds, len(arguments[0].ids))
            if method == "generate" and not self._is_remote
            else None
        )
        try:
            while not cancel.is_set():
                try:
                    answer = answers.get(timeout=CANCEL_POLL_SECONDS)
                except queue.Empty:
                    if self._ended.is_set() and self._ending:
                        raise copy.copy(self._ending) from None
                    if watch and watch.has_hung():
                        self._kill(WorkerFault("The model stopped responding."))
                    continue
                if watch:
                    watch.heard(answer.value)
                if isinstance(answer.value, LongtalkError):
                    raise answer.value
                yield answer
                if answer.last:
                    return
            raise Cancelled
        finally:
            del self._waiting[call.id]
            self._wire.send(Abandon(call.id))

    def _listen(self, on_death: Callable[[WorkerFault], None]) -> None:
        for answer in self._wire.receive():
            if isinstance(answer.value, WorkerFault):
                self._kill(answer.value)
            elif answers := self._waiting.get(answer.id):
                answers.put(answer)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        # That signal is how the system takes memory back.
        if self._process.returncode == -9:
            self._kill(OutOfMemory("The model was stopped from outside, most likely for lack of memory."))
        self._kill(WorkerFault("The model stopped unexpectedly."))
        with suppress(OSError), self._process:  # closes the pipes and collects the process
            pass
        for helper in self._family:
            _wait_for_end(helper)
        if isinstance(self._ending, WorkerFault) and not self._closed:
            on_death(self._ending)  # first, so that whoever hears of the fault finds the restart under way
        self._ended.set()

    def _busy_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(sum(process.cpu_times()[:2]) for process in self._living_family())
        return 0

    def _held_bytes(self) -> int:
        with suppress(psutil.Error):
            return sum(process.memory_info().rss for process in self._family)
        return 0

    def _kill(self, ending: LongtalkError) -> None:
        """The first reason that is given stands."""
        self._ending = self._ending or ending
        # Those noted at load count too: a worker that has died no longer has children to ask for.
        self._family = self._family | self._living_family()
        for process in self._family:
            with suppress(psutil.Error):
                process.kill()
        self._process.kill()

    def _living_family(self) -> set[psutil.Process]:
        """The worker and its helpers. On Windows, what we started only launches the real Python."""
        with suppress(psutil.Error):
            if self._process.poll() is None:
                worker = psutil.Process(self._process.pid)
                return {worker, *worker.children(recursive=True)}
        return set()


def _wait_for_end(killed: psutil.Process, seconds: float = 10) -> None:
    """Giving back gigabytes takes a moment. psutil's own wait would last until somebody has collected the process."""
    deadline = time.monotonic() + seconds
    with suppress(psutil.Error):
        while killed.is_running() and killed.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)
