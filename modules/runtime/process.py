"""The server's end of the worker: a Tokenizer and a Backend whose calls cross a pipe."""

import copy
import itertools
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from ..contracts.errors import BadInput, Cancelled, LongtalkError, NoModel, OutOfMemory, WorkerFault
from ..contracts.generation import CANCEL_POLL_SECONDS, Cancel, Done, Event, Request
from ..contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ..contracts.models import Adapter, Backend, ModelInfo, ModelSpec, Report, Tokenizer
from ..contracts.wire import TOKENIZER_METHODS, Abandon, Answer, Call, Ping, Question, Response, Wire
from .long_texts import PIECE_CHARACTERS, batches_of, encode_in_pieces
from .process_tree import ProcessTree
from .recovery import fingerprint
from .watchdog import HangWatchdog, TemplateWatchdog

PACKAGE = Path(__file__).resolve().parents[1]


class ModelProcess(Tokenizer, Backend, Protocol):
    def check(self, spec: ModelSpec, cancel: Cancel) -> int:
        """Raise what `load` would, as far as that is known without the weights. Return the bytes that it now holds."""

    def load(self, spec: ModelSpec, report: Report, cancel: Cancel) -> None: ...

    def refuse(self, fingerprints: Collection[int]) -> None:
        """These requests have ended earlier workers."""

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
        # Writing to a worker that has stopped would block for good, so one thread does it for all.
        self._outbox: queue.SimpleQueue[Call | Abandon | Response | Ping | None] = queue.SimpleQueue()
        self._waiting: dict[int, tuple[Call, queue.SimpleQueue[Answer]]] = {}
        self._refused: Collection[int] = ()
        self._is_remote, self._pings_returned = False, 0
        self._answered_at, self._is_batching = 0.0, False
        self._tree = ProcessTree(self._process)
        self._ending: LongtalkError | None = None
        # The worker tokenizes one text at a time. Waiting here, a template is not blamed for a long text before it.
        self._tokenizing = threading.Lock()
        self._closed = False
        self._ended = threading.Event()
        threading.Thread(target=self._listen, args=(on_death,), daemon=True).start()
        threading.Thread(target=self._send, daemon=True).start()

    def check(self, spec: ModelSpec, cancel: Cancel) -> int:
        self._is_remote = spec.loader == "remote"
        self._ask("check", spec, cancel=cancel)
        return self._tree.private_bytes()

    def load(self, spec: ModelSpec, report: Report, cancel: Cancel) -> None:
        self._is_remote = spec.loader == "remote"
        # Waiting for a server, which may be restarting, is not the template's doing.
        self._template_clock = self._tree.worker_cpu_seconds if spec.loader in ("gguf", "remote") else time.monotonic
        for answer in self._answers("load", (spec,), cancel):
            if answer.last:
                self.info, self._is_batching = answer.value, answer.value.parallel > 1
                self._tree.note_members()
            else:
                report(answer.value)

    def refuse(self, fingerprints: Collection[int]) -> None:
        self._refused = fingerprints

    def close(self) -> None:
        self._closed = True
        self._kill(NoModel("The model was unloaded."))
        self._ended.wait()

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        arguments = (messages,) if options == NO_OPTIONS else (messages, options)  # see ModelInfo.template
        with self._tokenizing:
            watchdog = TemplateWatchdog(self._tree.worker_bytes, self._template_clock)
            with suppress(Cancelled):
                return list(self._ask("render", *arguments, cancel=watchdog))
        stuck = WorkerFault(f"The model's chat template did not finish within {watchdog}.")
        self._kill(stuck, suspects=[Call(0, "render", arguments)])
        raise stuck

    def encode(self, text: str, literal: bool = False) -> list[int]:
        return encode_in_pieces(lambda piece: self._tokenize("encode", piece, literal), text)

    def count(self, texts: Sequence[str]) -> list[int]:
        sizes = []
        for batch in batches_of(texts):
            if len(batch[0]) > PIECE_CHARACTERS:
                sizes.append(len(self.encode(batch[0])) - len(self.encode("")))
            else:
                sizes += self._tokenize("count", batch)
        return sizes

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._ask("decode", ids))

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        try:
            (answer,) = self._answers("prefill", (ids, only_if_room), cancel)
        except Cancelled:
            return False
        return bool(answer.value)

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        """A cancelled request ends at once, wherever it is."""
        try:
            # A function cannot cross the pipe, so the worker asks for each of its results.
            arguments = (replace(request, adjust_logits=None), request.adjust_logits is not None)
            for answer in self._answers("generate", arguments, cancel):
                if isinstance(answer.value, Question) and request.adjust_logits:
                    self._outbox.put(Response(answer.id, request.adjust_logits(*answer.value.arguments)))
                    continue
                yield answer.value
                if isinstance(answer.value, Done):
                    return
        except Cancelled:
            yield Done("cancelled")

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._ask("set_adapters", adapters)

    def _tokenize(self, method: str, *arguments: Any) -> list[int]:
        with self._tokenizing:
            return list(self._ask(method, *arguments))

    def _ask(self, method: str, *arguments: Any, cancel: Cancel | None = None) -> Any:
        (answer,) = self._answers(method, arguments, cancel or threading.Event())
        return answer.value

    def _answers(self, method: str, arguments: tuple[Any, ...], cancel: Cancel) -> Iterator[Answer]:
        call, answers = Call(next(self._ids), method, arguments), queue.SimpleQueue[Answer]()
        if self._refused and fingerprint(call) in self._refused:
            raise BadInput("This request has stopped the model twice; change it, or load the model again.")
        self._waiting[call.id] = call, answers
        self._outbox.put(call)
        watchdog = HangWatchdog(call, self._activity)
        try:
            while not cancel.is_set():
                try:
                    answer = answers.get(timeout=CANCEL_POLL_SECONDS)
                except queue.Empty:
                    if self._ended.is_set() and self._ending:
                        raise copy.copy(self._ending) from None
                    self._end_if_hung(call, watchdog)
                    continue
                if isinstance(answer.value, LongtalkError):
                    raise answer.value
                yield answer
                if answer.last:
                    return
                watchdog.restart(answer.value)
            raise Cancelled
        finally:
            del self._waiting[call.id]
            self._outbox.put(Abandon(call.id))

    def _end_if_hung(self, call: Call, watchdog: HangWatchdog) -> None:
        if call.method not in TOKENIZER_METHODS:
            watchdog.allow_for([other for other in self._model_calls() if other is not call], self._answered_at)
        if not any(call is running for running in self._running_calls()):
            watchdog.restart()  # the call before it has a watchdog of its own
        elif watchdog.has_stopped():
            self._kill(WorkerFault("The model stopped responding."), suspects=[])  # from outside, since it does nothing
        elif (
            watchdog.is_overdue() and not self._is_remote
        ):  # another program may be slow, and its client has a time limit
            self._kill(WorkerFault("The model stopped responding."), suspects=[call])

    def _model_calls(self) -> list[Call]:
        return [call for call, _ in self._waiting.copy().values() if call.method not in TOKENIZER_METHODS]

    def _running_calls(self) -> Collection[Call]:
        """The oldest for each of the worker's two threads."""
        calls = [call for call, _ in self._waiting.copy().values()]
        return {call.method in TOKENIZER_METHODS: call for call in reversed(calls)}.values()

    def _send(self) -> None:
        while message := self._outbox.get():
            self._wire.send(message)

    def _listen(self, on_death: Callable[[WorkerFault], None]) -> None:
        for answer in self._wire.receive():
            if isinstance(answer, Ping):
                self._pings_returned += 1
            elif isinstance(answer.value, WorkerFault):
                self._kill(answer.value)
            elif waiting := self._waiting.get(answer.id):
                if waiting[0].method not in TOKENIZER_METHODS:
                    self._answered_at = time.monotonic()
                waiting[1].put(answer)
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        # That signal is how the system takes memory back.
        if self._process.returncode == -9:
            self._kill(OutOfMemory("The model was stopped from outside, most likely for lack of memory."))
        self._kill(WorkerFault("The model stopped unexpectedly."))
        with suppress(OSError), self._process:  # closes the pipes and collects the process
            pass
        self._tree.wait()
        if isinstance(self._ending, WorkerFault) and not self._closed:
            on_death(self._ending)  # first, so that whoever hears of the fault finds the restart under way
        self._ended.set()

    def _activity(self) -> float:
        """Its processor time. A worker that waits for another program uses none, and shows that it lives by a Ping."""
        if self._is_remote:
            returned = self._pings_returned
            self._outbox.put(Ping())
            return returned
        return self._tree.cpu_seconds()

    def _kill(self, ending: LongtalkError, suspects: Collection[Call] | None = None) -> None:
        """The first reason that is given stands. Unless `suspects` are named, they are the calls under way."""
        if isinstance(ending, WorkerFault):
            under_way = [*self._running_calls(), *self._model_calls() * self._is_batching]
            calls = under_way if suspects is None else suspects
            ending.suspects = frozenset(filter(None, map(fingerprint, calls)))
        self._ending = self._ending or ending
        self._tree.kill()
