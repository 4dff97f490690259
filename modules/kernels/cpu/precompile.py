"""Compiles kernels in processes of their own, since the compiler never gives back its 100 MB."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ...contracts.architecture import SILU, Attention, DeltaRule, Linear, Norm, Parameter, Rotary
from ..batch import Batch
from ..gguf_types import GGUF_TYPES, from_gguf
from ..kv_format import PAGE_TOKENS, to_stored
from ..ops import Pool
from ..program import Program, Scratch
from ..projection import Projection
from ..quantized import pack
from .jit import CACHE_FOLDER, can_run_kernels
from .linear import CpuMatmul
from .numba_ops import NumbaOps
from .quantize import quantize_weight

PACKAGE = Path(__file__).resolve().parents[2]


def precompile(kernels: Iterable[str], announce: Callable[[], object]) -> None:
    """`kernels` are such as "matmul-4" and "matmul-Q4_K". Any that is missed or fails is compiled on first use."""
    missing = sorted(kernel for kernel in set(kernels) if not (CACHE_FOLDER / kernel).exists())
    with suppress(OSError):
        CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
        if missing and can_run_kernels():
            announce()
            # Two processes must not add to one kernel's cache.
            shares = ([name for name in missing if name.startswith("matmul") == wanted] for wanted in (True, False))
            command = [sys.executable, "-m", __name__]
            for process in [subprocess.Popen([*command, *share], cwd=PACKAGE.parent) for share in shares if share]:
                process.wait()


def _use_once(kernel: str) -> None:
    x, weight = torch.ones(2, 64), torch.ones(64, 64)
    match kernel.split("-"):
        case ["matmul", kind] if kind in GGUF_TYPES:
            source = GGUF_TYPES[kind]
            weight_row, inputs = np.zeros((1, source.block_bytes), np.uint8), len(source.codes)
            CpuMatmul(from_gguf(weight_row, kind, inputs))(torch.ones(2, inputs))
        case ["matmul", bits] if bits.isdecimal():
            CpuMatmul(pack(weight.byte(), x, x, torch.arange(64) // 32, int(bits)))(x)
        case ["matmul", dtype]:
            CpuMatmul(weight.to(getattr(torch, dtype)))(x)
        case ["quantize"]:
            quantize_weight(weight, x[0], 4)
        case words:
            ops = NumbaOps(Batch(2, 1, 1, x.device), Program(), Scratch(x.device), x.dtype)
            _record(ops, words)
            ops.program.compile()()  # on no rows


def _record(ops: NumbaOps, words: list[str]) -> None:
    """Only the types of the operands count."""
    size = int(words[-1]) if words[-1].isdecimal() else 2
    x, heads, linear = ops.empty(size), ops.empty(1, size), Linear("", 2, 2)
    match words:
        case ["pointwise"]:
            weight = from_gguf(np.zeros((1, 34), np.uint8), "Q8_0", 32)
            ops.embed(Projection([[weight]]), 1.0, x)
            ops.norm(heads, x[0], 1.0, heads)
            ops.add(x, 1.0, x, 1.0, x)
            ops.gate(heads, heads, SILU, heads)
            ops.angles(x[0], 1.0, heads)
        case ["experts"]:
            ops.route(x, True, x[0], routes := ops.empty_routes(experts=2, used=1))
            ops.combine(x, routes, x)
        case ["attention", bits, _]:
            pool = Pool(*[to_stored(torch.zeros(1, PAGE_TOKENS, size), int(bits))] * 2)
            ops.rope_and_store((heads, heads, heads), Rotary(None, size), heads, pool, False)
            ops.attention(heads, pool, Attention((), linear, 1, 1, size, 1.0, None), x[0], heads)
        case ["convolve"]:
            ops.convolve(x, x, heads, x)
        case ["delta", _]:
            unread = Parameter("", ())
            rule = DeltaRule((), linear, unread, unread, unread, Norm("", 0, 0), 1, 1, 1, size)
            ops.delta_rule((ops.empty(2 + size), x, x), rule, x[:, :1], heads[None], heads)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _use_once(name)
        (CACHE_FOLDER / name).touch()
