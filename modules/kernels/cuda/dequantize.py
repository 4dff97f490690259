"""Reads `quantized.py`'s format in Triton, in registers. Tensors are [blocks, outputs]."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ..projection import Weight
from ..quantized import BLOCK, PLANE_WIDTHS, SUPER_BLOCK

FLOAT_TYPES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16, torch.float32: tl.float32}


@dataclass(frozen=True)
class Form:
    """All that a kernel is compiled for about a weight. See `quantized.Encoding`."""

    floats: tl.dtype | None = None  # of one that is not quantized
    low_width: int = 0
    high_width: int = 0
    blocks_per_group: int = 1
    parts: int = 1  # subgroups in a block
    has_zeros: bool = False
    zero: int = 0
    has_minimum: bool = False
    has_exponents: bool = False
    table: int = 0  # its 16 bytes as one number
    subscales: int = 0  # in a group, with the subminimums
    subscale_low_width: int = 0
    subscale_high_width: int = 0
    subscale_zero: int = 0


def form_of(weight: Weight) -> Form:
    if isinstance(weight, torch.Tensor):
        return Form(FLOAT_TYPES[weight.dtype])
    encoding = weight.encoding
    low, high, *_ = (*PLANE_WIDTHS[weight.bits], 0)
    subscale_low, subscale_high, *_ = (*PLANE_WIDTHS.get(encoding.subscale_bits, ()), 0, 0)
    return Form(
        low_width=low,
        high_width=high,
        blocks_per_group=weight.blocks_per_group,
        parts=BLOCK // encoding.subgroup,
        has_zeros=encoding.zero is None,
        zero=encoding.zero or 0,
        has_minimum=encoding.has_minimum,
        has_exponents=encoding.has_exponents,
        table=int.from_bytes(bytes(encoding.table), "little"),
        subscales=SUPER_BLOCK // encoding.subgroup * (1 + encoding.has_minimum) if encoding.subscale_bits else 0,
        subscale_low_width=subscale_low,
        subscale_high_width=subscale_high,
        subscale_zero=encoding.subscale_zero,
    )


@triton.jit
def address(entry: tensor, element: constexpr) -> tensor:
    """A pointer from a table of panels. Told of its alignment, Triton loads several elements at once."""
    pointer = tl.load(entry).to(tl.pointer_type(element))
    return tl.multiple_of(pointer, [16, 16] if len(entry.shape) == 2 else 16)


@triton.jit
def codes_of(entry: tensor, block: tensor, column: tensor, quad: constexpr, form: constexpr) -> tensor:
    """Words whose four bytes are the codes of one quad of inputs. See `quantized.fields`."""
    low: constexpr = form.low_width
    high: constexpr = form.high_width
    words = address(entry, tl.uint32) + block * (low + high) * 32 + column
    codes = tl.load(words + quad * low // 8 * 32) >> quad * low % 8 & ((1 << low) - 1) * 0x01010101
    if high:
        upper = tl.load(words + (low + quad * high // 8) * 32) >> quad * high % 8 & ((1 << high) - 1) * 0x01010101
        codes |= upper << low
    return codes


@triton.jit
def tiny_value(codes: tensor, byte: constexpr, form: constexpr) -> tensor:
    """What one byte of `codes` stands for, times 2 ** (8 * (byte % 3) - 149).

    Read as a float, a small integer is just that. So a weight costs one AND, where a conversion is far slower.
    """
    if form.table:
        code = codes >> 8 * byte
        lower = tl.where((code & 4) > 0, _word(code, form, 1), _word(code, form, 0))
        upper = tl.where((code & 4) > 0, _word(code, form, 3), _word(code, form, 2))
        bits = (tl.where((code & 8) > 0, upper, lower) >> (code & 3) * 8 & 255) << 8 * (byte % 3)
    else:
        bits = codes >> 24 if byte == 3 else codes & 255 << 8 * byte
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _word(like: tensor, form: constexpr, index: constexpr) -> tensor:
    return tl.full(like.shape, form.table >> 32 * index & 0xFFFFFFFF, tl.uint32)


@triton.jit
def scale_and_offset(
    entry: tensor, block: tensor, column: tensor, part: constexpr, form: constexpr
) -> tuple[tensor, tensor]:
    """In this part of each block, a weight is scale * value + offset."""
    place = block // form.blocks_per_group * 32 + column
    if form.has_exponents:
        exponent = tl.load(address(entry + 1, tl.uint8) + place).to(tl.int32)
        scale = (exponent << 23).to(tl.float32, bitcast=True) * 0.5
    else:
        scale = tl.load(address(entry + 1, tl.float16) + place).to(tl.float32)
    subgroup = block % form.blocks_per_group * form.parts + part
    if form.subscales:
        scale *= _subscale(entry, block, column, subgroup, form) - form.subscale_zero
    if form.has_minimum:
        offset = tl.load(address(entry + 2, tl.float16) + place).to(tl.float32)
        if form.subscales:
            offset *= _subscale(entry, block, column, subgroup + form.subscales // 2, form)
    elif form.has_zeros:
        offset = -scale * tl.load(address(entry + 2, tl.float16) + place).to(tl.float32)
    else:
        offset = -scale * form.zero
    return scale, offset


@triton.jit
def _subscale(entry: tensor, block: tensor, column: tensor, index: tensor, form: constexpr) -> tensor:
    low_bytes: constexpr = form.subscales * form.subscale_low_width // 8
    high_bytes: constexpr = form.subscales * form.subscale_high_width // 8
    plane = address(entry + 3, tl.uint8) + block // form.blocks_per_group * (low_bytes + high_bytes) * 32 + column
    value = _field(plane, index, low_bytes, form.subscale_low_width)
    if high_bytes:
        value |= _field(plane + low_bytes * 32, index, high_bytes, form.subscale_high_width) << form.subscale_low_width
    return value.to(tl.float32)


@triton.jit
def _field(plane: tensor, index: tensor, size: constexpr, width: constexpr) -> tensor:
    return tl.load(plane + index % size * 32).to(tl.int32) >> index // size * width & (1 << width) - 1


@triton.jit
def weights_of(
    entry: tensor, column: tensor, first: tensor, blocks: tensor, step: constexpr, form: constexpr
) -> tensor:
    """[outputs, 32 * step], from block `first` on, with finite values for blocks past the last.

    For each output, `entry` is its panel's in the table and `column` its place in the panel.
    """
    if form.floats is not None:
        entry, position = entry[:, None], first * 32 + tl.arange(0, 32 * step)[None, :]
        row = tl.minimum(column[:, None], tl.load(entry + 1).to(tl.int32) - 1)
        weights = tl.load(address(entry, form.floats) + row * blocks * 32 + position, position < blocks * 32, other=0)
    else:
        outputs: constexpr = column.shape[0]
        entry, column = entry[None, :], column[None, :]
        block = tl.minimum(first + tl.arange(0, step), blocks - 1)[:, None]
        # Joined tensors stay in one thread's registers. The last join makes the innermost axis.
        even = tl.join(_two_quads(entry, block, column, 0, form), _two_quads(entry, block, column, 2, form))
        odd = tl.join(_two_quads(entry, block, column, 1, form), _two_quads(entry, block, column, 3, form))
        codes = tl.join(even, odd)
        even = tl.join(tiny_value(codes, 0, form) * 2.0**126, tiny_value(codes, 2, form) * 2.0**110)
        odd = tl.join(tiny_value(codes, 1, form) * 2.0**118, tiny_value(codes, 3, form) * 2.0**126)
        values = tl.join(even, odd).reshape(step, outputs, form.parts, 32 // form.parts)

        scale, offset = scale_and_offset(entry, block, column, 0, form)
        if form.parts == 2:
            second_scale, second_offset = scale_and_offset(entry, block, column, 1, form)
            scale, offset = tl.join(scale, second_scale), tl.join(offset, second_offset)
        else:
            scale, offset = scale[:, :, None], offset[:, :, None]
        weights = values * (scale * 2.0**23)[:, :, :, None] + offset[:, :, :, None]
        weights = weights.permute(1, 0, 2, 3).reshape(outputs, 32 * step)
    return weights


@triton.jit
def _two_quads(entry: tensor, block: tensor, column: tensor, quad: constexpr, form: constexpr) -> tensor:
    return tl.join(codes_of(entry, block, column, quad, form), codes_of(entry, block, column, quad + 4, form))
