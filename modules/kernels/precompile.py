"""Compiles kernels in a process of their own, since the compiler never gives back its 100 MB."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import torch

from .cache_rows import to_stored
from .cpu_attention import attend
from .cpu_half import HalfProduct
from .cpu_packed import PackedProduct
from .jit import CACHE_FOLDER
from .packed import pack
from .rounding import round_weight

PACKAGE = Path(__file__).resolve().parents[1]


def precompile(kernels: Iterable[str], announce: Callable[[], object]) -> None:
    """`kernels` are such as "packed-4". Any that is missed or fails here is compiled on its first use."""
    missing = [kernel for kernel in kernels if not (CACHE_FOLDER / kernel).exists()]
    with suppress(OSError):
        CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
        if missing:
            announce()
            subprocess.run([sys.executable, "-m", __name__, *missing], cwd=PACKAGE.parent)


def _use_once(kernel: str) -> None:
    x, weight = torch.ones(2, 64), torch.ones(64, 64)
    match kernel.split("-"):
        case ["packed", bits]:
            PackedProduct(pack(weight.byte(), x, x, torch.arange(64) // 32, int(bits)))(x)
        case ["half", dtype]:
            HalfProduct(weight.to(getattr(torch, dtype)))(x)
        case ["attention", bits]:
            rows = to_stored(weight.view(2, 32, 64), int(bits))[:, :8]
            attend(x, rows, rows, 1)
        case ["rounding"]:
            round_weight(weight, x[0], 4)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _use_once(name)
        (CACHE_FOLDER / name).touch()
