"""Writes the innermost loop of the quantized matmul as LLVM IR, so that its sums stay in registers."""

from itertools import product
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ..quantized import BLOCK, PANEL, QUADS, fields
from .instructions import F16, F32, I8, I32, I64, InstructionSet, call, constant, prefetch, splat
from .jit import cgutils

TILE_ROWS = 4
# One block of one row of x, which is about step * codes. `total` is the sum of the whole group that it begins.
ROUNDED_BLOCK = np.dtype([("codes", np.int8, (BLOCK,)), ("step", np.float32), ("total", np.float32)])
STEP_WORD, TOTAL_WORD, ROUNDED_WORDS = QUADS, QUADS + 1, QUADS + 2
# The dot products take codes of at most this many bits; wider ones are multiplied in two digits.
DIGIT_BITS = 4
PREFETCH_WORDS = 512

Cell = tuple[int, int]  # (row of x, first output of a vector)


class Operands(NamedTuple):
    """The addresses of one panel of weights, of the tile's part of x and of its result; then sizes."""

    codes: ir.Value
    scales: ir.Value
    zeros: ir.Value
    x: ir.Value  # ROUNDED_BLOCK [blocks, rows]
    out: ir.Value
    blocks: ir.Value
    blocks_per_group: ir.Value
    out_stride: ir.Value


def write_tiles(builder: ir.IRBuilder, isa: InstructionSet, bits: int, rows: ir.Value, operands: Operands) -> None:
    """A loop of its own for each number of rows up to TILE_ROWS."""
    for count in range(1, TILE_ROWS + 1):
        with builder.if_then(builder.icmp_signed("==", rows, I64(count))):
            TileWriter(builder, isa, bits, count, operands).write()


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
        totals, sums = (
            {cell: cgutils.alloca_once_value(builder, constant(self.floats, 0)) for cell in cells} for _ in range(2)
        )

        with cgutils.for_range_slice(builder, I64(0), operands.blocks, operands.blocks_per_group) as (first, group):
            zeros = {column: self._load_halves(operands.zeros, group, column) for column in columns}
            for row, column in cells:
                x_sum = self._load_x(F32, first, row, TOTAL_WORD)
                builder.store(builder.fmul(builder.fneg(zeros[column]), x_sum), sums[row, column])
            end = call(builder, "llvm.smin.i64", I64, builder.add(first, operands.blocks_per_group), operands.blocks)
            with cgutils.for_range(builder, end, start=first) as loop:
                self._add_block(loop.index, columns, sums)
            scales = {column: self._load_halves(operands.scales, group, column) for column in columns}
            for row, column in cells:
                self._add_product(totals[row, column], scales[column], builder.load(sums[row, column]))

        for row, column in cells:
            target = self._address(operands.out, F32, self._index(I64(row), operands.out_stride, column), self.floats)
            builder.store(builder.load(totals[row, column]), target, align=4)

    def _add_block(self, block: ir.Value, columns: range, sums: dict[Cell, ir.Value]) -> None:
        builder = self.builder
        self._prefetch(block, columns)
        dots = self._dot_digit(0, block, columns)
        if self.bits > DIGIT_BITS:
            for cell, high in self._dot_digit(1, block, columns).items():
                dots[cell] = builder.add(dots[cell], builder.shl(high, constant(self.words, DIGIT_BITS)))
        for (row, column), dot in dots.items():
            step = self._load_x(F32, block, row, STEP_WORD)
            self._add_product(sums[row, column], builder.sitofp(dot, self.floats), step)

    def _dot_digit(self, digit: int, block: ir.Value, columns: range) -> dict[Cell, ir.Value]:
        builder, isa = self.builder, self.isa
        nothing = constant(ir.VectorType(isa.sum_type, isa.lanes * 32 // isa.sum_type.width), 0)
        sums = dict.fromkeys(product(range(self.rows), columns), nothing)
        for quad in range(QUADS):
            codes = {column: self._load_digit(digit, block, quad, column) for column in columns}
            for row in range(self.rows):
                x = self._load_x(I32, block, row, quad)
                for column in columns:
                    sums[row, column] = isa.dot(
                        builder, sums[row, column], codes[column], builder.bitcast(x, self.bytes)
                    )
        return {cell: isa.finish(builder, value) for cell, value in sums.items()}

    def _load_digit(self, digit: int, block: ir.Value, quad: int, column: int) -> ir.Value:
        builder = self.builder
        codes = constant(self.words, 0)
        for field in fields(self.bits, quad):
            field_digit, shift = divmod(field.lowest_bit, DIGIT_BITS)
            if field_digit == digit:
                index = self._index(block, I64(self.bits * PANEL), field.word * PANEL + column)
                words = builder.load(self._address(self.operands.codes, I32, index, self.words), align=4)
                words = builder.lshr(words, constant(self.words, field.shift))
                words = builder.and_(words, constant(self.words, field.mask * 0x01010101))
                codes = builder.or_(codes, builder.shl(words, constant(self.words, shift)))
        return builder.bitcast(codes, self.bytes)

    def _prefetch(self, block: ir.Value, columns: range) -> None:
        for word in range(self.bits):
            index = self._index(block, I64(self.bits * PANEL), word * PANEL + columns.start + PREFETCH_WORDS)
            prefetch(self.builder, self._address(self.operands.codes, I32, index, I8), 4 * len(columns) * columns.step)

    def _index(self, outer: ir.Value, stride: ir.Value, inner: int) -> ir.Value:
        return self.builder.add(self.builder.mul(outer, stride), I64(inner))

    def _address(self, base: ir.Value, element: ir.Type, index: ir.Value, read_as: ir.Type) -> ir.Value:
        address = self.builder.gep(self.builder.inttoptr(base, element.as_pointer()), [index])
        return self.builder.bitcast(address, read_as.as_pointer())

    def _load_halves(self, base: ir.Value, group: ir.Value, column: int) -> ir.Value:
        address = self._address(base, F16, self._index(group, I64(PANEL), column), ir.VectorType(F16, self.isa.lanes))
        return self.builder.fpext(self.builder.load(address, align=2), self.floats)

    def _load_x(self, element: ir.Type, block: ir.Value, row: int, word: int) -> ir.Value:
        index = self._index(block, I64(self.rows * ROUNDED_WORDS), row * ROUNDED_WORDS + word)
        address = self._address(self.operands.x, element, index, element)
        return splat(self.builder, self.builder.load(address), self.isa.lanes)

    def _add_product(self, target: ir.Value, a: ir.Value, b: ir.Value) -> None:
        total = call(self.builder, f"llvm.fmuladd.v{self.isa.lanes}f32", self.floats, a, b, self.builder.load(target))
        self.builder.store(total, target)
