"""The CPU's CUDA graph: a table of kernels and their operands, which threads replay without Python.

A task is divided into jobs, which must all be done before the next task begins. Threads wait for that, and not for each
other to arrive, so one that has lost its core holds up only the jobs that it has taken.
"""

import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from queue import SimpleQueue
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
import torch

from .atomics import add_and_fetch, call_job, pause, read, read_count, replace_if_equal, write
from .jit import Array, c_function, kernel

ONCE = np.ones(1, np.int32)
# A task's entry in the table.
FUNCTION, OPERANDS, COUNT, PER_STEP, JOBS_PER_STEP = range(5)
ENTRY_BYTES = 5 * 8
# The threads' shared state, in words. What they all write to has a cache line to itself.
UNTAKEN, UNFINISHED, TASK, JOBS, END, IS_RUNNING = 0, 16, 32, 33, 34, 48
# A few hundred microseconds. After that a thread sleeps, so that the one that it waits for can have its core.
SPINS, NAP_SECONDS = 8192, 1e-5


class Task(NamedTuple):
    """Calls `kernel(job, *operands)` for `jobs` jobs for each `per` of `counter[0]`, which is read at each replay."""

    kernel: Callable[..., None]
    # Numbers, tuples of them, and arrays. Those of one axis are contiguous.
    operands: tuple[Any, ...]
    counter: Array = ONCE
    per: int = 1
    jobs: int = 1


class Tape:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks  # the table has only the addresses of their arrays
        self._operands = [np.array([*_words_of(task.operands)], np.int64) for task in tasks]
        entries = [
            (_address_of(task.kernel, _kind_of(task.operands)), words.ctypes.data, task.counter.ctypes.data, *task[3:])
            for task, words in zip(tasks, self._operands, strict=True)
        ]
        self._table = np.array(entries, np.int64)

    def __call__(self) -> None:
        _team(torch.get_num_threads()).replay(self._table)

    def run_on_torch_threads(self) -> None:
        """For a few tasks among torch's own operations, whose threads are awake already."""
        _run_in_parallel_loops(self._table, torch.get_num_threads())


def _words_of(operand: Any) -> Iterator[int]:
    """As Numba lays it out. An array has no owner, so threads count no references to it."""
    if isinstance(operand, tuple):
        for member in operand:
            yield from _words_of(member)
    elif isinstance(operand, np.ndarray):
        yield from (0, 0, operand.size, operand.itemsize, operand.ctypes.data, *operand.shape, *operand.strides)
    else:
        yield struct.unpack("q", struct.pack("d", operand))[0] if isinstance(operand, float) else int(operand)


def _kind_of(operand: Any) -> Any:
    if isinstance(operand, tuple):
        return tuple(map(_kind_of, operand))
    if isinstance(operand, np.ndarray):
        return _ArrayKind(operand.dtype, operand.ndim)
    return numba.float64 if isinstance(operand, float) else numba.int64


class _ArrayKind(NamedTuple):
    dtype: np.dtype[Any]
    axes: int


def _type_of(kind: Any) -> Any:
    if isinstance(kind, _ArrayKind):
        return numba.types.Array(numba.from_dtype(kind.dtype), kind.axes, "C" if kind.axes == 1 else "A")
    return numba.types.Tuple(list(map(_type_of, kind))) if isinstance(kind, tuple) else kind


def _run_job(job: int, operands: Any) -> None:
    KERNEL(job, *operands[0])  # type: ignore[name-defined]  # noqa: F821 (each copy is given its own)


@cache
def _compiled(function: Any, kinds: Any) -> Any:
    copy = FunctionType(_run_job.__code__, {"KERNEL": function, "__name__": __name__})
    copy.__qualname__ = function.__name__  # which names its cache
    return c_function(numba.void(numba.int64, numba.types.CPointer(_type_of(kinds))), copy)


def _address_of(function: Any, kinds: Any) -> int:
    return int(_compiled(function, kinds).address)


class _Team:
    def __init__(self, threads: int) -> None:
        self._threads, self._state, self._one_at_a_time = threads, np.zeros(64, np.int64), threading.Lock()
        self._calls: SimpleQueue[None] = SimpleQueue()
        _work(self._state, threads, 0, 0)  # compiled by one thread
        for _ in range(threads - 1):
            threading.Thread(target=self._help, name="kernels", daemon=True).start()

    def replay(self, table: Array) -> None:
        with self._one_at_a_time:
            self._state[IS_RUNNING] = 1
            for _ in range(self._threads - 1):
                self._calls.put(None)
            self._work_until_done(table.ctypes.data, table.nbytes)

    def _help(self) -> None:
        while True:
            self._calls.get()
            self._work_until_done()

    def _work_until_done(self, table: int = 0, size: int = 0) -> None:
        while _work(self._state, self._threads, table, size):
            table = 0
            time.sleep(NAP_SECONDS)


_team = cache(_Team)


@kernel()
def _work(state: Array, threads: int, table: int, size: int) -> bool:
    """Begins the replay of any `table`, and takes jobs. Returns whether the replay is still running."""
    base = np.int64(state.ctypes.data)
    if table:
        state[END] = table + size
        _open(state, table)
    idle = 0
    while idle < SPINS and read(base + 8 * IS_RUNNING):
        # Shares shrink, so that threads read long runs of memory and still end together.
        untaken = read(base + 8 * UNTAKEN)
        share = max(1, untaken // (2 * threads))
        if not (untaken and replace_if_equal(base + 8 * UNTAKEN, untaken, untaken - share)):
            idle += 1
            pause()
            continue
        # The task cannot change while this thread has jobs of it.
        task, first, idle = state[TASK], state[JOBS] - untaken, 0
        _run(task, first, first + share)
        if add_and_fetch(base + 8 * UNFINISHED, -share) == 0:
            _open(state, task + ENTRY_BYTES)
    return bool(read(base + 8 * IS_RUNNING))


@kernel()
def _open(state: Array, first_task: int) -> None:
    """Offers the next task that is worth sharing, and runs those before it."""
    base = np.int64(state.ctypes.data)
    for task in range(first_task, state[END], ENTRY_BYTES):
        jobs = _jobs_of(task)
        if jobs > 1:
            state[TASK], state[JOBS], state[UNFINISHED] = task, jobs, jobs
            write(base + 8 * UNTAKEN, jobs)
            return
        _run(task, 0, jobs)
    write(base + 8 * IS_RUNNING, 0)


@kernel(inline=True)
def _jobs_of(task: int) -> int:
    count, per_step = read_count(read(task + 8 * COUNT)), read(task + 8 * PER_STEP)
    return int((count + per_step - 1) // per_step * read(task + 8 * JOBS_PER_STEP))


@kernel(inline=True)
def _run(task: int, first: int, end: int) -> None:
    for job in range(first, end):
        call_job(read(task + 8 * FUNCTION), job, read(task + 8 * OPERANDS))


@kernel(parallel=True)
def _run_in_parallel_loops(table: Array, threads: int) -> None:
    for index in range(len(table)):
        task = np.int64(table.ctypes.data) + index * ENTRY_BYTES
        jobs = _jobs_of(task)
        if jobs == 1:
            _run(task, 0, 1)
            continue
        for thread in numba.prange(threads):
            _run(task, np.int64(thread) * jobs // threads, np.int64(thread + 1) * jobs // threads)
