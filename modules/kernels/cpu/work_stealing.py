"""Shares jobs among threads. Each has a range of its own, to read memory front to back, and then helps the others.

Cores are seldom equal: one may be a small one, or be drawing the page.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from .instructions import CACHE_LINE_BYTES, I64
from .jit import Array, intrinsic, kernel


@kernel()
def new_tally(threads: int) -> Array:
    """For each thread, how many of its jobs are taken. Each count has a cache line to itself."""
    return np.zeros((threads, CACHE_LINE_BYTES // 8), np.int64)


@kernel()
def next_job(tally: Array, thread: int, jobs: int) -> int:
    """-1 once all are taken."""
    threads = len(tally)
    for turn in range(threads):
        owner = (thread + turn) % threads
        job = owner * jobs // threads + _count_up(np.int64(tally.ctypes.data) + owner * CACHE_LINE_BYTES)
        if job < (owner + 1) * jobs // threads:
            return int(job)
    return -1


@intrinsic
def _count_up(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], I64.as_pointer()), I64(1), "monotonic")

    return numba.int64(numba.int64), emit
