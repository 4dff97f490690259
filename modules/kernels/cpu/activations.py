"""Quantizes activations to 8 bits. Each block has a step of its own, so an outlier harms only its block."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from ..quantized import BLOCK, QUADS, QuantizedWeight
from .instructions import F32, I8, I32, call, constant, splat
from .jit import Array, intrinsic, kernel

# Enough independent sums to hide a dot product's latency, and few enough to stay in registers.
TILE_ROWS = 6
# One block of one row of x, which is about step * codes. For each subgroup that begins in it, `totals` has the sum of x
# (over the whole group, if there are no subscales), and `offsets` has the sum of the codes times minus a fixed zero.
ROUNDED_BLOCK = np.dtype(
    [("codes", np.int8, (BLOCK,)), ("step", np.float32), ("totals", np.float32, (2,)), ("offsets", np.int32, (2,))]
)
STEP_WORD, TOTALS_WORD, OFFSETS_WORD, ROUNDED_WORDS = QUADS, QUADS + 1, QUADS + 3, QUADS + 5

# The blocks in a total, the inputs in a subgroup, and the fixed zero.
Summing = tuple[int, int, int]


def summing_for(weight: QuantizedWeight) -> Summing:
    encoding = weight.encoding
    return 1 if encoding.subscale_bits else weight.blocks_per_group, encoding.subgroup, encoding.zero or 0


@kernel()
def round_row(all_rows: Array, row: int, order: Array, summing: Summing, activations: Array) -> None:
    """The rows of a tile take turns block by block in `activations`, so that the tile reads it front to back."""
    x, blocks, first = all_rows[row], len(activations) // len(all_rows), row - row % TILE_ROWS
    if len(order):
        stored = np.zeros(len(order), np.float32)
        for position, source in enumerate(order):
            if source < len(x):
                stored[position] = x[source]
        x = stored
    blocks_per_total, subgroup, zero = summing
    start, tile_rows = first * blocks + row - first, min(TILE_ROWS, len(all_rows) - first)
    for leader in range(0, blocks, blocks_per_total):
        total = np.float32(0)
        for block in range(leader, min(leader + blocks_per_total, blocks)):
            target = activations[start + block * tile_rows]
            step, low, high = _round_block(np.int64(x.ctypes.data) + block * BLOCK * x.itemsize, target)
            if subgroup == BLOCK:
                low += high
            total += step * np.float32(low)
            target.step, target.totals[1] = step, step * np.float32(high)
            target.offsets[0], target.offsets[1] = -zero * low, -zero * high
        activations[start + leader * tile_rows].totals[0] = total


@intrinsic
def _round_block(_: Any, address: Any, target: Any) -> Any:
    """Writes the codes, and returns the step and the sum of each half of the codes."""
    floats, integers, half = ir.VectorType(F32, BLOCK), ir.VectorType(I32, BLOCK), ir.VectorType(I32, BLOCK // 2)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        x = builder.load(builder.inttoptr(arguments[0], floats.as_pointer()), align=4)
        # Magnitudes are compared as integers, so that a NaN wins and reaches the logits.
        sizes = builder.and_(builder.bitcast(x, integers), constant(integers, 0x7FFFFFFF))
        largest = call(builder, f"llvm.vector.reduce.smax.v{BLOCK}i32", I32, sizes)
        largest = builder.fadd(builder.bitcast(largest, F32), F32(1e-30))
        x = builder.fmul(x, splat(builder, builder.fdiv(F32(127), largest), BLOCK))
        codes = builder.fptosi(call(builder, f"llvm.rint.v{BLOCK}f32", floats, x), integers)
        narrow = builder.trunc(codes, ir.VectorType(I8, BLOCK))
        builder.store(narrow, builder.bitcast(arguments[1], narrow.type.as_pointer()), align=1)

        results = [builder.fmul(largest, F32(1 / 127))]
        for lanes in (range(half.count), range(half.count, BLOCK)):
            part = builder.shuffle_vector(codes, codes, ir.Constant(half, list(lanes)))
            results.append(call(builder, f"llvm.vector.reduce.add.v{half.count}i32", I32, part))
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.Tuple((numba.float32, numba.int32, numba.int32))(numba.int64, target), emit
