"""A Numba value that holds one head's floats, so that loops over the cache keep them in registers.

Its length is that of the row that it was loaded from, and LLVM cuts it to the processor's width.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import models, register_model

from ..kv_format import SCALE_BYTES
from .instructions import F16, F32, I8, I32, call, constant, prefetch, splat
from .jit import Array, intrinsic

Arguments = list[ir.Value]


def rows_of(tensor: torch.Tensor) -> Array:
    """The same memory, with the last axis as one record: a type that tells Numba the head's size."""
    return tensor.view(torch.uint8).numpy().view(row_type(tensor.dtype, tensor.shape[-1]))[..., 0]


def row_type(dtype: torch.dtype, length: int) -> np.dtype[Any]:
    if dtype == torch.int8:
        return np.dtype([("values", np.int8, (length - SCALE_BYTES,)), ("scale", np.float32)])
    return np.dtype([("values", np.float32 if dtype == torch.float32 else np.int16, (length,))])


class Vector(numba.types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _InRegisters(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(F32, kind.lanes))


class Row:
    """How a record of `row_type` is laid out."""

    def __init__(self, record: Any) -> None:
        values = record.typeof("values")
        self.lanes: int = values.shape[0]
        self.element = {8: I8, 16: F16, 32: F32}[values.dtype.bitwidth]
        self.floats, self.stored = ir.VectorType(F32, self.lanes), ir.VectorType(self.element, self.lanes)

    def values_at(self, builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        return builder.bitcast(row, self.stored.as_pointer())

    def scale_at(self, builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        end = builder.gep(builder.bitcast(row, I8.as_pointer()), [I32(self.lanes)])
        return builder.bitcast(end, F32.as_pointer())


@intrinsic
def load(_: Any, record: Any) -> Any:
    row = Row(record)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> ir.Value:
        values = builder.load(row.values_at(builder, arguments[0]), align=1)
        if row.element == I8:
            scale = builder.load(row.scale_at(builder, arguments[0]), align=1)
            return builder.fmul(builder.sitofp(values, row.floats), splat(builder, scale, row.lanes))
        return builder.fpext(values, row.floats)

    return Vector(row.lanes)(record), emit


@intrinsic
def store(_: Any, record: Any, vector: Any) -> Any:
    """Rounds as `kv_format.to_stored` does."""
    row = Row(record)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> None:
        target, values = arguments
        if row.element == I8:
            kind = f"v{row.lanes}f32"
            sizes = call(builder, f"llvm.fabs.{kind}", row.floats, values)
            largest = call(builder, f"llvm.vector.reduce.fmax.{kind}", F32, sizes)
            scale = builder.fadd(builder.fdiv(largest, F32(127)), F32(1e-30))
            builder.store(scale, row.scale_at(builder, target), align=1)
            values = builder.fdiv(values, splat(builder, scale, row.lanes))
            values = builder.fptosi(call(builder, f"llvm.rint.{kind}", row.floats, values), row.stored)
        else:
            values = builder.fptrunc(values, row.stored)
        builder.store(values, row.values_at(builder, target), align=1)

    return numba.void(record, vector), emit


@intrinsic
def fetch(_: Any, record: Any, rows_ahead: Any) -> Any:
    """Asks memory for a later row. It may lie past the end of the array."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> None:
        prefetch(builder, builder.gep(arguments[0], [arguments[1]]), record.size)

    return numba.void(record, numba.int64), emit


@intrinsic
def zeros_like(_: Any, vector: Any) -> Any:
    return vector(vector), lambda *_: constant(ir.VectorType(F32, vector.lanes), 0)


@intrinsic
def add_scaled(_: Any, total: Any, vector: Any, factor: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> ir.Value:
        return builder.fadd(arguments[0], builder.fmul(arguments[1], splat(builder, arguments[2], total.lanes)))

    return total(total, vector, numba.float32), emit
