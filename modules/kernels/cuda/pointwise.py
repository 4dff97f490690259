"""The small steps between the matmuls, in Triton. A program's first index is its row."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ...contracts.architecture import Activation


class Strided(NamedTuple):
    """A tensor of [rows, groups, size]."""

    pointer: tensor
    row_stride: tensor
    group_stride: tensor


@triton.jit
def at(x: Strided, row: tensor, group: tensor) -> tensor:
    return x.pointer + row * x.row_stride + group * x.group_stride


@triton.jit
def norm(
    rows: tensor, x: Strided, weight: tensor, epsilon: tensor, out: Strided, size: tensor, room: constexpr
) -> None:
    row, group, i = tl.program_id(0), tl.program_id(1), tl.arange(0, room)
    if row < tl.load(rows):
        values = tl.load(at(x, row, group) + i, mask=i < size, other=0)
        factor = tl.rsqrt(tl.sum(values * values) / size + epsilon)
        tl.store(at(out, row, group) + i, values * factor * tl.load(weight + i, mask=i < size), mask=i < size)


@triton.jit
def add(
    rows: tensor, x: Strided, x_scale: tensor, y: Strided, y_scale: tensor, out: Strided, size: tensor, step: constexpr
) -> None:
    row, i = tl.program_id(0), tl.program_id(1) * step + tl.arange(0, step)
    if row < tl.load(rows):
        total = (
            tl.load(at(x, row, 0) + i, mask=i < size) * x_scale + tl.load(at(y, row, 0) + i, mask=i < size) * y_scale
        )
        tl.store(at(out, row, 0) + i, total, mask=i < size)


@triton.jit
def gate(
    rows: tensor,
    gates: Strided,
    up: Strided,
    activation: Activation,
    out: Strided,
    size: tensor,
    has_one_gate: constexpr,
    step: constexpr,
) -> None:
    row, group, i = tl.program_id(0), tl.program_id(2), tl.program_id(1) * step + tl.arange(0, step)
    slope, base, linear, cubic, shift, up_offset, limit = activation
    if row < tl.load(rows):
        x = tl.load(at(gates, row, group) + (i * 0 if has_one_gate else i), mask=i < size, other=0)
        x = tl.where(x > limit, limit, x)
        curve = (slope * x + base) * tl.sigmoid(x * (linear + cubic * x * x)) + shift
        if up is not None:
            y = tl.load(at(up, row, group) + i, mask=i < size, other=0)
            curve *= tl.where(y > limit, limit, tl.where(y < -limit, -limit, y)) + up_offset
        tl.store(at(out, row, group) + i, curve, mask=i < size)


@triton.jit
def select(sources: tensor, x: Strided, out: Strided, size: tensor, step: constexpr) -> None:
    row, i = tl.program_id(0), tl.program_id(1) * step + tl.arange(0, step)
    tl.store(at(out, row, 0) + i, tl.load(at(x, tl.load(sources + row), 0) + i, mask=i < size), mask=i < size)


@triton.jit
def angles(
    positions: tensor, frequencies: tensor, magnitude: tensor, out: Strided, size: tensor, room: constexpr
) -> None:
    row, i = tl.program_id(0), tl.arange(0, room)
    turns = tl.load(positions + row).to(tl.float32) * tl.load(frequencies + i, mask=i < size, other=0)
    tl.store(at(out, row, 0) + i, tl.cos(turns) * magnitude, mask=i < size)
    tl.store(at(out, row, 1) + i, tl.sin(turns) * magnitude, mask=i < size)
