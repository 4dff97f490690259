"""What the benchmarks share: a text that nothing was tuned on, and a way to name a model."""

import argparse
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from modules.catalog.describe import describe
from modules.catalog.library import Library
from modules.config.paths import Paths, default_root
from modules.contracts.models import ModelSpec


def prose() -> str:
    """Python's own language reference, which comes with every Python."""
    return " ".join(" ".join(topics.values()).split())


def passages(count: int, words: int = 60) -> list[str]:
    """Each ends with its number, so no two are alike."""
    text = prose().split()
    starts = (number * words % (len(text) - words) for number in range(count))
    return [f"{' '.join(text[start : start + words])} #{number}" for number, start in enumerate(starts)]


def seconds_for(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folder", type=Path, default=Paths(default_root()).cache / "benchmarks", help="for its files")


def spec_for(name: str, **options: Any) -> ModelSpec:
    path = Library(Paths(default_root())).find(name)
    if path is None:
        raise SystemExit(f"{name} is not on this computer; load it once with --model first.")
    found = describe(path)
    spec = ModelSpec(Path(name).name, found.loader, str(found.folder), found.weights, found.metadata)
    return replace(spec, **options)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def peak_bytes(pid: int) -> int:
    """The most that a process has had in memory. Linux only."""
    return int(re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024
