"""The quantized matmul in plain torch: it runs on any device, and defines the right answer."""

import torch

from .quantized import BLOCK, PANEL, PLANE_WIDTHS, QuantizedWeight

# The most weights that exist dequantized at one time.
TILE_WEIGHTS = 1 << 24


def quantized_matmul(x: torch.Tensor, weight: QuantizedWeight) -> torch.Tensor:
    """x [rows, inputs] times the weight, in x's type."""
    x = weight.in_stored_order(x)
    panels = max(1, TILE_WEIGHTS // (PANEL * x.shape[1]))
    tiles = zip(weight.codes.split(panels), weight.scales.split(panels), weight.zeros.split(panels), strict=True)
    return torch.cat([x @ _unpack(weight, *tile, x.dtype).T for tile in tiles], dim=1)[:, : weight.outputs]


def dequantize(weight: QuantizedWeight) -> torch.Tensor:
    """The whole weight, as float32 [outputs, inputs]."""
    return dequantize_rows(weight, torch.arange(weight.outputs, device=weight.codes.device))


def dequantize_rows(weight: QuantizedWeight, outputs: torch.Tensor) -> torch.Tensor:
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
    weight: QuantizedWeight, words: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """[outputs, stored positions] from some panels of `weight`."""
    words = words.permute(0, 3, 1, 2, 4)  # [panels, columns, blocks, bits, 4]
    codes, lowest_bit = None, 0
    for width in PLANE_WIDTHS[weight.bits]:  # `quantized.fields`, all quads at once: on a GPU, calls are dear
        shifts = torch.arange(0, 8, width, dtype=torch.uint8, device=words.device)[:, None]
        plane = words[..., lowest_bit : lowest_bit + width, None, :] >> shifts & (1 << width) - 1
        codes = plane.flatten(3) if codes is None else codes | plane.flatten(3) << lowest_bit
        lowest_bit += width
    assert codes is not None
    blocks = words.shape[2]
    group_of_block = torch.arange(blocks, device=words.device) // weight.blocks_per_group
    scales, zeros = (part.transpose(1, 2)[..., group_of_block, None].to(dtype) for part in (scales, zeros))
    return ((codes.to(dtype) - zeros) * scales).reshape(-1, blocks * BLOCK)
