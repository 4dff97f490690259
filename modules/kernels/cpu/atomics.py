"""What threads need to share work, for Numba. Memory is given by its address, and holds 64-bit integers."""

import platform
from typing import Any

import numba
from llvmlite import ir

from .instructions import I8, I32, I64, call
from .jit import intrinsic

Arguments = list[ir.Value]


def _at(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type = I64) -> ir.Value:
    return builder.inttoptr(address, kind.as_pointer())


@intrinsic
def read(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> ir.Value:
        return builder.load_atomic(_at(builder, arguments[0]), "acquire", 8)

    return numba.int64(numba.int64), emit


@intrinsic
def read_count(_: Any, address: Any) -> Any:
    """A 32-bit integer."""
    return numba.int32(numba.int64), lambda _, builder, __, arguments: builder.load(_at(builder, arguments[0], I32))


@intrinsic
def write(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> None:
        builder.store_atomic(arguments[1], _at(builder, arguments[0]), "release", 8)

    return numba.void(numba.int64, numba.int64), emit


@intrinsic
def add_and_fetch(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> ir.Value:
        return builder.add(builder.atomic_rmw("add", _at(builder, arguments[0]), arguments[1], "acq_rel"), arguments[1])

    return numba.int64(numba.int64, numba.int64), emit


@intrinsic
def replace_if_equal(_: Any, address: Any, expected: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> ir.Value:
        return builder.extract_value(
            builder.cmpxchg(_at(builder, arguments[0]), *arguments[1:], "acq_rel", "acquire"), 1
        )

    return numba.boolean(numba.int64, numba.int64, numba.int64), emit


@intrinsic
def pause(_: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return numba.void(), emit


@intrinsic
def call_job(_: Any, function: Any, job: Any, operands: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Arguments) -> None:
        target = _at(builder, arguments[0], ir.FunctionType(ir.VoidType(), [I64, I8.as_pointer()]))
        builder.call(target, [arguments[1], _at(builder, arguments[2], I8)])

    return numba.void(numba.int64, numba.int64, numba.int64), emit
