"""Writes the innermost loop of the matmul for weights that are floats, as LLVM IR.

Most processors cannot multiply 16-bit floats, and float32 weights would double both the memory and the time of a token.
So the weights stay as they are and are widened on the way in.
"""

from itertools import product

from llvmlite import ir

from ..quantized import BLOCK, PANEL
from .instructions import F16, F32, I16, I32, I64, InstructionSet, call, constant, fold_lanes, prefetch
from .jit import cgutils
from .tile import Operands, store_result

ELEMENTS = {"float16": F16, "bfloat16": I16, "float32": F32}
ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4}


def write_float_tile(builder: ir.IRBuilder, isa: InstructionSet, dtype: str, rows: int, operands: Operands) -> None:
    """`rows` rows of x times one panel, a few outputs at a time. `codes` is its address and `scales` its row count."""
    outputs, floats = 4 if isa.accumulators >= min(16, 4 * rows) else 2, ir.VectorType(F32, isa.lanes)
    row_bytes = builder.mul(operands.blocks, I64(BLOCK * ELEMENT_BYTES[dtype]))
    cells = list(product(range(rows), range(outputs)))
    sums = {cell: cgutils.alloca_once(builder, floats) for cell in cells}

    def at(base: ir.Value, index: ir.Value, stride: ir.Value, offset: int = 0) -> ir.Value:
        return builder.add(base, builder.add(builder.mul(index, stride), I64(offset)))

    def load(address: ir.Value, element: ir.Type) -> ir.Value:
        values = builder.load(builder.inttoptr(address, ir.VectorType(element, isa.lanes).as_pointer()), align=1)
        if element != I16:
            return builder.fpext(values, floats)
        words = ir.VectorType(I32, isa.lanes)
        return builder.bitcast(builder.shl(builder.zext(values, words), constant(words, 16)), floats)

    # The outputs of a pass lie far apart, so that each is one of a few long streams from memory.
    apart = PANEL // outputs
    with cgutils.for_range_slice(builder, I64(0), I64(apart), I64(1)) as (first, _):
        last = builder.sub(operands.scales, I64(1))
        indices = (
            call(builder, "llvm.smin.i64", I64, builder.add(first, I64(i * apart)), last) for i in range(outputs)
        )
        weight_rows = [at(operands.codes, index, row_bytes) for index in indices]
        for cell in cells:
            builder.store(constant(floats, 0), sums[cell])
        with cgutils.for_range(builder, operands.blocks) as loop:
            size = BLOCK * ELEMENT_BYTES[dtype]
            blocks = [at(row, loop.index, I64(size)) for row in weight_rows]
            for block in blocks:
                prefetch(builder, builder.inttoptr(builder.add(block, I64(isa.prefetch_bytes)), I32.as_pointer()), size)
            for lane in range(0, BLOCK, isa.lanes):
                weights = [load(builder.add(block, I64(lane * size // BLOCK)), ELEMENTS[dtype]) for block in blocks]
                for row in range(rows):
                    x = load(at(operands.x, loop.index, I64(4 * rows * BLOCK), 4 * (row * BLOCK + lane)), F32)
                    for output, weight in enumerate(weights):
                        total = builder.load(sums[row, output])
                        total = call(builder, f"llvm.fmuladd.v{isa.lanes}f32", floats, x, weight, total)
                        builder.store(total, sums[row, output])
        for row, output in cells:
            total = fold_lanes(builder, builder.load(sums[row, output]), builder.fadd)
            store_result(builder, operands, row, builder.add(first, I64(output * apart)), total)
