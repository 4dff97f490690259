"""Keeps the C library from holding on to the memory that loading passes through."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# glibc's names for mallopt's settings.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """Loading leaves lasting weights between short-lived buffers, which pins those in glibc's heap.

    So meanwhile each large buffer is a mapping of its own. Afterwards buffers are reused again,
    which spares every step of a reply the page faults.
    """
    _call("mallopt", M_MMAP_THRESHOLD, 128 << 10)
    try:
        yield
    finally:
        _call("malloc_trim", 0)
        _call("mallopt", M_MMAP_THRESHOLD, 32 << 20)
        _call("mallopt", M_TRIM_THRESHOLD, 64 << 20)


def stop_reusing_large_buffers() -> None:
    """For layers that dequantize a whole weight for each matmul: those buffers would riddle the heap with holes."""
    _call("mallopt", M_MMAP_THRESHOLD, 1 << 20)


def _call(function: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), function)(*arguments)
