"""The quantized matmul in plain torch: it runs on any device, and defines the right answer."""

from collections.abc import Callable
from functools import cache
from operator import itemgetter

import torch

from .quantized import BLOCK, PANEL, PLANE_WIDTHS, QuantizedWeight

# The most weights that exist dequantized at one time.
TILE_WEIGHTS = 1 << 22


def matmul(x: torch.Tensor, weight: QuantizedWeight | torch.Tensor) -> torch.Tensor:
    """As `quantized_matmul`, for either kind of weight. One of floats may have more inputs than `x`, as padding."""
    if isinstance(weight, QuantizedWeight):
        return quantized_matmul(x, weight)
    tiles = weight[:, : x.shape[1]].split(len(weight) if weight.dtype == x.dtype else TILE_WEIGHTS // x.shape[1])
    return torch.cat([x @ tile.to(x.dtype).T for tile in tiles], dim=1)


def rows_of(weight: QuantizedWeight | torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    return dequantize_rows(weight, outputs) if isinstance(weight, QuantizedWeight) else weight[outputs].float()


def quantized_matmul(x: torch.Tensor, weight: QuantizedWeight) -> torch.Tensor:
    """x [rows, inputs] times the weight, in x's type."""
    x = weight.in_stored_order(x)
    panels = max(1, TILE_WEIGHTS // (PANEL * x.shape[1]))
    tiles = (itemgetter(slice(first, first + panels)) for first in range(0, len(weight.codes), panels))
    return torch.cat([x @ _unpack(weight, tile, x.dtype).T for tile in tiles], dim=1)[:, : weight.outputs]


def dequantize(weight: QuantizedWeight) -> torch.Tensor:
    """The whole weight, as float32 [outputs, inputs]."""
    return dequantize_rows(weight, torch.arange(weight.outputs, device=weight.codes.device))


def dequantize_rows(weight: QuantizedWeight, outputs: torch.Tensor) -> torch.Tensor:
    """float32 [len(outputs), inputs]."""
    panels, columns = outputs // PANEL, outputs % PANEL
    stored = _unpack(weight, lambda part: part[panels, columns, None], torch.float32)
    return stored[:, weight.order.argsort()[: weight.inputs]] if len(weight.order) else stored


def _unpack(weight: QuantizedWeight, pick: Callable[[torch.Tensor], torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    """[outputs, stored positions]. `pick` chooses the outputs from a tensor that begins with [panels, PANEL]."""
    encoding, positions = weight.encoding, weight.codes.shape[1] * BLOCK
    codes = _join_planes(pick(weight.codes.movedim(3, 1)), weight.bits, turns_axis=-2)
    values = _table(encoding.table, codes.device)[codes.int()] if encoding.table else codes
    values = values.reshape(-1, positions // encoding.subgroup, encoding.subgroup).to(dtype)

    subgroups = torch.arange(0, positions, encoding.subgroup, device=codes.device)
    group_of = subgroups // (weight.blocks_per_group * BLOCK)

    def per_subgroup(part: torch.Tensor) -> torch.Tensor:
        return pick(part.movedim(2, 1)).flatten(0, 1)[:, group_of, None].float()

    scales = per_subgroup(weight.scales)
    if encoding.has_exponents:
        scales = torch.exp2(scales - 128)
    zeros = per_subgroup(weight.zeros).to(dtype) if encoding.zero is None else encoding.zero
    minimums = per_subgroup(weight.zeros) if encoding.has_minimum else None
    if encoding.subscale_bits:
        small = _join_planes(pick(weight.subscales.movedim(3, 1))[..., None], encoding.subscale_bits, turns_axis=-3)
        subscales, *subminimums = small.float().chunk(1 + encoding.has_minimum, dim=-1)
        scales = scales * (subscales.reshape_as(scales) - encoding.subscale_zero)
        if minimums is not None:
            minimums = minimums * subminimums[0].reshape_as(minimums)
    values = (values - zeros) * scales.to(dtype)
    return (values if minimums is None else values + minimums.to(dtype)).flatten(1)


def _join_planes(packed: torch.Tensor, bits: int, turns_axis: int) -> torch.Tensor:
    """[..., values] from [..., rows, bytes]. A byte's values lie a row apart (axis -2) or a plane apart (-3).

    All are taken at once, since on a GPU calls are dear.
    """
    widths = PLANE_WIDTHS[bits]
    planes = packed.split([packed.shape[-2] * width // bits for width in widths], dim=-2)
    values: list[torch.Tensor] = []
    for plane, width, lowest_bit in zip(planes, widths, (0, widths[0]), strict=False):
        shifts = torch.arange(0, 8, width, dtype=torch.uint8, device=packed.device).view(-1, *[1] * (-turns_axis - 1))
        value = (plane.unsqueeze(turns_axis) >> shifts & (1 << width) - 1).flatten(-3)
        values.append(value << lowest_bit if lowest_bit else value)
    return values[0] if len(values) == 1 else values[0] | values[1]


@cache
def _table(values: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Kept, because a CUDA graph cannot record the copy to the GPU."""
    return torch.tensor(values, dtype=torch.uint8, device=device)
