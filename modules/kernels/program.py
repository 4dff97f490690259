"""A step of a model, recorded once and replayed for each batch, and the memory in which it computes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch

Replay = Callable[[], object]
# Makes one replay of operations that follow each other on a device: a CUDA graph, say.
Compiler = Callable[[Sequence[Any]], Replay]


def in_turn(calls: Sequence[Replay]) -> Replay:
    def replay() -> None:
        for call in calls:
            call()

    return replay


class Program:
    def __init__(self) -> None:
        self._operations: list[tuple[Compiler, Any]] = []

    def add(self, operation: object, compiler: Compiler = in_turn) -> None:
        self._operations.append((compiler, operation))

    def run(self) -> None:
        """Once, with nothing compiled. Each operation must be a function."""
        in_turn([operation for _, operation in self._operations])()

    def compile(self) -> Replay:
        runs = groupby(self._operations, itemgetter(0))
        return in_turn([compiler([operation for _, operation in run]) for compiler, run in runs])


class Scratch:
    """Hands the same few buffers to every layer. Record the largest batch first, and smaller ones add nothing."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._free: list[torch.Tensor] = []
        self._taken: list[torch.Tensor] = []

    @property
    def nbytes(self) -> int:
        return sum(map(len, (*self._free, *self._taken)))

    def take(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        fitting = [(len(buffer), index) for index, buffer in enumerate(self._free) if len(buffer) >= size]
        buffer = (
            self._free.pop(min(fitting)[1]) if fitting else torch.empty(size, dtype=torch.uint8, device=self._device)
        )
        self._taken.append(buffer)
        return buffer[:size].view(dtype).view(*shape)

    @contextmanager
    def frame(self) -> Iterator[None]:
        """What is taken within it is free again after it."""
        depth = len(self._taken)
        yield
        self.release(depth)

    def release(self, depth: int = 0) -> None:
        self._free += self._taken[depth:]
        del self._taken[depth:]
