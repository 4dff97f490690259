"""Looks tokens up in a quantized table on the CPU. It reads only a row for each, so one kernel serves every format."""

import numpy as np
import torch

from ..quantized import BLOCK, PANEL, PLANE_WIDTHS, QUADS, QuantizedWeight
from .jit import Array, half_to_float, kernel
from .pointwise import rows_of_job

# codes, scales, zeros and subscales, as bytes
Parts = tuple[Array, Array, Array, Array]


def operands_of(weight: QuantizedWeight) -> tuple[Parts, Array, Array, tuple[int, ...]]:
    encoding = weight.encoding
    codes, scales, zeros, subscales = (
        part.flatten().view(torch.uint8).numpy()
        for part in (weight.codes, weight.scales, weight.zeros, weight.subscales)
    )
    low, subscale_low = PLANE_WIDTHS[weight.bits][0], PLANE_WIDTHS.get(encoding.subscale_bits, (0,))[0]
    sizes = (weight.codes.shape[1], weight.blocks_per_group, weight.bits, low, encoding.subscale_bits, subscale_low)
    form = (encoding.zero or 0, encoding.has_minimum, encoding.has_exponents, encoding.subscale_zero, encoding.subgroup)
    table = np.array(encoding.table or range(256), np.float32)
    return (codes, scales, zeros, subscales), weight.order.numpy(), table, (*sizes, *form)


@kernel()
def embed(
    job: int,
    rows: Array,
    tokens: Array,
    parts: Parts,
    order: Array,
    table: Array,
    form: tuple[int, ...],
    factor: float,
    out: Array,
) -> None:
    codes, scales, zeros, subscales = parts
    blocks, blocks_per_group, bits, low, subscale_bits, subscale_low = form[:6]
    fixed_zero, has_minimum, has_exponents, subscale_zero, subgroup = form[6:]
    groups, subgroups = (blocks + blocks_per_group - 1) // blocks_per_group, blocks_per_group * BLOCK // subgroup
    small = (subgroups * (1 + has_minimum), subscale_bits, subscale_low)
    for row in rows_of_job(job, rows):
        panel, column = divmod(np.int64(tokens[row]), PANEL)
        for first in range(0, blocks * BLOCK, subgroup):
            group, index = panel * groups + first // subgroup // subgroups, first // subgroup % subgroups
            place = group * PANEL + column
            scale = 2.0 ** (np.int64(scales[place]) - 128) if has_exponents else _half(scales, place)
            stored = _half(zeros, place) if len(zeros) else 0.0
            zero, minimum = (fixed_zero + 0.0, stored) if has_minimum else (fixed_zero + stored, 0.0)
            if subscale_bits:
                start = group * small[0] * subscale_bits // 8 * PANEL + column
                scale *= _subscale(subscales, start, index, small) - subscale_zero
                minimum *= _subscale(subscales, start, subgroups * has_minimum + index, small)
            words = ((panel * blocks + first // BLOCK) * bits * PANEL + column) * 4
            for position in range(first, first + subgroup):
                quad, byte = position // 4 % QUADS, words + position % 4
                code = _field(codes, byte, quad * low, low, 4 * PANEL)
                if bits > low:
                    code |= _field(codes, byte + low * 4 * PANEL, quad * (bits - low), bits - low, 4 * PANEL) << low
                target = order[position] if len(order) else position
                if target < out.shape[1]:
                    out[row, target] = ((table[code] - zero) * scale + minimum) * factor


@kernel(inline=True)
def _half(data: Array, place: int) -> float:
    return float(half_to_float(np.uint16(data[2 * place] | np.uint16(data[2 * place + 1]) << 8)))


@kernel(inline=True)
def _field(data: Array, start: int, bit: int, width: int, stride: int) -> int:
    return int(np.int64(data[start + (bit >> 3) * stride]) >> (bit & 7) & (1 << width) - 1)


@kernel()
def _subscale(data: Array, start: int, index: int, layout: tuple[int, int, int]) -> int:
    count, bits, low = layout
    value = lowest_bit = 0
    for width in (low, bits - low):
        if width:
            turn, byte = divmod(index, count * width // 8)
            value |= (
                _field(data, start + (count * lowest_bit // 8 + byte) * PANEL, turn * width, width, 0) << lowest_bit
            )
        lowest_bit += width
    return value
