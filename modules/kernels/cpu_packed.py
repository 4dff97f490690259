"""The packed product on the CPU. Activations are rounded to 8 bits, a block at a time."""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir

from .instructions import best_for
from .jit import Array, bits_of, intrinsic, kernel
from .packed import BLOCK, PANEL, PackedWeight
from .tile import Operands, TileWriter

TILE_ROWS = 4


class PackedProduct:
    """Multiplies float32 rows by one weight, whose memory it shares."""

    def __init__(self, weight: PackedWeight) -> None:
        self._outputs = weight.outputs
        self._operands = (
            weight.codes.flatten(3).numpy(),
            bits_of(weight.scales),
            bits_of(weight.zeros),
            weight.order.numpy(),
            weight.blocks_per_group,
            # A tuple's length is part of its type, so Numba compiles one kernel for each width.
            (0,) * weight.bits,
        )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        out = _matmul(x.contiguous().numpy(), *self._operands)
        return torch.from_numpy(out[:, : self._outputs])


def _tile_of(rows: int) -> Any:
    @intrinsic
    def tile(_: Any, weight: Any, x: Any, out: Any, blocks_per_group: Any, width: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
            values = [builder.extract_value(group, index) for group in arguments[:2] for index in range(3)]
            arrays = [
                context.make_array(kind)(context, builder, value)
                for kind, value in zip([*weight, *x, out], [*values, arguments[2]], strict=True)
            ]
            blocks = builder.extract_value(arrays[0].shape, 0)
            out_stride = builder.sdiv(builder.extract_value(arrays[-1].strides, 0), arrays[-1].itemsize)
            operands = Operands._make([*(array.data for array in arrays), blocks, arguments[3], out_stride])
            _, _, features = context.codegen().magic_tuple()
            TileWriter(builder, best_for(features), len(width), rows, operands).write()

        return numba.void(weight, x, out, blocks_per_group, width), emit

    return tile


_one_row, _several_rows = _tile_of(1), _tile_of(TILE_ROWS)


@kernel()
def _round_row(x: Array, order: Array, codes: Array, steps: Array, sums: Array) -> None:
    if len(order):
        stored = np.zeros(len(order), np.float32)
        for position, source in enumerate(order):
            if source < len(x):
                stored[position] = x[source]
        x = stored
    for block in range(len(steps)):
        values = x[block * BLOCK : (block + 1) * BLOCK]
        # Magnitudes are compared as integers: that vectorises, and a NaN wins and reaches the logits.
        as_integers, largest = values.view(np.int32), np.float32(1e-30).view(np.int32)
        for i in range(BLOCK):
            largest = max(largest, np.int32(as_integers[i] & 0x7FFFFFFF))
        step = np.int32(largest).view(np.float32) / np.float32(127)
        inverse, total = np.float32(1) / step, np.int32(0)
        for i in range(BLOCK):
            code = np.int32(np.rint(values[i] * inverse))
            codes[block, i] = code
            total = np.int32(total + code)
        steps[block], sums[block] = step, step * np.float32(total)


@kernel()
def _multiply_panel(
    weight: tuple[Array, ...], x: tuple[Array, ...], out: Array, blocks_per_group: int, width: tuple[int, ...]
) -> None:
    codes, steps, sums = x
    whole = len(out) - len(out) % TILE_ROWS
    for row in range(0, whole, TILE_ROWS):
        _several_rows(weight, (codes[row:], steps[row:], sums[row:]), out[row:], blocks_per_group, width)
    for row in range(whole, len(out)):
        _one_row(weight, (codes[row:], steps[row:], sums[row:]), out[row:], blocks_per_group, width)


@kernel(parallel=True)
def _matmul(
    x: Array, codes: Array, scales: Array, zeros: Array, order: Array, blocks_per_group: int, width: tuple[int, ...]
) -> Array:
    rows, panels, blocks = len(x), codes.shape[0], codes.shape[1]
    x_codes = np.empty((rows, blocks, BLOCK), np.int8)
    x_steps, x_sums = np.empty((rows, blocks), np.float32), np.empty((rows, blocks), np.float32)
    if rows == 1:  # not worth waking the other threads
        _round_row(x[0], order, x_codes[0], x_steps[0], x_sums[0])
    else:
        for row in numba.prange(rows):
            _round_row(x[row], order, x_codes[row], x_steps[row], x_sums[row])

    out = np.empty((rows, panels * PANEL), np.float32)
    for panel in numba.prange(panels):
        weight = (codes[panel], scales[panel], zeros[panel])
        _multiply_panel(weight, (x_codes, x_steps, x_sums), out[:, panel * PANEL :], blocks_per_group, width)
    return out
