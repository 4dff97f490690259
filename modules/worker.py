"""The process that holds a model. It ends when its pipe closes, and every byte goes with it."""

import logging
import os
import queue
import re
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import psutil

from .contracts.errors import BadModel, GpuOutOfMemory, LongtalkError, OutOfMemory, WorkerFault
from .contracts.generation import Done, Event, Priority, Request
from .contracts.models import Backend, BatchingBackend, ModelInfo, ModelSpec, Tokenizer
from .contracts.plan import is_gpu
from .contracts.wire import TOKENIZER_METHODS, Abandon, Answer, Call, Ping, Question, Response, Wire
from .loaders.registry import check, find_loader

WRITING_METHODS = ("generate", "prefill")
# In place of the result of a call that the backend will finish in later steps.
UNDER_WAY = object()


@dataclass(frozen=True)
class Task:
    call: Call
    abandoned: threading.Event
    responses: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)

    @property
    def is_background(self) -> bool:
        method, arguments = self.call.method, self.call.arguments
        return method == "prefill" or (method == "generate" and arguments[0].priority == Priority.BACKGROUND)


class Worker:
    tokenizer: Tokenizer
    backend: Backend

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._tasks: dict[int, Task] = {}
        self._model_queue: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._batching: BatchingBackend | None = None

    def serve(self) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            if self._has_news() or not (self._batching and self._batching.step(self._has_news)):
                self._start(self._model_queue.get())

    def _has_news(self) -> bool:
        return not self._model_queue.empty()

    def _start(self, task: Task) -> None:
        if task.call.method in WRITING_METHODS and not self._batching and self.backend.info.parallel > 1:
            threading.Thread(target=self._run, args=(task,), daemon=True).start()
        else:
            self._run(task)

    def _listen(self) -> NoReturn:
        tokenizer_thread = ThreadPoolExecutor(max_workers=1)
        for message in self._wire.receive():
            if isinstance(message, Ping):
                self._wire.send(message)
                continue
            if isinstance(message, Abandon | Response):
                if task := self._tasks.get(message.id):
                    if isinstance(message, Abandon):
                        task.abandoned.set()
                    task.responses.put(getattr(message, "value", None))
                continue
            task = self._tasks[message.id] = Task(message, threading.Event())
            if message.method in TOKENIZER_METHODS:
                tokenizer_thread.submit(self._run, task)
            else:
                self._put_real_work_first()
                self._model_queue.put(task)
        for child in psutil.Process().children(recursive=True):
            child.kill()
        os._exit(0)  # the model's thread may be deep in a computation

    def _put_real_work_first(self) -> None:
        """Background work ends when anything more urgent wants the model, unless the backend can set it aside."""
        tasks = [task for task in self._tasks.copy().values() if task.call.method not in TOKENIZER_METHODS]
        if any(not (task.is_background or task.abandoned.is_set()) for task in tasks):
            for task in tasks:
                if task.is_background and not (self._batching and task.call.method == "generate"):
                    task.abandoned.set()

    def _run(self, task: Task) -> None:
        try:
            unstarted = Done("cancelled") if task.call.method == "generate" else None
            result = unstarted if task.abandoned.is_set() else self._perform(task)
        except Exception as error:
            result = error
        if result is not UNDER_WAY:
            self._finish(task, result)

    def _finish(self, task: Task, result: object) -> None:
        if isinstance(result, Exception) and not isinstance(result, LongtalkError):
            traceback.print_exception(result)
            result = explain(result)
        del self._tasks[task.call.id]
        self._wire.send(Answer(task.call.id, result, last=True))

    def _perform(self, task: Task) -> Any:
        method, arguments = task.call.method, task.call.arguments
        if method == "check":
            prepare_libraries(*arguments)
            return check(*arguments)
        if method == "load":
            return self._load(task, *arguments)
        if method == "prefill":
            ids, only_if_room = arguments
            if self._batching:
                self._batching.submit_prefill(ids, task.abandoned, only_if_room, partial(self._finish, task))
                return UNDER_WAY
            return self.backend.prefill(ids, task.abandoned, only_if_room)
        if method == "generate":
            return self._generate(task, *arguments)
        return getattr(self.tokenizer if method in TOKENIZER_METHODS else self.backend, method)(*arguments)

    def _load(self, task: Task, spec: ModelSpec) -> ModelInfo:
        prepare_libraries(spec)
        self.tokenizer, self.backend = find_loader(spec.loader)(spec, lambda progress: self._emit(task, progress))
        self._batching = self.backend if isinstance(self.backend, BatchingBackend) else None
        return self.backend.info

    def _generate(self, task: Task, request: Request, caller_adjusts_logits: bool) -> object:
        def ask_caller(history: Sequence[int], logits: bytes) -> bytes:
            self._emit(task, Question((history, logits)))
            return logits if task.abandoned.is_set() else task.responses.get() or logits

        request = replace(request, adjust_logits=ask_caller if caller_adjusts_logits else None)
        if self._batching:
            self._batching.submit(request, task.abandoned, partial(self._relay, task))
            return UNDER_WAY
        for event in self.backend.generate(request, task.abandoned):
            self._emit(task, event)
        return None

    def _relay(self, task: Task, event: Event | Exception) -> None:
        (self._finish if isinstance(event, Done | Exception) else self._emit)(task, event)

    def _emit(self, task: Task, event: object) -> None:
        self._wire.send(Answer(task.call.id, event, last=False))


def explain(error: Exception) -> LongtalkError:
    """Libraries' exceptions stay here: unpickling one would import torch into the server."""
    summary = str(error).strip().partition("\n")[0][:300] or type(error).__name__
    if re.search("(cuda|mps backend).*out of memory|alloc_failed", summary, re.IGNORECASE):
        return GpuOutOfMemory("The GPU ran out of VRAM; another program may have taken some.")
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory|not enough memory", summary):
        return OutOfMemory("The computer ran out of memory; another program may have taken some.")
    if re.search("CUDA error|CUBLAS_STATUS|cuDNN error", summary):  # after one, no result can be trusted
        return WorkerFault(f"The GPU reported a fault ({summary}).")
    return BadModel(f"The model failed ({summary}); download it again or try another. The log has the details.")


def prepare_libraries(spec: ModelSpec) -> None:
    """They read their settings when they are imported."""
    if "torch" in sys.modules:
        return
    keep_libraries_offline(spec)
    if spec.threads:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(spec.threads)
    if not (spec.plan and is_gpu(spec.plan.outer)):
        sys.modules["triton"] = None  # type: ignore[assignment]  # torch would import its 70 MB for nothing


def keep_libraries_offline(spec: ModelSpec) -> None:
    # transformers installs `kernels`, and bitsandbytes uses that to fetch and run code on import.
    sys.modules["kernels"] = None  # type: ignore[assignment]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it would advise installing that
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    if not spec.trust_remote_code:
        os.environ["HF_HUB_OFFLINE"] = "1"


def main() -> None:
    # Ctrl+C reaches the whole terminal; the server decides when this process ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # GPUs are numbered as the planner saw them
    # The pipe moves off the standard streams, so that no library can print into it or read from it.
    wire = Wire(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    Worker(wire).serve()


if __name__ == "__main__":
    main()
