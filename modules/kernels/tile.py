"""Writes the innermost loop of the packed product as LLVM IR, so that its sums stay in registers."""

from itertools import product
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from .instructions import I8, I32, InstructionSet, call, constant
from .packed import PANEL, QUADS, fields

I64, F16, F32 = ir.IntType(64), ir.HalfType(), ir.FloatType()
# The dot products take codes of at most this many bits; wider ones are multiplied in two digits.
DIGIT_BITS = 4
PREFETCH_WORDS = 512
WORDS_PER_CACHE_LINE = 16

Cell = tuple[int, int]  # (row of x, first output of a vector)


class Operands(NamedTuple):
    """Pointers to one panel of weights and to the first row of x and of the result, then sizes."""

    codes: ir.Value
    scales: ir.Value
    zeros: ir.Value
    x_codes: ir.Value  # int8 [rows, blocks, BLOCK]
    x_steps: ir.Value  # float32 [rows, blocks]: x is about step * code
    x_sums: ir.Value  # float32 [rows, blocks]
    out: ir.Value
    blocks: ir.Value
    blocks_per_group: ir.Value
    out_stride: ir.Value


class TileWriter:
    """Emits `rows` rows of x times one panel."""

    def __init__(self, builder: ir.IRBuilder, isa: InstructionSet, bits: int, rows: int, operands: Operands) -> None:
        self.builder, self.isa, self.bits, self.rows, self.operands = builder, isa, bits, rows, operands
        self.words = ir.VectorType(I32, isa.lanes)
        self.floats = ir.VectorType(F32, isa.lanes)
        self.bytes = ir.VectorType(I8, 4 * isa.lanes)

    def write(self) -> None:
        columns = range(0, PANEL, self.isa.lanes)
        vectors_per_pass = self.isa.accumulators // self.rows
        for first in range(0, len(columns), vectors_per_pass):
            self._write_pass(columns[first : first + vectors_per_pass])

    def _write_pass(self, columns: range) -> None:
        builder, operands = self.builder, self.operands
        cells = list(product(range(self.rows), columns))
        totals = {cell: cgutils.alloca_once_value(builder, constant(self.floats, 0)) for cell in cells}

        with cgutils.for_range_slice(builder, I64(0), operands.blocks, operands.blocks_per_group) as (first, group):
            end = call(builder, "llvm.smin.i64", I64, builder.add(first, operands.blocks_per_group), operands.blocks)
            with cgutils.for_range(builder, end, start=first) as loop:
                self._add_block(loop.index, group, columns, totals)

        for row, column in cells:
            target = self._address(operands.out, F32, self._index(I64(row), operands.out_stride, column), self.floats)
            builder.store(builder.load(totals[row, column]), target, align=4)

    def _add_block(self, block: ir.Value, group: ir.Value, columns: range, totals: dict[Cell, ir.Value]) -> None:
        builder, operands = self.builder, self.operands
        x_blocks = [builder.add(builder.mul(I64(row), operands.blocks), block) for row in range(self.rows)]
        self._prefetch(block, columns)
        dots = self._dot_digit(0, block, x_blocks, columns)
        if self.bits > DIGIT_BITS:
            for cell, high in self._dot_digit(1, block, x_blocks, columns).items():
                dots[cell] = builder.add(dots[cell], builder.shl(high, constant(self.words, DIGIT_BITS)))

        for column in columns:
            index = self._index(group, I64(PANEL), column)
            scale, zero = (self._load_halves(source, index) for source in (operands.scales, operands.zeros))
            for row, x_block in enumerate(x_blocks):
                step, x_sum = (self._splat(source, F32, x_block) for source in (operands.x_steps, operands.x_sums))
                value = builder.fmul(builder.sitofp(dots[row, column], self.floats), step)
                value = self._multiply_add(builder.fneg(zero), x_sum, value)
                builder.store(self._multiply_add(scale, value, builder.load(totals[row, column])), totals[row, column])

    def _dot_digit(self, digit: int, block: ir.Value, x_blocks: list[ir.Value], columns: range) -> dict[Cell, ir.Value]:
        builder, isa = self.builder, self.isa
        nothing = constant(ir.VectorType(isa.sum_type, isa.lanes * 32 // isa.sum_type.width), 0)
        sums = dict.fromkeys(product(range(self.rows), columns), nothing)
        for quad in range(QUADS):
            codes = {column: self._load_digit(digit, block, quad, column) for column in columns}
            for row, x_block in enumerate(x_blocks):
                x = self._splat(self.operands.x_codes, I32, self._index(x_block, I64(QUADS), quad))
                for column in columns:
                    sums[row, column] = isa.dot(
                        builder, sums[row, column], codes[column], builder.bitcast(x, self.bytes)
                    )
        return {cell: isa.finish(builder, value) for cell, value in sums.items()}

    def _load_digit(self, digit: int, block: ir.Value, quad: int, column: int) -> ir.Value:
        builder = self.builder
        codes = constant(self.words, 0)
        for field in fields(self.bits, quad):
            field_digit, place = divmod(field.lowest_bit, DIGIT_BITS)
            if field_digit == digit:
                index = self._index(block, I64(self.bits * PANEL), field.word * PANEL + column)
                words = builder.load(self._address(self.operands.codes, I32, index, self.words), align=4)
                words = builder.lshr(words, constant(self.words, field.shift))
                words = builder.and_(words, constant(self.words, field.mask * 0x01010101))
                codes = builder.or_(codes, builder.shl(words, constant(self.words, place)))
        return builder.bitcast(codes, self.bytes)

    def _prefetch(self, block: ir.Value, columns: range) -> None:
        for word, column in product(range(self.bits), range(columns.start, columns.stop, WORDS_PER_CACHE_LINE)):
            index = self._index(block, I64(self.bits * PANEL), word * PANEL + column + PREFETCH_WORDS)
            ahead = self._address(self.operands.codes, I32, index, I8)
            call(self.builder, "llvm.prefetch.p0", ir.VoidType(), ahead, I32(0), I32(3), I32(1))

    def _index(self, outer: ir.Value, stride: ir.Value, inner: int) -> ir.Value:
        return self.builder.add(self.builder.mul(outer, stride), I64(inner))

    def _address(self, base: ir.Value, element: ir.Type, index: ir.Value, read_as: ir.Type) -> ir.Value:
        address = self.builder.gep(self.builder.bitcast(base, element.as_pointer()), [index])
        return self.builder.bitcast(address, read_as.as_pointer())

    def _load_halves(self, base: ir.Value, index: ir.Value) -> ir.Value:
        halves = self.builder.load(self._address(base, F16, index, ir.VectorType(F16, self.isa.lanes)), align=2)
        return self.builder.fpext(halves, self.floats)

    def _splat(self, base: ir.Value, element: ir.Type, index: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(element, self.isa.lanes), None)
        value = self.builder.load(self._address(base, element, index, element))
        return self.builder.shuffle_vector(
            self.builder.insert_element(empty, value, I32(0)), empty, constant(self.words, 0)
        )

    def _multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return call(self.builder, f"llvm.fmuladd.v{self.isa.lanes}f32", self.floats, a, b, c)
