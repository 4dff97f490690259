"""Runs llama.cpp's server for one GGUF file: on loopback, behind a random key, as our child."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...contracts.errors import BadModel
from ...contracts.models import ModelSpec
from ...contracts.plan import LLAMA_CPP_BATCH_TOKENS, LLAMA_CPP_CHECKPOINTS, is_gpu
from .json_client import JsonClient

KEPT_LOG_LINES = 200


class LlamaServer:
    """Can be started again with another context size, at the same address."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self.slots = spec.plan.slots if spec.plan else 1
        self._key = secrets.token_hex(24)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = unused.getsockname()[1]
        self.http = JsonClient(f"http://127.0.0.1:{self._port}", self._key)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def device(self) -> str:
        if shutil.which("llama-server"):
            return "your llama-server"
        if sys.platform == "darwin":
            return "llama.cpp"
        return "CPU (to use a GPU, put a llama-server that is built for it on the PATH)"

    def start(self, context_tokens: int) -> None:
        """Return once the model is ready."""
        self.stop()
        # The key stays off the command line, where other users could read it.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
        self._process = process = subprocess.Popen(
            _command(self._options(context_tokens)),
            env=environment | {"LLAMA_API_KEY": self._key},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        log: deque[bytes] = deque(maxlen=KEPT_LOG_LINES)
        reader = threading.Thread(target=log.extend, args=(process.stderr,), daemon=True)
        reader.start()
        while process.poll() is None:
            with suppress(BadModel):
                self.http.get("/health")
                return
            time.sleep(0.05)
        reader.join()
        raise self._failure(b"".join(log).decode(errors="replace"))

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _options(self, context_tokens: int) -> dict[str, Any]:
        spec = self._spec
        options: dict[str, Any] = {
            "model": str(spec.weights[0]),
            "host": "127.0.0.1",
            "port": self._port,
            "ctx-size": context_tokens,
            "batch-size": LLAMA_CPP_BATCH_TOKENS,
            "parallel": self.slots,
            "cache-ram": 0,  # by default it keeps up to 8 GB of old prompts
            "ctx-checkpoints": LLAMA_CPP_CHECKPOINTS,
            "chat-template": "chatml",  # never used; it would not start with a template that it cannot analyse
        }
        if spec.plan and spec.memory_options.gpu_bytes and any(map(is_gpu, spec.plan.free)):  # it has no cap in bytes
            options["gpu-layers"] = sum(map(is_gpu, spec.plan.blocks))
        elif spec.memory_options.gpu_layers is not None:  # otherwise it fits the model to the GPU by itself
            options["gpu-layers"] = spec.memory_options.gpu_layers
        if spec.threads:
            options["threads"] = spec.threads
        if spec.memory_options.cache_bits == 8:
            options |= {"cache-type-k": "q8_0", "cache-type-v": "q8_0"}
        if spec.rope.freq_base or spec.rope.alpha:
            own_base = spec.metadata.get("rope.freq_base", 10_000)
            options["rope-freq-base"] = spec.rope.base(own_base, spec.metadata.get("rope.dimension_count", 128))
        if spec.rope.compression:
            options["rope-freq-scale"] = 1 / spec.rope.compression
        return options

    def _failure(self, log: str) -> BadModel:
        print(log, file=sys.stderr)
        errors = [line for line in log.splitlines() if "error" in line.lower() or "failed" in line.lower()]
        cause = (
            errors[0].rpartition("error loading model: ")[2].strip()[:200] if errors else "it ended without a message"
        )
        remedy = "download the file again, or put a newer llama-server on the PATH"
        if not errors or "alloc" in cause or "memory" in cause:
            remedy = "it probably lacks memory, so lower the maximum prompt size or use a smaller file"
        return BadModel(f"llama.cpp could not load {self._spec.name} ({cause}); {remedy}.")


def _command(options: dict[str, Any]) -> list[str]:
    if program := shutil.which("llama-server"):
        flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        return [program, *flags, "--jinja", "--kv-unified", "--no-webui", "--no-slots"]
    return [sys.executable, "-P", str(Path(__file__).with_name("embedded_llama.py")), json.dumps(options)]
