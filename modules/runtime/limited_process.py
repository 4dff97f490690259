"""Runs a function in a child process, because only a process can be stopped in the middle of a library's work."""

import faulthandler
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

PACKAGE = Path(__file__).resolve().parents[1]
POLL_SECONDS = 0.02


class LimitExceeded(Exception):
    """The function took too much time or memory, or its process died."""


class LimitedProcess[A, R]:
    """Starts when it is needed and serves one call at a time. `function` is one that pickle can name.

    Limits are in processor time, so that a busy computer gives the same results as an idle one.
    """

    def __init__(self, function: Callable[[A], R], max_bytes: int) -> None:
        self._function, self._max_bytes = function, max_bytes
        self._process: subprocess.Popen[bytes] | None = None
        self._child: psutil.Process | None = None
        self._lock = threading.RLock()

    def call(self, argument: A, cpu_seconds: float) -> R:
        """Raises what the function raises, or LimitExceeded."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            answer: R | Exception = self._ask(argument, cpu_seconds)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        with self._lock:
            if self._child:
                with suppress(psutil.Error):
                    self._child.kill()
            if self._process:
                with suppress(OSError), self._process:  # closes the pipes and collects the process
                    self._process.kill()
            self._process = self._child = None

    def _start(self) -> None:
        self.close()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=PACKAGE.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        # It answers once it has imported the function, which no call should pay for, and with its own pid:
        # on Windows, what we started only launches the real Python.
        self._child = psutil.Process(self._ask(self._function, cpu_seconds=0))

    def _ask(self, message: object, cpu_seconds: float) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        outgoing, incoming = self._process.stdin, self._process.stdout
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        wall_seconds = 30 + 5 * cpu_seconds  # for a child that has stalled

        def exchange() -> None:
            try:
                pickle.dump((message, wall_seconds), outgoing)
                outgoing.flush()
                answers.put(pickle.load(incoming))
            except EOFError, OSError, ValueError, pickle.UnpicklingError:
                answers.put(LimitExceeded())

        deadline, cpu_deadline = time.monotonic() + wall_seconds, self._usage()[0] + cpu_seconds
        threading.Thread(target=exchange, daemon=True).start()
        while True:
            with suppress(queue.Empty):
                if isinstance(answer := answers.get(timeout=POLL_SECONDS), LimitExceeded):
                    break
                return answer
            used_seconds, held_bytes = self._usage()
            if used_seconds > cpu_deadline or held_bytes > self._max_bytes or time.monotonic() > deadline:
                break
        self.close()
        raise LimitExceeded

    def _usage(self) -> tuple[float, int]:
        """Processor seconds so far, and bytes held."""
        if self._child:
            with suppress(psutil.Error):  # a child that has died is noticed by its pipe
                return sum(self._child.cpu_times()[:2]), self._child.memory_info().rss
        return 0, 0


def _serve() -> None:
    incoming, outgoing = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr  # so that no library can print into the pipe
    function, _ = pickle.load(incoming)
    answer: object = os.getpid()
    while True:
        pickle.dump(answer, outgoing)
        outgoing.flush()
        argument, wall_seconds = pickle.load(incoming)  # ends the process once the server has gone
        faulthandler.dump_traceback_later(wall_seconds, exit=True)  # and so does this, even inside a regex
        try:
            answer = function(argument)
        except Exception as error:
            answer = error
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve()
