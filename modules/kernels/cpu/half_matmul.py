"""Matmuls with 16-bit weights on the CPU, computed in float32.

Most processors cannot multiply 16-bit floats, and float32 weights would double both the memory
and the time of a token. So the weights stay as they are and are widened on the way in.
"""

import numba
import numpy as np
import torch
import torch.nn.functional as F

from .jit import Array, CpuMatmul, bits_of, can_run_kernels, kernel, widen

# With more rows than this, widening a tile once and calling BLAS is faster.
FEW_ROWS = 6
TILE_WEIGHTS = 1 << 20
# On x86, torch's usual BLAS leaves AMD's AVX-512 unused, and takes twice as long as oneDNN.
USES_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# oneDNN compiles and keeps megabytes for each shape, so rows are padded to few sizes.
ROW_STEP = 64


class HalfMatmul(CpuMatmul):
    """Shares the memory of its weight [outputs, inputs]."""

    def __init__(self, weight: torch.Tensor) -> None:
        self._weight = weight
        self._bits = bits_of(weight)

    def multiply(self, x: Array) -> Array:
        if len(x) <= FEW_ROWS and can_run_kernels():
            return np.asarray(_matmul(x, self._bits))
        rows, out = torch.from_numpy(x), torch.empty((len(x), len(self._weight)))
        if USES_ONEDNN and len(x) > ROW_STEP // 2:
            rows = F.pad(rows, (0, 0, 0, -len(x) % ROW_STEP)).to_mkldnn()
        outputs_per_tile = max(1, TILE_WEIGHTS // x.shape[1])
        for tile, target in zip(self._weight.split(outputs_per_tile), out.split(outputs_per_tile, 1), strict=True):
            target.copy_(F.linear(rows, tile.float()).to_dense()[: len(x)])
        return out.numpy()


@kernel()
def _dot_four(x: Array, a: Array, b: Array, c: Array, d: Array) -> tuple[np.float32, ...]:
    """Four weight rows at once: they share the loads of x, and keep four streams from memory busy."""
    sum_a = sum_b = sum_c = sum_d = np.float32(0)
    for i in range(len(x)):
        sum_a += x[i] * widen(a[i])
        sum_b += x[i] * widen(b[i])
        sum_c += x[i] * widen(c[i])
        sum_d += x[i] * widen(d[i])
    return sum_a, sum_b, sum_c, sum_d


@kernel(parallel=True)
def _matmul(x: Array, weight: Array) -> Array:
    out = np.empty((len(x), len(weight)), np.float32)
    quarter, last = (len(weight) + 3) // 4, len(weight) - 1
    for index in numba.prange(quarter):
        a = numba.int64(index)
        b, c, d = min(a + quarter, last), min(a + 2 * quarter, last), min(a + 3 * quarter, last)
        for row in range(len(x)):
            sums = _dot_four(x[row], weight[a], weight[b], weight[c], weight[d])
            out[row, a], out[row, b], out[row, c], out[row, d] = sums
    return out
