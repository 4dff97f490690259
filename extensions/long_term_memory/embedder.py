"""The server's end of the process that embeds texts."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

PROGRAM = Path(__file__).with_name("embedding_process.py")
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}


class EmbedderFailed(Exception):
    pass


class Embedder:
    """Requests are served in order. The process starts with the first, so a chat that still fits costs no memory."""

    def __init__(self, model: str) -> None:
        self.model, self.is_ready = model, False
        self._process: subprocess.Popen[bytes] | None = None
        self._queue = ThreadPoolExecutor(max_workers=1)

    def embed(self, texts: list[str]) -> Future[Vectors]:
        return self._queue.submit(self._ask, texts)

    def close(self) -> None:
        self._queue.shutdown(wait=False, cancel_futures=True)
        if self._process:
            self._process.kill()
            self._process.wait()

    def _ask(self, texts: list[str]) -> Vectors:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", PROGRAM, self.model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | QUIET,
        )
        assert process.stdin and process.stdout
        try:
            process.stdin.write(pickle.dumps(texts))
            process.stdin.flush()
            answer: Vectors | str = pickle.load(process.stdout)
        except OSError, EOFError:
            is_killed = (status := process.wait()) == -9
            answer = f"its process ended with status {status}" + ", perhaps for lack of memory" * is_killed
        if isinstance(answer, str):
            raise EmbedderFailed(f"the model {self.model} cannot be used ({answer.rstrip('.')})")
        self.is_ready = True
        return answer
