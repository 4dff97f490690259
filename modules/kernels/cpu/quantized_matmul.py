"""The quantized matmul on the CPU. Activations are quantized to 8 bits, a block at a time.

A row's result does not depend on how many others are multiplied with it, to the last bit.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, Self

import numba
import numpy as np
import torch
from llvmlite import ir

from .. import reference
from ..quantized import PANEL, Encoding, QuantizedWeight
from .activations import ROUNDED_BLOCK, TILE_ROWS, Summing, round_row, summing_for
from .instructions import best_for
from .jit import Array, CpuMatmul, can_run_kernels, intrinsic, kernel, processor_features
from .tile import Operands, write_tiles
from .work_stealing import new_tally, next_job


def cpu_matmul(weight: QuantizedWeight) -> Callable[[torch.Tensor], torch.Tensor]:
    return QuantizedMatmul(weight) if can_run_kernels() else partial(reference.quantized_matmul, weight=weight)


class QuantizedMatmul(CpuMatmul):
    """Multiplies by one weight, or by several as if they were stacked. Their memory is shared."""

    def __init__(self, *weights: QuantizedWeight) -> None:
        self._weights = weights  # the kernel has only their addresses
        self._outputs = sum(weight.outputs for weight in weights)
        first = weights[0]
        self._operands = (
            np.concatenate([_panel_addresses(weight) for weight in weights]),
            first.order.numpy(),
            first.codes.shape[1],
            first.blocks_per_group,
            summing_for(first),
            torch.get_num_threads(),
            _as_type(first.bits, first.encoding),
        )

    @classmethod
    def joining(cls, matmuls: Sequence[object]) -> Self | None:
        """One matmul with the outputs of all of them, if their weights allow that."""
        weights = [matmul._weights[0] for matmul in matmuls if isinstance(matmul, cls)]
        fits = all(
            _are_read_alike(weight, later) and weight.outputs % PANEL == 0 for weight, later in pairwise(weights)
        )
        return cls(*weights) if fits and len(weights) == len(matmuls) else None

    def multiply(self, x: Array) -> Array:
        out: Array = _matmul(x, *self._operands)
        return out if out.shape[1] == self._outputs else out[:, : self._outputs].copy()


def _are_read_alike(weight: QuantizedWeight, other: QuantizedWeight) -> bool:
    same_layout = (weight.codes.shape[1:], weight.blocks_per_group) == (other.codes.shape[1:], other.blocks_per_group)
    return same_layout and weight.encoding == other.encoding and torch.equal(weight.order, other.order)


def _panel_addresses(weight: QuantizedWeight) -> Array:
    """[panels, 4]: where each panel's codes, scales, zeros and subscales begin."""
    parts, panels = (weight.codes, weight.scales, weight.zeros, weight.subscales), len(weight.codes)
    assert all(part.is_cpu and part.is_contiguous() for part in parts)
    return np.stack([part.data_ptr() + np.arange(panels) * (part.nbytes // panels) for part in parts], axis=1)


@cache
def _as_type(bits: int, encoding: Encoding) -> Array:
    """An empty array whose type spells these out, so that Numba compiles one kernel for each."""
    return np.empty(0, [(json.dumps([bits, *encoding]), np.uint8)])


@intrinsic
def _multiply_tile(_: Any, rows: Any, operands: Any, form: Any) -> Any:
    bits, *encoding = json.loads(*form.dtype.fields)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        values = Operands._make(builder.extract_value(arguments[1], index) for index in range(len(operands)))
        write_tiles(builder, best_for(processor_features()), bits, Encoding(*encoding), arguments[0], values)

    return numba.void(numba.int64, numba.types.UniTuple(numba.int64, len(Operands._fields)), form), emit


@kernel()
def _multiply_panels(
    tally: Array,
    thread: int,
    panels: Array,
    activations: Array,
    out: Array,
    blocks_per_group: int,
    form: Array,
) -> None:
    blocks = len(activations) // len(out)
    panel = next_job(tally, thread, len(panels))
    while panel >= 0:
        codes, scales, zeros, subscales = panels[panel, 0], panels[panel, 1], panels[panel, 2], panels[panel, 3]
        for row in range(0, len(out), TILE_ROWS):
            x = np.int64(activations.ctypes.data) + row * blocks * activations.itemsize
            target = np.int64(out.ctypes.data) + (row * out.shape[1] + panel * PANEL) * out.itemsize
            operands = (codes, scales, zeros, subscales, x, target, blocks, blocks_per_group, out.shape[1])
            _multiply_tile(min(TILE_ROWS, len(out) - row), operands, form)
        panel = next_job(tally, thread, len(panels))


@kernel(parallel=True)
def _matmul(
    x: Array,
    panels: Array,
    order: Array,
    blocks: int,
    blocks_per_group: int,
    summing: Summing,
    threads: int,
    form: Array,
) -> Array:
    activations = np.empty(len(x) * blocks, ROUNDED_BLOCK)
    if len(x) == 1:  # not worth waking the other threads
        round_row(x, 0, order, summing, activations)
    else:
        for row in numba.prange(len(x)):
            round_row(x, np.int64(row), order, summing, activations)

    out, tally = np.empty((len(x), len(panels) * PANEL), np.float32), new_tally(threads)
    for thread in numba.prange(len(tally)):
        _multiply_panels(tally, np.int64(thread), panels, activations, out, blocks_per_group, form)
    return out
