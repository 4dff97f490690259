"""The quantized matmul in Triton. Weights are dequantized in registers, and never exist whole."""

import torch
import triton
import triton.language as tl

from ..quantized import BLOCK, PANEL, PLANE_WIDTHS, QuantizedWeight

# With few rows, the inputs are divided too, so that there are about this many programs to run.
ENOUGH_PROGRAMS = 1024
QUADS_PER_STEP = 32


def quantized_matmul(x: torch.Tensor, weight: QuantizedWeight) -> torch.Tensor:
    x = weight.in_stored_order(x).contiguous()
    rows, (panels, blocks) = len(x), weight.codes.shape[:2]
    tile_rows = 16 if rows <= 16 else 64
    row_tiles, steps = triton.cdiv(rows, tile_rows), triton.cdiv(blocks * BLOCK // 4, QUADS_PER_STEP)
    steps_per_part = triton.cdiv(steps, triton.cdiv(ENOUGH_PROGRAMS, panels * row_tiles))
    parts = triton.cdiv(steps, steps_per_part)

    out = torch.empty((parts, rows, panels * PANEL), dtype=torch.float32, device=x.device)
    low_width, high_width, *_ = (*PLANE_WIDTHS[weight.bits], 0)
    with torch.cuda.device(x.device.index if x.is_cuda else -1):
        _matmul[panels, row_tiles, parts](
            *(x, weight.codes.view(torch.int32), weight.scales, weight.zeros, out),
            *(rows, blocks, weight.scales.shape[1], weight.blocks_per_group, steps_per_part),
            *(low_width, high_width, tile_rows, QUADS_PER_STEP, PANEL),
        )
    return out.sum(0)[:, : weight.outputs].to(x.dtype)


@triton.jit
def _plane(
    words: tl.tensor, quad: tl.tensor, inside: tl.tensor, width: tl.constexpr, panel_width: tl.constexpr
) -> tl.tensor:
    """For each quad of inputs, a word whose four bytes hold one plane of their codes. See `quantized.fields`."""
    offset = (quad % 8 * width)[:, None]
    word = tl.load(words + offset // 8 * panel_width, mask=inside[:, None], other=0)
    return word >> offset % 8 & ((1 << width) - 1) * 0x01010101


@triton.jit
def _matmul(
    x: tl.tensor,
    words: tl.tensor,
    scales: tl.tensor,
    zeros: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    blocks: tl.tensor,
    groups: tl.tensor,
    blocks_per_group: tl.tensor,
    steps_per_part: tl.tensor,
    low_width: tl.constexpr,
    high_width: tl.constexpr,
    tile_rows: tl.constexpr,
    quads_per_step: tl.constexpr,
    panel_width: tl.constexpr,
) -> None:
    panel, part = tl.program_id(0).to(tl.int64), tl.program_id(2)
    row = tl.program_id(1) * tile_rows + tl.arange(0, tile_rows)
    column = tl.arange(0, panel_width)[None, :]
    total = tl.zeros((tile_rows, panel_width), tl.float32)

    for step in range(steps_per_part):
        quad = (part * steps_per_part + step) * quads_per_step + tl.arange(0, quads_per_step)
        block = quad // 8
        inside = block < blocks
        block_words = words + ((panel * blocks + block) * (low_width + high_width) * panel_width)[:, None] + column
        codes = _plane(block_words, quad, inside, low_width, panel_width)
        if high_width > 0:
            codes |= _plane(block_words + low_width * panel_width, quad, inside, high_width, panel_width) << low_width

        group = ((panel * groups + block // blocks_per_group) * panel_width)[:, None] + column
        scale = tl.load(scales + group, mask=inside[:, None], other=0).to(tl.float32)
        zero = tl.load(zeros + group, mask=inside[:, None], other=0).to(tl.float32)
        for byte in tl.static_range(4):
            pointers = x + row[:, None] * (blocks * 32) + (quad * 4 + byte)[None, :]
            inputs = tl.load(pointers, mask=(row < rows)[:, None] & inside[None, :], other=0)
            weights = ((codes >> 8 * byte & 255).to(tl.float32) - zero) * scale
            total += tl.dot(inputs, weights.to(inputs.dtype))

    target = out + ((part * rows + row) * tl.num_programs(0) * panel_width)[:, None] + panel * panel_width + column
    tl.store(target, total, mask=(row < rows)[:, None])
