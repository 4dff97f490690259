"""The worker's peak memory with a full context, beside what the planner said, and its speed. CPU and Linux only."""

import argparse
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.catalog.gguf_engine import why_unsupported
from modules.catalog.memory import library_bytes
from modules.catalog.planner import plan_for
from modules.contracts.generation import Request, Token
from modules.contracts.models import NATIVE_GGUF
from modules.contracts.plan import CPU, DISK, MemoryOptions
from modules.contracts.sampling import Sampling
from modules.runtime.process import WorkerProcess

from .common import peak_bytes, print_row, prose, spec_for

NEW_TOKENS = 32
ENDLESS = Sampling(temperature=0, ban_eos_token=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[=PRECISION]")
    parser.add_argument("--context", type=int, default=2048)
    options = parser.parse_args()
    memory_options = MemoryOptions(options.context)

    print_row(
        "Model",
        "Plan MB",
        "Peak MB",
        "Peak / plan",
        "Weights, cache, scratch, runtime",
        "Load, seconds",
        "Prefill, decode",
    )
    for argument in options.models:
        name, _, precision = argument.partition("=")
        with tempfile.TemporaryDirectory() as cache:
            spec = spec_for(
                name, precision=precision or "as-saved", cache_folder=Path(cache), memory_options=memory_options
            )
            found = describe(spec.weights[0])
            if found.gguf and (cause := why_unsupported(found.gguf)):
                raise SystemExit(f"{name} runs only on llama.cpp: {cause}.")
            model = footprint_of(replace(found, loader=NATIVE_GGUF) if found.gguf else found, spec.precision)
            model = replace(model, library_bytes=library_bytes())
            plan = plan_for(model, memory_options, {CPU: psutil.virtual_memory().available, DISK: 0})
            started = time.perf_counter()
            worker, never = WorkerProcess(on_death=print), threading.Event()
            try:
                worker.load(
                    replace(spec, plan=plan, loader=model.loader, speculate=False), lambda progress: None, never
                )
                ids = worker.encode(prose()[: 8 * options.context])[: options.context - NEW_TOKENS]
                loaded = time.perf_counter()
                events = worker.generate(Request(ids, NEW_TOKENS, ENDLESS), never)
                first, *_, last = (time.perf_counter() for event in events if isinstance(event, Token))
                peak, usage = peak_bytes(psutil.Process().children()[0].pid), plan.usage[CPU]
            finally:
                worker.close()
        parts = ", ".join(f"{size / 1e6:.0f}" for size in (usage.weights, usage.cache, usage.scratch, usage.runtime))
        print_row(
            f"{spec.name} {precision}".strip(),
            f"{usage.total / 1e6:.0f}",
            f"{peak / 1e6:.0f}",
            f"{peak / usage.total:.3f}",
            parts,
            f"{loaded - started:.1f}",
            f"{len(ids) / (first - loaded):.0f}, {(NEW_TOKENS - 1) / (last - first):.1f}",
        )


if __name__ == "__main__":
    main()
