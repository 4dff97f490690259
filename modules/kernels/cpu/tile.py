"""Writes the innermost loop of the quantized matmul as LLVM IR, so that its sums stay in registers."""

from itertools import product
from typing import NamedTuple

from llvmlite import ir

from ..quantized import BLOCK, PANEL, PLANE_WIDTHS, QUADS, SUPER_BLOCK, Encoding, fields
from .activations import OFFSETS_WORD, ROUNDED_WORDS, STEP_WORD, TOTALS_WORD
from .instructions import F16, F32, I8, I32, I64, InstructionSet, call, constant, prefetch, splat
from .jit import cgutils

DIGIT_BITS = 4
EACH_BYTE = 0x01010101
PREFETCH_GROUPS = 6

Cell = tuple[int, int]  # (row of x, first output of a vector)


class Operands(NamedTuple):
    """The addresses of one panel of weights, of the tile's part of x and of its result; then sizes."""

    codes: ir.Value
    scales: ir.Value
    zeros: ir.Value
    subscales: ir.Value
    x: ir.Value  # ROUNDED_BLOCK [blocks, rows]
    out: ir.Value
    addend: ir.Value  # a bias, zeros, or `out` itself
    blocks: ir.Value
    blocks_per_group: ir.Value
    out_stride: ir.Value
    addend_stride: ir.Value


def store_result(builder: ir.IRBuilder, operands: Operands, row: int, column: ir.Value, value: ir.Value) -> None:
    def place(base: ir.Value, stride: ir.Value) -> ir.Value:
        index = builder.add(builder.mul(I64(row), stride), column)
        return builder.bitcast(builder.gep(builder.inttoptr(base, F32.as_pointer()), [index]), value.type.as_pointer())

    total = builder.fadd(value, builder.load(place(operands.addend, operands.addend_stride), align=4))
    builder.store(total, place(operands.out, operands.out_stride), align=4)


