"""Runs tests/gpu, then today's models at their real sizes, with random weights, each under its cap on VRAM.

It needs no download and no UI package. The peer is transformers' `generate` on 16-bit weights of the same shape, whole
on the GPU whatever our cap is.
"""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import AutoModelForCausalLM

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.catalog.planner import plan_for
from modules.contracts.generation import Request, Token
from modules.contracts.models import NATIVE_GGUF, ModelSpec
from modules.contracts.plan import CPU, DISK, MemoryOptions
from modules.contracts.sampling import Sampling
from modules.loaders.checkpoints import gguf
from modules.loaders.checkpoints.architecture import read_config

from .bandwidth import bytes_for_a_token, read_bandwidth
from .random_gguf import SHAPES, write_gguf

ROOT = Path(__file__).parents[1]
GPU, GIB = "cuda:0", 1 << 30
CONTEXT_TOKENS, PROMPT_TOKENS, NEW_TOKENS, RUNS = 4096, 2000, 48, 3
SMALL_GPU_BYTES = 8 * GIB
OPTIONS = MemoryOptions(CONTEXT_TOKENS)


def best_speeds(arrivals: Callable[[list[int]], list[float]], runs: int = RUNS) -> tuple[float, float]:
    """Tokens a second, reading and writing. Each run has a new prompt."""
    speeds = []
    for run in range(runs):
        prompt = torch.randint(256, (PROMPT_TOKENS,), generator=torch.Generator().manual_seed(run)).tolist()
        started, times = time.perf_counter(), arrivals(prompt)
        speeds.append((PROMPT_TOKENS / (times[0] - started), (len(times) - 1) / (times[-1] - times[0])))
    return max(read for read, _ in speeds), max(write for _, write in speeds)


def our_speeds(spec: ModelSpec) -> tuple[float, float]:
    _, backend = gguf.load(spec, lambda progress: None)

    def arrivals(prompt: list[int]) -> list[float]:
        events = backend.generate(Request(prompt, NEW_TOKENS, Sampling(temperature=0)), threading.Event())
        return [time.perf_counter() for event in events if isinstance(event, Token)]

    return best_speeds(arrivals, 2 if spec.is_split else RUNS)


class Clock:
    """A streamer for `generate`, which first gives it the prompt."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[0]


def peer_speeds(spec: ModelSpec) -> tuple[float, float]:
    with torch.device(GPU):
        model: Any = AutoModelForCausalLM.from_config(read_config(spec), dtype=torch.bfloat16).eval()

    def arrivals(prompt: list[int]) -> list[float]:
        model.generate(torch.tensor([prompt], device=GPU), max_new_tokens=NEW_TOKENS, streamer=(clock := Clock()))
        return clock.times

    return best_speeds(arrivals)


def cap_vram(cap_bytes: int | None) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, (cap_bytes or total) / total))


def measure(shape: str, file: Path, bytes_a_second: float) -> None:
    found = replace(describe(file), loader=NATIVE_GGUF)
    assert found.gguf
    model = footprint_of(found, "as-saved")
    spec = ModelSpec(
        shape, NATIVE_GGUF, str(file.parent), found.weights, found.metadata, memory_options=OPTIONS, speculate=False
    )
    cap_vram(None)
    try:
        peer: tuple[float, float] | None = peer_speeds(spec)
    except torch.OutOfMemoryError:
        peer = None
    cap_vram(None)
    whole = torch.cuda.mem_get_info()[0]
    for free in (whole, *[SMALL_GPU_BYTES] * (model.weight_bytes > SMALL_GPU_BYTES < whole)):
        plan = plan_for(model, OPTIONS, {GPU: free, CPU: psutil.virtual_memory().available, DISK: 0})
        on_gpu = plan.usage[GPU]
        cap_vram(free - on_gpu.runtime)  # torch's cap does not count CUDA's own memory
        read, write = our_speeds(replace(spec, plan=plan))
        free_now, total = torch.cuda.mem_get_info()
        result = {
            "case": f"{shape} in {free / GIB:.0f} GiB",
            "blocks whose experts are on the CPU": plan.cpu_experts,
            "peak / plan": round(torch.cuda.max_memory_reserved() / (on_gpu.total - on_gpu.runtime), 2),
            "CUDA's own MB": (total - free_now - torch.cuda.memory_reserved()) >> 20,
            "read, write": [round(read), round(write, 1)],
            "the peer's": peer and [round(peer[0]), round(peer[1], 1)],
            "share of bandwidth": None
            if plan.is_split
            else round(write * bytes_for_a_token(model, found.gguf, PROMPT_TOKENS) / bytes_a_second, 2),
        }
        print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES)[:-1], help=f"of: {', '.join(SHAPES)}")
    parser.add_argument("--no-tests", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU, and a build of torch that sees it.")
    if not arguments.no_tests:
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--confcutdir", "tests/gpu", "tests/gpu"], cwd=ROOT, check=True
        )

    bytes_a_second = read_bandwidth(torch.device(GPU))
    print(f"{torch.cuda.get_device_name()}, {bytes_a_second / 1e9:.0f} GB/s")
    for shape in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            measure(shape, write_gguf(Path(folder, "model.gguf"), shape), bytes_a_second)


if __name__ == "__main__":
    main()
