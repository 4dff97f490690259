"""How the CPU kernels are compiled: once for this processor, and then kept on disk.

All that the kernels use of Numba beyond its public interface is here too.
"""

import hashlib
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

# torch comes first so that both libraries share one OpenMP runtime.
import torch  # isort: skip
import numba
import numba.extending
from llvmlite import ir
from numba.core import cgutils as cgutils  # passed on: Numba's helpers for writing IR
from numba.core.registry import cpu_target
from numpy.typing import NDArray

Array = NDArray[Any]

_FOLDER = Path(__file__).parents[1]
# Numba notices a change only in a kernel's own file, so the cache is named after all of them.
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_FOLDER.rglob("*.py"))))
CACHE_FOLDER = _FOLDER / "__pycache__" / _SOURCES.hexdigest()[:12]
numba.config.CACHE_DIR = str(CACHE_FOLDER)

# Numba names a record in a kernel's symbol by a counter, so two cached kernels for different head sizes could get one
# name, and the wrong one would run.
numba.types.Record.mangling_args = property(lambda record: ("Record", (record.name,)))

# Sums may be reordered, but infinities and NaN must survive, so that a broken model is noticed.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
intrinsic: Decorator = numba.extending.intrinsic


def kernel(*, parallel: bool = False, inline: bool = False) -> Decorator:
    jit: Decorator = numba.njit(
        parallel=parallel, forceinline=inline, fastmath=_FAST_MATH, error_model="numpy", nogil=True, cache=True
    )
    return jit


def c_function(signature: Any, function: Callable[..., Any]) -> Any:
    return numba.cfunc(signature, fastmath=_FAST_MATH, error_model="numpy", cache=True)(function)


@cache
def can_run_kernels() -> bool:
    """They need instructions for 16-bit floats, which some Pentiums and Atoms lack. Those compute in torch."""
    return platform.machine().lower() in ("aarch64", "arm64") or "+f16c" in processor_features().split(",")


def processor_features() -> str:
    """Those that the kernels are compiled for, as LLVM lists them."""
    return str(cpu_target.target_context.codegen().magic_tuple()[2])


def match_torch_threads() -> None:
    """One thread a physical core, as torch chooses. Call it on the thread that computes."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    torch.set_num_threads(threads)  # as it starts, Numba sets the runtime that they share to every logical core


@intrinsic
def contiguous(_: Any, row: Any) -> Any:
    """Tells Numba what it cannot know of a row of a view, so that loops over it use whole vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        context.nrt.incref(builder, row, arguments[0])
        return arguments[0]

    return row.copy(layout="C")(row), emit


@intrinsic
def half_to_float(_: Any, bits: Any) -> Any:
    """Numba has no 16-bit floats."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), emit
