"""What the benchmarks share: a text that nothing was tuned on, and a way to name a model."""

import re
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
