"""Quantizes activations to 8 bits. Each block has a step of its own, so an outlier harms only its block."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from ..quantized import BLOCK, QUADS, QuantizedWeight
from .instructions import F32, I8, I32, best_for, call, constant, splat
from .jit import Array, contiguous, intrinsic, kernel, processor_features

# Enough independent sums to hide a dot product's latency, and few enough to stay in registers.
TILE_ROWS = 6
# One block of one row of x, which is about step * codes. For each subgroup that begins in it, `totals` has the sum of x
# (over the whole group, if there are no subscales), and `offsets` has the sum of the codes times minus a fixed zero.
ROUNDED_BLOCK = np.dtype(
    [("codes", np.int8, (BLOCK,)), ("step", np.float32), ("totals", np.float32, (2,)), ("offsets", np.int32, (2,))]
)
STEP_WORD, TOTALS_WORD, OFFSETS_WORD, ROUNDED_WORDS = QUADS, QUADS + 1, QUADS + 3, QUADS + 5

# The blocks in a total, the inputs in a subgroup, and the fixed zero. Then whether an offset is two of 16 bits, for the
# first two inputs of each quad and for the last two, as AVX2 sums them.
Summing = tuple[int, int, int, bool]
# For each row of a matmul its row of x and its expert; and where each expert's rows start. Dense is one expert.
Groups = tuple[Array, Array, Array]
FLOAT_BLOCK = np.dtype([("values", np.float32, (BLOCK,))])


def summing_for(weight: QuantizedWeight) -> Summing:
    encoding = weight.encoding
    in_pairs = best_for(processor_features()).starts_sums_at_offset(encoding, weight.bits)
    return 1 if encoding.subscale_bits else weight.blocks_per_group, encoding.subgroup, encoding.zero or 0, in_pairs


@kernel()
def round_rows(
    job: int, x: Array, groups: Groups, orders: Array, blocks: int, summing: Summing, activations: Array
) -> None:
    blocks_per_total, subgroup, zero, in_pairs = summing
    for row in _rows_of(job, groups):
        values, start, stride = _locate(row, x, groups, orders, blocks)
        for leader in range(0, blocks, blocks_per_total):
            total = np.float32(0)
            for block in range(leader, min(leader + blocks_per_total, blocks)):
                target = activations[start + block * stride]
                step, low, high, low_first, high_first = _round_block(values[block * BLOCK :], target)
                if subgroup == BLOCK:
                    low, low_first = low + high, low_first + high_first
                total += step * np.float32(low)
                target.step, target.totals[1] = step, step * np.float32(high)
                target.offsets[0], target.offsets[1] = -zero * low, -zero * high
                if in_pairs:
                    target.offsets[0] = -zero * low_first & 0xFFFF | -zero * (low - low_first) << 16
                    target.offsets[1] = -zero * high_first & 0xFFFF | -zero * (high - high_first) << 16
            activations[start + leader * stride].totals[0] = total


@kernel()
def copy_rows(job: int, x: Array, groups: Groups, orders: Array, blocks: int, activations: Array) -> None:
    """For weights that are floats, which need no rounding."""
    for row in _rows_of(job, groups):
        values, start, stride = _locate(row, x, groups, orders, blocks)
        for block in range(blocks):
            source, target = values[block * BLOCK :], activations[start + block * stride].values
            for i in range(BLOCK):
                target[i] = source[i]


@kernel(inline=True)
def _rows_of(job: int, groups: Groups) -> range:
    return range(job * TILE_ROWS, min((job + 1) * TILE_ROWS, groups[2][-1]))


@kernel()
def _locate(row: int, x: Array, groups: Groups, orders: Array, blocks: int) -> tuple[Array, int, int]:
    """The row's values in the weight's order, where its first block goes, and how far apart its blocks are.

    The rows of a tile take turns block by block, so that the tile reads them front to back.
    """
    sources, experts, starts = groups
    values, expert = contiguous(x[sources[row]]), experts[row]
    if orders.shape[1] or len(values) < blocks * BLOCK:
        stored = np.zeros(blocks * BLOCK, np.float32)
        for position in range(len(stored)):
            source = orders[expert, position] if orders.shape[1] else position
            if source < len(values):
                stored[position] = values[source]
        values = stored
    first = row - (row - starts[expert]) % TILE_ROWS
    return values, first * blocks + row - first, min(TILE_ROWS, starts[expert + 1] - first)


@intrinsic
def _round_block(_: Any, values: Any, target: Any) -> Any:
    """Writes the codes, and returns the step, the sum of each half of them, and that of each half's first pairs."""
    floats, integers = ir.VectorType(F32, BLOCK), ir.VectorType(I32, BLOCK)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        first = context.make_array(values)(context, builder, arguments[0]).data
        x = builder.load(builder.bitcast(first, floats.as_pointer()), align=4)
        # Magnitudes are compared as integers, so that a NaN wins and reaches the logits.
        sizes = builder.and_(builder.bitcast(x, integers), constant(integers, 0x7FFFFFFF))
        largest = call(builder, f"llvm.vector.reduce.smax.v{BLOCK}i32", I32, sizes)
        largest = builder.fadd(builder.bitcast(largest, F32), F32(1e-30))
        x = builder.fmul(x, splat(builder, builder.fdiv(F32(127), largest), BLOCK))
        codes = builder.fptosi(call(builder, f"llvm.rint.v{BLOCK}f32", floats, x), integers)
        narrow = builder.trunc(codes, ir.VectorType(I8, BLOCK))
        builder.store(narrow, builder.bitcast(arguments[1], narrow.type.as_pointer()), align=1)

        results = [builder.fmul(largest, F32(1 / 127))]
        halves = [list(range(start, start + BLOCK // 2)) for start in (0, BLOCK // 2)]
        for lanes in (*halves, *([lane for lane in half if lane % 4 < 2] for half in halves)):
            part = builder.shuffle_vector(codes, codes, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))
            results.append(call(builder, f"llvm.vector.reduce.add.v{len(lanes)}i32", I32, part))
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.Tuple((numba.float32, *[numba.int32] * 4))(values, target), emit
