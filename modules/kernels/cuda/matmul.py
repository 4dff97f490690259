"""Matmuls and embeddings in Triton. Weights are dequantized in registers, and never exist whole."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .dequantize import codes_of, scale_and_offset, tiny_value, weights_of


@triton.jit(do_not_specialize=["blocks"])
def matvec(
    x: tensor,
    x_stride: tensor,
    sources: tensor,  # None, or the row of x for each row of the result
    experts: tensor,  # None, or the expert for each
    panels: tensor,
    bias: tensor,
    bias_stride: tensor,
    out: tensor,
    out_stride: tensor,
    blocks: tensor,
    form: constexpr,
    accumulates: constexpr,
    step: constexpr,
) -> None:
    """One panel by one row, without tensor cores, which would idle on 15 rows of 16."""
    panel, row = tl.program_id(0), tl.program_id(1)
    expert = 0 if experts is None else tl.load(experts + row)
    x += (row if sources is None else tl.load(sources + row)) * x_stride
    entry, column = panels + (expert * tl.num_programs(0) + panel) * 4, tl.arange(0, 32)
    if form.floats is not None:
        products = tl.zeros((32, 32 * step), tl.float32)
        for first in range(0, blocks, step):
            position = first * 32 + tl.arange(0, 32 * step)
            inputs = tl.load(x + position, mask=position < blocks * 32, other=0)
            products += (
                weights_of(entry + column * 0, column, first, blocks, step, form).to(tl.float32) * inputs[None, :]
            )
        total = tl.sum(products, 1)
    else:
        products = tl.zeros((step, 32), tl.float32)
        for first in range(0, blocks, step):
            block = first + tl.arange(0, step)[:, None]
            added = _dot_blocks(x, entry, tl.minimum(block, blocks - 1), column[None, :], form)
            products += tl.where(block < blocks, added, 0)
        total = tl.sum(products, 0)
    column += panel * 32
    out += row * out_stride + column
    if bias is not None:
        total += tl.load(bias + expert * bias_stride + column)
    if accumulates:
        total += tl.load(out)
    tl.store(out, total)


@triton.jit
def _dot_blocks(x: tensor, entry: tensor, block: tensor, column: tensor, form: constexpr) -> tensor:
    pairs = x.to(tl.pointer_type(tl.uint64)) + block * 16
    total = tl.zeros((block.shape[0], 32), tl.float32)
    parts: constexpr = form.parts
    for part in tl.static_range(parts):
        dot, x_sum = tl.zeros_like(total), tl.zeros(block.shape, tl.float32)
        for quad in tl.static_range(part * 8 // parts, (part + 1) * 8 // parts):
            codes = codes_of(entry, block, column, quad, form)
            for byte in tl.static_range(4):
                pair = tl.load(pairs + 2 * quad + byte // 2)
                value = (pair >> byte % 2 * 32).to(tl.uint32).to(tl.float32, bitcast=True)
                dot += tiny_value(codes, byte, form) * (value * 2.0 ** (96 - 8 * (byte % 3)))
                x_sum += value
        scale, offset = scale_and_offset(entry, block, column, part, form)
        total += dot * 2.0**53 * scale + x_sum * offset
    return total


@triton.jit(do_not_specialize=["blocks", "panel_count"])
def matmul(
    x: tensor,  # from `gather`
    rows: tensor,
    starts: tensor,  # None, or each expert's first row
    panels: tensor,
    panel_count: tensor,
    bias: tensor,
    bias_stride: tensor,
    out: tensor,
    out_stride: tensor,
    blocks: tensor,
    form: constexpr,
    accumulates: constexpr,
    tile_rows: constexpr,
    tile_outputs: constexpr,
    step: constexpr,
) -> None:
    expert = tl.program_id(2)
    start = 0 if starts is None else tl.load(starts + expert)
    end = tl.load(rows) if starts is None else tl.load(starts + expert + 1)
    column = tl.program_id(1) * tile_outputs + tl.arange(0, tile_outputs)
    panel = tl.minimum(column // 32, panel_count - 1)
    entry = panels + (expert * panel_count + panel) * 4
    for first_row in range(start + tl.program_id(0) * tile_rows, end, tl.num_programs(0) * tile_rows):
        row = first_row + tl.arange(0, tile_rows)
        total = tl.zeros((tile_outputs, tile_rows), tl.float32)
        for first in range(0, blocks, step):
            position = (first * 32 + tl.arange(0, 32 * step))[:, None]
            inside = (position < blocks * 32) & (row < end)[None, :]
            inputs = tl.load(x + row[None, :] * blocks * 32 + position, mask=inside, other=0)
            weights = weights_of(entry, column % 32, first, blocks, step, form)
            total = tl.dot(weights.to(inputs.dtype), inputs, total, input_precision="ieee")
        target = out + row[None, :] * out_stride + column[:, None]
        inside = (row < end)[None, :] & (column < panel_count * 32)[:, None]
        if bias is not None:
            total += tl.load(bias + expert * bias_stride + panel * 32 + column % 32)[:, None]
        if accumulates:
            total += tl.load(target, mask=inside)
        tl.store(target, total, mask=inside)


@triton.jit(do_not_specialize=["used"])
def gather(
    x: tensor,
    x_stride: tensor,
    inputs: tensor,
    rows: tensor,
    used: tensor,  # pairs for each row
    sources: tensor,
    experts: tensor,
    orders: tensor,
    out: tensor,
    width: tensor,
    step: constexpr,
) -> None:
    """The rows that a matmul reads: in its type and in the weight's order, with zeros for padding."""
    row, position = tl.program_id(0), tl.program_id(1) * step + tl.arange(0, step)
    if row < tl.load(rows) * used:
        x += (row if sources is None else tl.load(sources + row)) * x_stride
        source = position
        if orders is not None:
            expert = 0 if experts is None else tl.load(experts + row)
            source = tl.load(orders + expert * width + position, mask=position < width, other=inputs)
        tl.store(out + row * width + position, tl.load(x + source, source < inputs, other=0), mask=position < width)


@triton.jit(do_not_specialize=["blocks"])
def embed(
    tokens: tensor,
    panels: tensor,
    order: tensor,
    scale: tensor,
    out: tensor,
    out_stride: tensor,
    blocks: tensor,
    inputs: tensor,
    form: constexpr,
    step: constexpr,
) -> None:
    row, first = tl.program_id(0), tl.program_id(1) * step
    token = tl.load(tokens + row) + tl.arange(0, 1)
    weights = weights_of(panels + token // 32 * 4, token % 32, first, blocks, step, form)
    position = first * 32 + tl.arange(0, 32 * step)[None, :]
    if order is not None:
        position = tl.load(order + position, mask=position < blocks * 32, other=inputs)
    tl.store(out + row * out_stride + position, weights.to(tl.float32) * scale, mask=position < inputs)
