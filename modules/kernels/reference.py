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
    panels = max(1, TILE_WEIGHTS // (PANEL * x.shape[1]))
    tiles = zip(weight.codes.split(panels), weight.scales.split(panels), weight.zeros.split(panels), strict=True)
    return torch.cat([x @ _unpack(weight, *tile, x.dtype).T for tile in tiles], dim=1)[:, : weight.outputs]


def dequantize(weight: PackedWeight) -> torch.Tensor:
    """The whole weight, as float32 [outputs, inputs]."""
    return dequantize_rows(weight, torch.arange(weight.outputs, device=weight.codes.device))


def dequantize_rows(weight: PackedWeight, outputs: torch.Tensor) -> torch.Tensor:
    """float32 [len(outputs), inputs]."""
    panels, columns = outputs // PANEL, outputs % PANEL
    # Each output becomes a panel that is one column wide.
    stored = _unpack(
        weight,
        weight.codes[panels, :, :, columns].unsqueeze(3),
        weight.scales[panels, :, columns].unsqueeze(2),
        weight.zeros[panels, :, columns].unsqueeze(2),
        torch.float32,
    )
    return stored[:, weight.order.argsort()[: weight.inputs]] if len(weight.order) else stored


def _unpack(
    weight: PackedWeight, words: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """[outputs, stored positions] from some panels of `weight`."""
    words = words.permute(0, 3, 1, 2, 4)  # [panels, columns, blocks, bits, 4]
    codes = words.new_zeros((*words.shape[:3], QUADS, 4))
    for quad in range(QUADS):
        for field in fields(weight.bits, quad):
            codes[..., quad, :] |= (words[..., field.word, :] >> field.shift & field.mask) << field.lowest_bit
    blocks = words.shape[2]
    group_of_block = torch.arange(blocks, device=words.device) // weight.blocks_per_group
    scales, zeros = (part.transpose(1, 2)[..., group_of_block, None].to(dtype) for part in (scales, zeros))
    return ((codes.flatten(3).to(dtype) - zeros) * scales).reshape(-1, blocks * BLOCK)
