"""Writes attention's two innermost loops as LLVM IR: a few queries by one page of the KV cache.

No sum runs across lanes, and each runs in one order, so a query's result does not depend on its tile.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir

from ..kv_format import PAGE_TOKENS, SCALE_BYTES
from .instructions import F32, I8, I32, I64, best_for, call, constant, fold_lanes, prefetch, splat
from .jit import cgutils, intrinsic, processor_features
from .vectors import Row

LANES = PAGE_TOKENS
MAX_TILE_QUERIES = 8


def _tile_queries() -> int:
    isa = best_for(processor_features())
    return max(1, isa.accumulators * isa.lanes // LANES)


class _Tile:
    """`page` is an address, and `ahead` the distance to the page that is read next."""

    def __init__(self, builder: ir.IRBuilder, row: Row, queries: int, page: ir.Value, ahead: ir.Value) -> None:
        self._builder, self._row, self._queries, self._page, self._ahead = builder, row, range(queries), page, ahead
        self._element_bytes = 1 if row.element == I8 else 2

    def score(self, queries: ir.Value, scores: ir.Value) -> None:
        builder, size, floats = self._builder, self._row.lanes, ir.VectorType(F32, LANES)
        sums = self._sums(
            [constant(floats, 0) for _ in self._queries],
            I64(size),
            lambda i: self._read(self._at(self._page, i, LANES * self._element_bytes), LANES),
            lambda query, i: self._at(queries, i, 4, 4 * size * query),
        )
        if self._row.element == I8:
            scales = self._key_scales()
            sums = [builder.fmul(total, scales) for total in sums]
        for query, total in enumerate(sums):
            builder.store(total, self._pointer(self._at(scores, I64(query), 4 * LANES), floats), align=1)

    def mix(self, weights: ir.Value, shrinks: ir.Value, tokens: ir.Value, mixed: ir.Value) -> None:
        builder, size = self._builder, self._row.lanes
        stride = size * self._element_bytes + SCALE_BYTES * (self._row.element == I8)

        def mix_columns(first: ir.Value, lanes: int) -> None:
            def values_of(token: ir.Value) -> ir.Value:
                row = self._at(self._page, token, stride)
                values = self._read(self._at(row, first, self._element_bytes), lanes)
                if self._row.element != I8:
                    return values
                return builder.fmul(values, self._splat(builder.add(row, I64(size)), lanes))

            floats = ir.VectorType(F32, lanes)
            targets = [self._pointer(self._at(mixed, first, 4, 4 * size * query), floats) for query in self._queries]
            shrunk = [
                builder.fmul(builder.load(target, align=1), self._splat(self._at(shrinks, I64(query), 4), lanes))
                for query, target in enumerate(targets)
            ]
            sums = self._sums(shrunk, tokens, values_of, lambda query, i: self._at(weights, i, 4, 4 * LANES * query))
            for total, target in zip(sums, targets, strict=True):
                builder.store(total, target, align=1)

        with cgutils.for_range_slice(builder, I64(0), I64(size - size % LANES), I64(LANES)) as (first, _):
            mix_columns(first, LANES)
        if size % LANES:
            mix_columns(I64(size - size % LANES), size % LANES)

    def _sums(
        self,
        starts: list[ir.Value],
        steps: ir.Value,
        vector_at: Callable[[ir.Value], ir.Value],
        factor_at: Callable[[int, ir.Value], ir.Value],
    ) -> list[ir.Value]:
        """To each query's start is added every vector, times the query's factor for it."""
        builder, floats = self._builder, starts[0].type
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, steps) as loop:
            vector = vector_at(loop.index)
            for query, total in enumerate(sums):
                operands = (self._splat(factor_at(query, loop.index), floats.count), vector, builder.load(total))
                builder.store(call(builder, f"llvm.fmuladd.v{floats.count}f32", floats, *operands), total)
        return [builder.load(total) for total in sums]

    def _key_scales(self) -> ir.Value:
        """Their bytes are transposed with the rest of the page."""
        builder, words = self._builder, ir.VectorType(I32, LANES)
        bits = constant(words, 0)
        for byte in range(SCALE_BYTES):
            row = self._pointer(self._at(self._page, I64(self._row.lanes + byte), LANES), ir.VectorType(I8, LANES))
            part = builder.zext(builder.load(row, align=1), words)
            bits = builder.or_(bits, builder.shl(part, constant(words, 8 * byte)))
        return builder.bitcast(bits, ir.VectorType(F32, LANES))

    def _read(self, address: ir.Value, lanes: int) -> ir.Value:
        builder, floats = self._builder, ir.VectorType(F32, lanes)
        prefetch(builder, self._pointer(builder.add(address, self._ahead), I8), 1)
        stored = builder.load(self._pointer(address, ir.VectorType(self._row.element, lanes)), align=1)
        return builder.sitofp(stored, floats) if self._row.element == I8 else builder.fpext(stored, floats)

    def _splat(self, address: ir.Value, lanes: int) -> ir.Value:
        return splat(self._builder, self._builder.load(self._pointer(address, F32), align=1), lanes)

    def _at(self, base: ir.Value, index: ir.Value, stride: int, offset: int = 0) -> ir.Value:
        return self._builder.add(base, self._builder.add(self._builder.mul(index, I64(stride)), I64(offset)))

    def _pointer(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        return self._builder.inttoptr(address, kind.as_pointer())


def _for_each_size(write: Callable[..., None], like: Any, operands: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        queries, page, ahead, *others = (builder.extract_value(arguments[1], index) for index in range(len(operands)))
        for count in range(1, _tile_queries() + 1):  # a loop of its own for each
            with builder.if_then(builder.icmp_signed("==", queries, I64(count))):
                write(_Tile(builder, Row(like.dtype), count, page, ahead), *others)

    return numba.void(like, numba.types.UniTuple(numba.int64, len(operands))), emit


@intrinsic
def tile_queries(_: Any) -> Any:
    """How many fit in this processor's registers. At most MAX_TILE_QUERIES."""
    return numba.int64(), lambda *_: I64(_tile_queries())


@intrinsic
def score_page(_: Any, like: Any, operands: Any) -> Any:
    """`like` has rows as the cache stores them. `operands` are those of `_Tile`, and then those of its `score`."""
    return _for_each_size(_Tile.score, like, operands)


@intrinsic
def mix_page(_: Any, like: Any, operands: Any) -> Any:
    return _for_each_size(_Tile.mix, like, operands)


@intrinsic
def highest_of(_: Any, scores: Any) -> Any:
    """Of one query's scores for a page. Numba would compare them one at a time."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        first = context.make_array(scores)(context, builder, arguments[0]).data
        vector = builder.load(builder.bitcast(first, ir.VectorType(F32, LANES).as_pointer()), align=1)
        return fold_lanes(builder, vector, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

    return numba.float32(scores), emit