class TileWriter:
    """Emits `rows` rows of x times one panel."""

    def __init__(
        self, builder: ir.IRBuilder, isa: InstructionSet, bits: int, encoding: Encoding, rows: int, operands: Operands
    ) -> None:
        self.builder, self.isa, self.rows, self.operands = builder, isa, rows, operands
        self.bits, self.encoding = bits, encoding
        self.words = ir.VectorType(I32, isa.lanes)
        self.floats = ir.VectorType(F32, isa.lanes)
        self.bytes = ir.VectorType(I8, 4 * isa.lanes)
        self.parts = BLOCK // encoding.subgroup  # of a block
        self.subgroups = SUPER_BLOCK // encoding.subgroup
        # One group's subscales and subminimums, a byte each.
        self.unpacked = builder.ptrtoint(
            cgutils.alloca_once(builder, ir.VectorType(I8, 2 * PANEL), self.subgroups), I64
        )

    def write(self) -> None:
        columns = range(0, PANEL, self.isa.lanes)
        vectors_per_pass = self.isa.accumulators // self.rows
        for first in range(0, len(columns), vectors_per_pass):
            self._write_pass(columns[first : first + vectors_per_pass])

    def _write_pass(self, columns: range) -> None:
        builder, operands, encoding = self.builder, self.operands, self.encoding
        cells = list(product(range(self.rows), columns))
        totals, sums = (
            {cell: cgutils.alloca_once_value(builder, constant(self.floats, 0)) for cell in cells} for _ in range(2)
        )

        with cgutils.for_range_slice(builder, I64(0), operands.blocks, operands.blocks_per_group) as (first, group):
            self._prefetch_scales(group)
            if encoding.subscale_bits:
                self._unpack_subscales(group)
            for row, column in cells:
                start = constant(self.floats, 0)
                if encoding.zero is None:
                    zero = self._load_halves(operands.zeros, group, column)
                    start = builder.fmul(builder.fneg(zero), self._load_x(F32, first, row, TOTALS_WORD))
                builder.store(start, sums[row, column])
            end = call(builder, "llvm.smin.i64", I64, builder.add(first, operands.blocks_per_group), operands.blocks)
            with cgutils.for_range(builder, end, start=first) as loop:
                self._add_block(loop.index, builder.sub(loop.index, first), columns, sums)
            scales = {column: self._load_scales(group, column) for column in columns}
            for row, column in cells:
                self._add_product(totals[row, column], scales[column], builder.load(sums[row, column]))
            if encoding.has_minimum:
                for (row, column), x_sum in self._sum_subminimums(first, columns).items():
                    self._add_product(totals[row, column], self._load_halves(operands.zeros, group, column), x_sum)

        for row, column in cells:
            store_result(builder, operands, row, I64(column), builder.load(totals[row, column]))

    def _add_block(self, block: ir.Value, within_group: ir.Value, columns: range, sums: dict[Cell, ir.Value]) -> None:
        builder = self.builder
        self._prefetch(block, columns)
        dots: dict[Cell, ir.Value] = {}
        for part in range(self.parts):
            subgroup = self._index(within_group, I64(self.parts), part)
            for (row, column), dot in self._dot_subgroup(block, part, columns).items():
                dot = builder.sitofp(dot, self.floats)
                if self.encoding.subscale_bits:
                    dot = self._multiply_add(dot, self._load_subscales(subgroup, column), dots.get((row, column)))
                dots[row, column] = dot
        for (row, column), dot in dots.items():
            self._add_product(sums[row, column], dot, self._load_x(F32, block, row, STEP_WORD))

    def _sum_subminimums(self, first: ir.Value, columns: range) -> dict[Cell, ir.Value]:
        """What multiplies the minimum of the group that begins with block `first`."""
        cells = list(product(range(self.rows), columns))
        if not self.encoding.subscale_bits:
            return {(row, column): self._load_x(F32, first, row, TOTALS_WORD) for row, column in cells}
        sums: dict[Cell, ir.Value] = {}
        for subgroup, (row, column) in product(range(self.subgroups), cells):
            block, part = divmod(subgroup, self.parts)
            x_sum = self._load_x(F32, self.builder.add(first, I64(block)), row, TOTALS_WORD + part)
            subminimum = self._load_subscales(I64(self.subgroups + subgroup), column)
            sums[row, column] = self._multiply_add(subminimum, x_sum, sums.get((row, column)))
        return sums

    def _dot_subgroup(self, block: ir.Value, part: int, columns: range) -> dict[Cell, ir.Value]:
        """The exact sums of x's codes times the weight's, less any fixed zero."""
        builder, isa = self.builder, self.isa
        quads = range(part * QUADS // self.parts, (part + 1) * QUADS // self.parts)
        largest = max(self.encoding.table, default=(1 << self.bits) - 1)
        digits: list[int | None] = [None] if largest <= isa.largest_code else [0, DIGIT_BITS]
        run = isa.dots_per_sum(largest if len(digits) == 1 else (1 << DIGIT_BITS) - 1)
        nothing = constant(ir.VectorType(isa.sum_type, isa.lanes * 32 // isa.sum_type.width), 0)

        dots = dict.fromkeys(product(range(self.rows), columns), constant(self.words, 0))
        if self.encoding.zero:
            dots = {(row, column): self._load_x(I32, block, row, OFFSETS_WORD + part) for row, column in dots}
        starts = dict.fromkeys(dots, nothing)
        if isa.starts_sums_at_offset(self.encoding, self.bits):
            starts = {cell: builder.bitcast(offset, nothing.type) for cell, offset in dots.items()}
            dots, run = dict.fromkeys(dots, constant(self.words, 0)), len(quads)
        for digit, first in product(digits, range(0, len(quads), run)):
            in_place = isa.sum_type == I32 and not digit
            sums = dots if in_place else dict(starts)
            for quad in quads[first : first + run]:
                codes = {column: self._load_codes(block, quad, column, digit) for column in columns}
                for row in range(self.rows):
                    x = builder.bitcast(self._load_x(I32, block, row, quad), self.bytes)
                    for column in columns:
                        sums[row, column] = isa.dot(builder, sums[row, column], codes[column], x)
            if not in_place:
                for cell, value in sums.items():
                    value = builder.shl(isa.finish(builder, value), constant(self.words, digit or 0))
                    dots[cell] = builder.add(dots[cell], value)
        return dots

    def _load_codes(self, block: ir.Value, quad: int, column: int, digit: int | None) -> ir.Value:
        """Whole, or only the digit whose lowest bit is `digit`."""
        builder = self.builder
        codes = constant(self.words, 0)
        for field in fields(self.bits, quad):
            index = self._index(block, I64(self.bits * PANEL), field.word * PANEL + column)
            words = builder.load(self._address(self.operands.codes, I32, index, self.words), align=4)
            codes = builder.or_(codes, self._take_bits(words, field.shift, field.mask, field.lowest_bit))
        if table := self.encoding.table:
            entries = ir.Constant(self.bytes, list(table) * (self.bytes.count // len(table)))
            codes = builder.bitcast(self.isa.lookup(builder, entries, builder.bitcast(codes, self.bytes)), self.words)
        if digit is not None:
            codes = self._take_bits(codes, digit, (1 << DIGIT_BITS) - 1, 0)
        return builder.bitcast(codes, self.bytes)

    def _unpack_subscales(self, group: ir.Value) -> None:
        """Two subgroups at a time, which fill a cache line."""
        builder, encoding = self.builder, self.encoding
        count = self.subgroups * (1 + encoding.has_minimum)
        size, words, line = count * encoding.subscale_bits // 8 * PANEL, ir.VectorType(I32, 16), ir.VectorType(I8, 64)
        prefetch(builder, self._address(self.operands.subscales, I8, self._index(group, I64(size), 2 * size), I8), size)
        for subgroup in range(0, count, 2):
            values, lowest_bit = constant(words, 0), 0
            for width in PLANE_WIDTHS[encoding.subscale_bits]:
                turn, byte = divmod(subgroup, count * width // 8)
                index = self._index(group, I64(size), (count * lowest_bit // 8 + byte) * PANEL)
                plane = builder.load(self._address(self.operands.subscales, I8, index, words), align=1)
                values = builder.or_(values, self._take_bits(plane, turn * width, (1 << width) - 1, lowest_bit))
                lowest_bit += width
            values = builder.sub(builder.bitcast(values, line), constant(line, encoding.subscale_zero))
            builder.store(values, self._address(self.unpacked, I8, I64(subgroup * PANEL), line), align=1)

    def _take_bits(self, words: ir.Value, shift: int, mask: int, lowest_bit: int) -> ir.Value:
        """In each byte, moves the bits under `mask << shift` to `lowest_bit`, and clears the rest."""
        move = self.builder.lshr if shift > lowest_bit else self.builder.shl
        moved = move(words, constant(words.type, abs(shift - lowest_bit)))
        return self.builder.and_(moved, constant(words.type, (mask << lowest_bit) * EACH_BYTE))

    def _load_subscales(self, subgroup: ir.Value, column: int) -> ir.Value:
        return self.builder.sitofp(self._load_columns(self.unpacked, I8, subgroup, column), self.floats)

    def _load_scales(self, group: ir.Value, column: int) -> ir.Value:
        if not self.encoding.has_exponents:
            return self._load_halves(self.operands.scales, group, column)
        builder = self.builder
        exponents = builder.zext(self._load_columns(self.operands.scales, I8, group, column), self.words)
        doubled = builder.bitcast(builder.shl(exponents, constant(self.words, 23)), self.floats)
        return builder.fmul(doubled, constant(self.floats, 0.5))

    def _prefetch(self, block: ir.Value, columns: range) -> None:
        for word in range(self.bits):
            index = self._index(
                block, I64(self.bits * PANEL), word * PANEL + columns.start + self.isa.prefetch_bytes // 4
            )
            prefetch(self.builder, self._address(self.operands.codes, I32, index, I8), 4 * len(columns) * columns.step)

    def _prefetch_scales(self, group: ir.Value) -> None:
        encoding, operands = self.encoding, self.operands
        ahead = self._index(group, I64(PANEL), PREFETCH_GROUPS * PANEL)
        for base in (operands.scales, *[operands.zeros] * (encoding.has_minimum or encoding.zero is None)):
            prefetch(self.builder, self._address(base, I8 if encoding.has_exponents else F16, ahead, I8), 1)

    def _index(self, outer: ir.Value, stride: ir.Value, inner: int) -> ir.Value:
        return self.builder.add(self.builder.mul(outer, stride), I64(inner))

    def _address(self, base: ir.Value, element: ir.Type, index: ir.Value, read_as: ir.Type) -> ir.Value:
        address = self.builder.gep(self.builder.inttoptr(base, element.as_pointer()), [index])
        return self.builder.bitcast(address, read_as.as_pointer())

    def _load_columns(self, base: ir.Value, element: ir.Type, row: ir.Value, column: int) -> ir.Value:
        kind = ir.VectorType(element, self.isa.lanes)
        return self.builder.load(self._address(base, element, self._index(row, I64(PANEL), column), kind), align=1)

    def _load_halves(self, base: ir.Value, group: ir.Value, column: int) -> ir.Value:
        return self.builder.fpext(self._load_columns(base, F16, group, column), self.floats)

    def _load_x(self, element: ir.Type, block: ir.Value, row: int, word: int) -> ir.Value:
        index = self._index(block, I64(self.rows * ROUNDED_WORDS), row * ROUNDED_WORDS + word)
        address = self._address(self.operands.x, element, index, element)
        return splat(self.builder, self.builder.load(address), self.isa.lanes)

    def _multiply_add(self, a: ir.Value, b: ir.Value, addend: ir.Value | None) -> ir.Value:
        if addend is None:
            return self.builder.fmul(a, b)
        return call(self.builder, f"llvm.fmuladd.v{self.isa.lanes}f32", self.floats, a, b, addend)

    def _add_product(self, target: ir.Value, a: ir.Value, b: ir.Value) -> None:
        self.builder.store(self._multiply_add(a, b, self.builder.load(target)), target)
