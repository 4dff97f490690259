"""Quantizes a weight to a few bits, with the least error where its inputs are largest."""

from dataclasses import replace

import numba
import numpy as np
import torch
import torch.nn.functional as F

from ..quantized import PANEL, QuantizedWeight, pack
from .jit import Array, kernel

# With a 16-bit scale and zero each, groups of this size cost half a bit a weight.
GROUP = 64
# Starting ranges to try, as shares of a group's own: clipping an outlier often serves the rest.
RANGES = (1.0, 0.94, 0.88, 0.82)
REFITS = 3
SLAB_WEIGHTS = 1 << 20


def quantize_weight(weight: torch.Tensor, importance: torch.Tensor, bits: int) -> QuantizedWeight:
    """`weight` is [outputs, inputs]; `importance` [inputs] is the cost of an error in each input's weights."""
    outputs, inputs = weight.shape
    padding, group_of = -inputs % GROUP, torch.arange(inputs) // GROUP
    costs = F.pad(importance.float(), (0, padding)).numpy()
    slab_panels, panels = max(1, SLAB_WEIGHTS // (inputs * PANEL)), -(-outputs // PANEL)

    whole = None
    for number, slab in enumerate(weight.split(slab_panels * PANEL)):
        rows = F.pad(slab.float(), (0, padding)).contiguous().numpy()
        codes, scales, zeros = map(torch.from_numpy, _round_rows(rows, costs, (1 << bits) - 1))
        part = pack(codes[:, :inputs].T, scales.T, zeros.T, group_of, bits)
        if whole is None:
            empty = {name: _for_panels(getattr(part, name), panels) for name in ("codes", "scales", "zeros")}
            whole = replace(part, outputs=outputs, **empty)  # type: ignore[arg-type]
        span = slice(number * slab_panels, (number + 1) * slab_panels)
        whole.codes[span], whole.scales[span], whole.zeros[span] = part.codes, part.scales, part.zeros
    assert whole is not None
    return whole


def _for_panels(part: torch.Tensor, panels: int) -> torch.Tensor:
    return part.new_empty((panels, *part.shape[1:]))


@kernel()
def _code(value: np.float32, scale: np.float32, zero: np.float32, top: np.float32) -> np.float32:
    return min(max(np.rint(value / scale + zero), np.float32(0)), top)


@kernel()
def _fit_group(values: Array, costs: Array, top: np.float32) -> tuple[np.float32, np.float32]:
    """The scale and zero with the least weighted error: round, fit a line to the codes, and repeat."""
    # The range includes 0, which keeps the zero small enough for 16 bits.
    low, high = min(values.min(), np.float32(0)), max(values.max(), np.float32(0))
    total_cost = costs.sum()
    mean = np.float32(0)
    for i in range(GROUP):
        mean += costs[i] * values[i] / total_cost

    best = (np.float32(np.inf), np.float32(np.nan), np.float32(0))  # NaN weights stay NaN
    for share in RANGES:
        scale = max((high - low) * np.float32(share) / top, np.float32(1e-7))
        zero = (top - (high + low) / scale) / np.float32(2)
        for _ in range(REFITS):
            error = code_sum = code_squares = covariance = np.float32(0)
            for i in range(GROUP):
                code = _code(values[i], scale, zero, top)
                miss, centred = scale * (code - zero) - values[i], code - zero
                error += costs[i] * miss * miss
                code_sum += costs[i] * centred
                code_squares += costs[i] * centred * centred
                covariance += costs[i] * centred * (values[i] - mean)
            if error < best[0] and abs(zero) <= 2 * top:
                best = (error, scale, zero)
            variance = code_squares - code_sum * code_sum / total_cost
            if variance <= 0 or covariance <= 0:
                break
            scale = covariance / variance
            zero += code_sum / total_cost - mean / scale
    return best[1], best[2]


@kernel(parallel=True)
def _round_rows(rows: Array, costs: Array, top: int) -> tuple[Array, Array, Array]:
    groups = rows.shape[1] // GROUP
    codes = np.empty(rows.shape, np.uint8)
    scales, zeros = np.empty((len(rows), groups), np.float32), np.empty((len(rows), groups), np.float32)
    for row in numba.prange(len(rows)):
        for group in range(groups):
            start = group * GROUP
            values = rows[row, start : start + GROUP]
            scale, zero = _fit_group(values, costs[start : start + GROUP], np.float32(top))
            scales[row, group], zeros[row, group] = scale, zero
            for i in range(GROUP):
                codes[row, start + i] = _code(values[i], scale, zero, np.float32(top))
    return codes, scales, zeros
