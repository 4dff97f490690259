"""Time and peak memory of loading a model, beyond what the runtime takes for a tiny one. Linux only."""

import argparse
import math
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil

from modules.catalog.headers import read_shapes
from modules.contracts.models import ModelSpec
from modules.runtime.process import WorkerProcess

from .common import peak_bytes, print_row, spec_for

TINY = str(Path(__file__).parents[1] / "tests" / "data" / "gptq" / "4bit-128g")


def measure(spec: ModelSpec) -> tuple[float, int, int]:
    """Seconds, then resident bytes: at the peak, and once loaded."""
    started, worker = time.perf_counter(), WorkerProcess(on_death=print)
    try:
        worker.load(spec, lambda progress: None, threading.Event())
        (child,) = psutil.Process().children()
        return time.perf_counter() - started, peak_bytes(child.pid), child.memory_info().rss
    finally:
        worker.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[=PRECISION]")
    measure(spec_for(TINY))  # compiles the kernels, if they are not on the disk yet
    _, runtime, _ = measure(spec_for(TINY))
    print(f"The runtime takes {runtime / 1e6:.0f} MB.")
    print_row("Model", "Seconds", "Peak MB", "Loaded MB", "Loaded + 20% + largest tensor")
    for argument in parser.parse_args().models:
        name, _, precision = argument.partition("=")
        with tempfile.TemporaryDirectory() as cache:
            spec = spec_for(name, precision=precision or "as-saved", cache_folder=Path(cache))
            if precision.startswith("bnb"):
                spec = replace(spec, loader="bnb")
            largest = 2 * max(math.prod(shape) for file in spec.weights for shape in read_shapes(file).values())
            for attempt in ("first", "second") if precision[:1].isdigit() else ("",):
                seconds, peak, loaded = measure(spec)
                sizes = (peak - runtime, loaded - runtime, (loaded - runtime) * 1.2 + largest)
                label = f"{spec.name} {precision} {attempt}".strip()
                print_row(label, f"{seconds:.1f}", *(f"{size / 1e6:.0f}" for size in sizes))


if __name__ == "__main__":
    main()
