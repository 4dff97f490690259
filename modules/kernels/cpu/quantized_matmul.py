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
from ..quantized import BLOCK, PANEL, Encoding, QuantizedWeight
from .instructions import best_for
from .jit import Array, CpuMatmul, can_run_kernels, intrinsic, kernel, processor_features
from .tile import ROUNDED_BLOCK, TILE_ROWS, Operands, write_tiles
from .work_stealing import new_tally, next_job

# How x is summed for ROUNDED_BLOCK: the blocks in a total, the inputs in a subgroup, and the fixed zero.
Summing = tuple[int, int, int]


def cpu_matmul(weight: QuantizedWeight) -> Callable[[torch.Tensor], torch.Tensor]:
    return QuantizedMatmul(weight) if can_run_kernels() else partial(reference.quantized_matmul, weight=weight)


class QuantizedMatmul(CpuMatmul):
    """Multiplies by one weight, or by several as if they were stacked. Their memory is shared."""

    def __init__(self, *weights: QuantizedWeight) -> None:
        self._weights = weights  # the kernel has only their addresses
        self._outputs = sum(weight.outputs for weight in weights)
        first, encoding = weights[0], weights[0].encoding
        self._operands = (
            np.concatenate([_panel_addresses(weight) for weight in weights]),
            first.order.numpy(),
            first.codes.shape[1],
            first.blocks_per_group,
            (1 if encoding.subscale_bits else first.blocks_per_group, encoding.subgroup, encoding.zero or 0),
            torch.get_num_threads(),
            _as_type(first.bits, encoding),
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
def _round_row(all_rows: Array, row: int, order: Array, summing: Summing, activations: Array) -> None:
    """The rows of a tile take turns block by block in `activations`, so that the tile reads it front to back."""
    blocks_per_total, subgroup, zero = summing
    x, blocks, first = all_rows[row], len(activations) // len(all_rows), row - row % TILE_ROWS
    if len(order):
        stored = np.zeros(len(order), np.float32)
        for position, source in enumerate(order):
            if source < len(x):
                stored[position] = x[source]
        x = stored
    as_integers, tile_rows = x.view(np.int32), min(TILE_ROWS, len(all_rows) - first)
    for block in range(blocks):
        target = activations[first * blocks + block * tile_rows + row - first]
        if block % blocks_per_total == 0:
            totals = target.totals
            totals[0] = 0
        # Magnitudes are compared as integers: that vectorises, and a NaN wins and reaches the logits.
        largest = np.float32(1e-30).view(np.int32)
        for i in range(BLOCK):
            largest = max(largest, np.int32(as_integers[block * BLOCK + i] & 0x7FFFFFFF))
        step = np.int32(largest).view(np.float32) / np.float32(127)
        inverse, total, second_half, codes = np.float32(1) / step, np.int32(0), np.int32(0), target.codes
        for i in range(BLOCK):
            code = np.int32(np.rint(x[block * BLOCK + i] * inverse))
            codes[i] = code
            total = np.int32(total + code)
            second_half = np.int32(second_half + (code if i >= subgroup else 0))
        target.step = step
        totals[0] += step * np.float32(total - second_half)
        totals[1] = step * np.float32(second_half)
        target.offsets[0], target.offsets[1] = -zero * (total - second_half), -zero * second_half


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
        _round_row(x, 0, order, summing, activations)
    else:
        for row in numba.prange(len(x)):
            _round_row(x, np.int64(row), order, summing, activations)

    out, tally = np.empty((len(x), len(panels) * PANEL), np.float32), new_tally(threads)
    for thread in numba.prange(len(tally)):
        _multiply_panels(tally, np.int64(thread), panels, activations, out, blocks_per_group, form)
    return out
