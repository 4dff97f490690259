"""The matmul on the CPU. For quantized weights, activations are quantized to 8 bits, a block at a time.

A row's result does not depend on how many others are multiplied with it, to the last bit.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from ..projection import Projection, Run, Weight
from ..quantized import PANEL, Encoding, QuantizedWeight
from .activations import FLOAT_BLOCK, ROUNDED_BLOCK, TILE_ROWS, Groups, copy_rows, round_rows, summing_for
from .float_tile import write_float_tile
from .instructions import I64, best_for
from .jit import Array, intrinsic, kernel, processor_features
from .tape import Task
from .tile import Operands, TileWriter

# A thread passes so many bytes of activations by all of its panels, so that they stay in its core's own cache.
CACHED_BYTES = 1 << 19
NO_BIAS = np.zeros((1, 0), np.float32)
ZEROS_ROW = np.zeros(PANEL, np.float32)


def matmul_tasks(
    x: Array, projection: Projection, out: Array, groups: Groups, busy: Array, accumulates: bool, room: Array
) -> Iterator[Task]:
    """`busy` has the number of experts with any rows, and then those. `room` has `activation_bytes` for each row."""
    starts = groups[2]
    for run in projection.runs:
        block = _block_of(run)
        activations = room[: len(out) * run.blocks * block.itemsize].view(block)
        inputs = (x, groups, run.orders.numpy(), run.blocks)
        if isinstance(run.like, QuantizedWeight):
            yield Task(round_rows, (*inputs, summing_for(run.like), activations), starts[-1:], TILE_ROWS)
        else:
            yield Task(copy_rows, (*inputs, activations), starts[-1:], TILE_ROWS)

        bias = NO_BIAS if projection.bias is None else projection.bias.numpy()[:, run.column :]
        rows = TILE_ROWS * max(1, CACHED_BYTES // (TILE_ROWS * run.blocks * block.itemsize))
        sizes = (run.blocks, _blocks_per_group(run), rows, accumulates)
        operands = (run.panels.numpy(), activations, starts, busy, bias, ZEROS_ROW, out[:, run.column :], sizes)
        count, per = (starts[-1:], rows) if projection.experts == 1 else (busy, 1)
        yield Task(_multiply, (*operands, _form_of(run.like)), count, per, run.panels.shape[1])


def activation_bytes(projection: Projection) -> int:
    return max(run.blocks * _block_of(run).itemsize for run in projection.runs)


def _block_of(run: Run) -> np.dtype[Any]:
    return ROUNDED_BLOCK if isinstance(run.like, QuantizedWeight) else FLOAT_BLOCK


def _blocks_per_group(run: Run) -> int:
    return run.like.blocks_per_group if isinstance(run.like, QuantizedWeight) else 0


def _form_of(weight: Weight) -> Array:
    if isinstance(weight, QuantizedWeight):
        return _as_type(json.dumps([weight.bits, *weight.encoding]))
    return _as_type(json.dumps([str(weight.dtype).removeprefix("torch.")]))


@cache
def _as_type(form: str) -> Array:
    """An empty array whose type spells this out, so that Numba compiles one kernel for each."""
    return np.empty(0, [(form, np.uint8)])


@intrinsic
def _multiply_tile(_: Any, rows: Any, operands: Any, form: Any) -> Any:
    kind, *encoding = json.loads(*form.dtype.fields)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        values = Operands._make(builder.extract_value(arguments[1], index) for index in range(len(operands)))
        isa = best_for(processor_features())
        for count in range(1, TILE_ROWS + 1):  # a loop of its own for each
            with builder.if_then(builder.icmp_signed("==", arguments[0], I64(count))):
                if encoding:
                    TileWriter(builder, isa, kind, Encoding(*encoding), count, values).write()
                else:
                    write_float_tile(builder, isa, kind, count, values)

    return numba.void(numba.int64, numba.types.UniTuple(numba.int64, len(Operands._fields)), form), emit


@kernel()
def _multiply(
    job: int,
    panels: Array,
    activations: Array,
    starts: Array,
    busy: Array,
    bias: Array,
    zeros: Array,
    out: Array,
    sizes: tuple[int, int, int, int],
    form: Array,
) -> None:
    """One panel, by one expert's rows or by some of a dense layer's."""
    blocks, blocks_per_group, rows, accumulates = sizes
    step, panel = divmod(job, panels.shape[1])
    if len(panels) == 1:
        expert, first, end = 0, step * rows, min((step + 1) * rows, starts[1])
    else:
        expert = busy[1 + step]
        first, end = starts[expert], starts[expert + 1]
    entry, stride = panels[expert, panel], out.strides[0] // out.itemsize
    addend = np.int64(zeros.ctypes.data)
    if bias.shape[1]:
        addend = np.int64(bias.ctypes.data) + expert * bias.strides[0] + panel * PANEL * bias.itemsize
    for row in range(first, end, TILE_ROWS):
        x = np.int64(activations.ctypes.data) + row * blocks * activations.itemsize
        target = np.int64(out.ctypes.data) + (row * stride + panel * PANEL) * out.itemsize
        addresses = (entry[0], entry[1], entry[2], entry[3], x, target, target if accumulates else addend)
        operands = addresses + (blocks, blocks_per_group, stride, stride * accumulates)  # noqa: RUF005 (for Numba)
        _multiply_tile(min(TILE_ROWS, end - row), operands, form)
