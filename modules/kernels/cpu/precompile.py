"""Compiles kernels in a process of their own, since the compiler never gives back its 100 MB."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ..gguf_types import GGUF_TYPES, from_gguf
from ..kv_format import to_stored
from ..quantized import pack
from .decode_attention import attend, rotate_and_store
from .half_matmul import HalfMatmul
from .jit import CACHE_FOLDER, can_run_kernels
from .pointwise import SILU, gated, rms_norm
from .prefill_attention import attend_prefill
from .quantize import quantize_weight
from .quantized_matmul import QuantizedMatmul
from .vectors import rows_of

PACKAGE = Path(__file__).resolve().parents[2]


def precompile(kernels: Iterable[str], announce: Callable[[], object]) -> None:
    """`kernels` are such as "matmul-4" and "matmul-Q4_K". Any that is missed or fails is compiled on first use."""
    missing = [kernel for kernel in kernels if not (CACHE_FOLDER / kernel).exists()]
    with suppress(OSError):
        CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
        if missing and can_run_kernels():
            announce()
            subprocess.run([sys.executable, "-m", __name__, *missing], cwd=PACKAGE.parent)


def _use_once(kernel: str) -> None:
    x, weight = torch.ones(2, 64), torch.ones(64, 64)
    match kernel.split("-"):
        case ["matmul", kind] if kind in GGUF_TYPES:
            source = GGUF_TYPES[kind]
            weight_row, inputs = np.zeros((1, source.block_bytes), np.uint8), len(source.codes)
            QuantizedMatmul(from_gguf(weight_row, kind, inputs))(torch.ones(2, inputs))
        case ["matmul", bits]:
            QuantizedMatmul(pack(weight.byte(), x, x, torch.arange(64) // 32, int(bits)))(x)
        case ["half", dtype]:
            HalfMatmul(weight.to(getattr(torch, dtype)))(x)
        case ["attention", bits, size]:
            heads, angles = rows_of(torch.ones(2, 3, int(size))), x[:, :2].contiguous().numpy()
            stored = rows_of(to_stored(torch.ones(1, 2, int(size)), int(bits)))
            rotate_and_store(heads, angles, angles, stored, stored, 0)
            for attention in (attend, attend_prefill):
                attention(heads, 1, stored, stored, 0, 2, 1.0)
        case ["pointwise"]:
            gated(rms_norm(x.numpy(), x[0].numpy(), 1.0), *SILU)
        case ["quantize"]:
            quantize_weight(weight, x[0], 4)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _use_once(name)
        (CACHE_FOLDER / name).touch()
