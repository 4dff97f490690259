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
from typing import Any, NoReturn

import psutil

from .contracts.errors import BadModel, GpuOutOfMemory, LongtalkError, OutOfMemory, WorkerFault
from .contracts.generation import Request
from .contracts.models import Backend, ModelInfo, ModelSpec, Tokenizer
from .contracts.plan import is_gpu
from .contracts.wire import TOKENIZER_METHODS, Abandon, Answer, Call, Ping, Question, Response, Wire
from .loaders.registry import check, find_loader


@dataclass(frozen=True)
class Task:
    call: Call
    abandoned: threading.Event
    responses: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)


class Worker:
    tokenizer: Tokenizer
    backend: Backend

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._tasks: dict[int, Task] = {}
        self._model_queue: queue.SimpleQueue[Task] = queue.SimpleQueue()

    def serve(self) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            self._run(self._model_queue.get())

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
        """A read-ahead prefill ends when anything else wants the model, and never waits its turn."""
        tasks = [task for task in self._tasks.copy().values() if task.call.method not in TOKENIZER_METHODS]
        if any(task.call.method != "prefill" and not task.abandoned.is_set() for task in tasks):
            for task in tasks:
                if task.call.method == "prefill":
                    task.abandoned.set()

    def _run(self, task: Task) -> None:
        try:
            result = None if task.abandoned.is_set() else self._perform(task)
        except LongtalkError as error:
            result = error
        except Exception as error:
            traceback.print_exc()
            result = explain(error)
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
            return self.backend.prefill(ids, task.abandoned, only_if_room)
        if method == "generate":
            return self._generate(task, *arguments)
        return getattr(self.tokenizer if method in TOKENIZER_METHODS else self.backend, method)(*arguments)

    def _load(self, task: Task, spec: ModelSpec) -> ModelInfo:
        prepare_libraries(spec)
        self.tokenizer, self.backend = find_loader(spec.loader)(spec, lambda progress: self._emit(task, progress))
        return self.backend.info

    def _generate(self, task: Task, request: Request, caller_adjusts_logits: bool) -> None:
        def ask_caller(history: Sequence[int], logits: bytes) -> bytes:
            self._emit(task, Question((history, logits)))
            return logits if task.abandoned.is_set() else task.responses.get() or logits

        request = replace(request, adjust_logits=ask_caller if caller_adjusts_logits else None)
        for event in self.backend.generate(request, task.abandoned):
            self._emit(task, event)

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
