"""The programs that are compared, each behind the same HTTP interface."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2
import psutil

from .common import peak_bytes


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[object]  # ends with the flag that takes the port
    fits_history: bool = False
    rereads_every_turn: bool = False  # so each takes the same minute, and few need to be timed
    # A request that has not begun to answer by then is given up.
    patience_seconds: float | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    first_token_seconds: float
    tokens_a_second: float


@dataclass(frozen=True)
class Server:
    program: Program
    client: httpx2.Client
    process: psutil.Process

    def ask(self, route: str, **body: Any) -> Reply:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        pieces, arrivals, usage, started = [], [], dict[str, int](), time.perf_counter()
        with self.client.stream("POST", route, json=body) as response:
            for line in response.raise_for_status().iter_lines():
                event = json.loads(line[5:]) if line.startswith("data: {") else {}
                usage |= event.get("usage") or {}
                for choice in event.get("choices", ()):
                    if text := choice.get("text") or choice.get("delta", {}).get("content"):
                        pieces.append(text)
                        arrivals.append(time.perf_counter())
        seconds = max(arrivals[-1] - arrivals[0], 1e-9)
        return Reply("".join(pieces), arrivals[0] - started, (usage["completion_tokens"] - 1) / seconds)

    def peak_bytes(self) -> int:
        return sum(peak_bytes(process.pid) for process in (self.process, *self.process.children(recursive=True)))


@contextmanager
def serve(program: Program) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [*map(str, program.command), str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            url = f"http://127.0.0.1:{port}/v1/"
            while not _answers(url):
                if process.poll() is not None:
                    raise SystemExit(f"This ended before it answered: {' '.join(command)}")
                time.sleep(0.5)
            # Making a client takes longer than a token does. A server may have closed an idle connection.
            with httpx2.Client(
                base_url=url, timeout=program.patience_seconds, headers={"Connection": "close"}
            ) as client:
                yield Server(program, client, psutil.Process(process.pid))
        finally:
            process.kill()


def _answers(url: str) -> bool:
    with suppress(httpx2.TransportError):
        # A server's first stream starts late, which would make the rest of it look fast.
        request = {"prompt": [5], "max_tokens": 2, "stream": True}
        return httpx2.post(url + "completions", json=request, timeout=None).is_success
    return False
