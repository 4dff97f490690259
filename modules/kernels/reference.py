"""The packed product in plain torch: it runs on any device, and defines the right answer."""

import torch
import torch.nn.functional as F

from .packed import BLOCK, PANEL, QUADS, PackedWeight, fields

# The most weights that exist unpacked at one time.
TILE_WEIGHTS = 1 << 22


def packed_matmul(x: torch.Tensor, weight: PackedWeight) -> torch.Tensor:
    """x [rows, inputs] times the weight, in x's type."""
    if len(weight.order):
        x = F.pad(x, (0, 1))[:, weight.order]
    panels = len(weight.codes)
    step = max(1, TILE_WEIGHTS // (PANEL * x.shape[1]))
    tiles = [x @ _unpack(weight, slice(first, first + step), x.dtype).T for first in range(0, panels, step)]
    return torch.cat(tiles, dim=1)[:, : weight.outputs]


def dequantize(weight: PackedWeight) -> torch.Tensor:
    """The whole weight, as float32 [outputs, inputs]."""
    stored = _unpack(weight, slice(None), torch.float32)[: weight.outputs]
    if len(weight.order):
        return stored[:, weight.order.argsort()[: weight.inputs]]
    return stored


def _unpack(weight: PackedWeight, panels: slice, dtype: torch.dtype) -> torch.Tensor:
    """[outputs, stored positions] of some panels."""
    words = weight.codes[panels].permute(0, 3, 1, 2, 4)  # [panels, PANEL, blocks, bits, 4]
    codes = words.new_zeros((*words.shape[:3], QUADS, 4))
    for quad in range(QUADS):
        for field in fields(weight.bits, quad):
            codes[..., quad, :] |= (words[..., field.word, :] >> field.shift & field.mask) << field.lowest_bit
    blocks = words.shape[2]
    group_of_block = torch.arange(blocks, device=words.device) // weight.blocks_per_group
    scales, zeros = (
        part[panels].transpose(1, 2)[..., group_of_block, None].to(dtype) for part in (weight.scales, weight.zeros)
    )
    return ((codes.flatten(3).to(dtype) - zeros) * scales).reshape(-1, blocks * BLOCK)
