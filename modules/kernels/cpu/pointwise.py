"""The small steps between the matmuls, each as one pass over float32 rows."""

import math

import numba
import numpy as np

from .jit import Array, kernel

# Both activations are x * sigmoid(a x + b x³), with these (a, b).
SILU = (1.0, 0.0)
GELU_TANH = (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))

# Beyond this, exp leaves the range of float32.
EXP_LIMIT = np.float32(87)
TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


@kernel(inline=True)
def exp(x: np.float32) -> np.float32:
    """Within 2e-7 for small `x`. The C library's cannot be used on whole vectors."""
    x = -EXP_LIMIT if x < -EXP_LIMIT else EXP_LIMIT if x > EXP_LIMIT else x
    doublings = np.rint(x * np.float32(1 / math.log(2)))
    rest, series = x - doublings * np.float32(math.log(2)), np.float32(0)
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    return np.float32(series * np.int32((np.int32(doublings) + 127) << 23).view(np.float32))


@kernel()
def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    """Each run of len(weight) values in `x` is normalised by itself."""
    rows = x.reshape(-1, len(weight))
    out = np.empty_like(rows)
    for row in range(len(rows)):
        squares = np.float32(0)
        for i in range(len(weight)):
            squares += rows[row, i] * rows[row, i]
        factor = np.float32(1 / np.sqrt(squares / len(weight) + epsilon))
        for i in range(len(weight)):
            out[row, i] = rows[row, i] * factor * weight[i]
    return out.reshape(x.shape)


@kernel(parallel=True)
def gated(gate_and_up: Array, linear: float, cubic: float) -> Array:
    """The activation of each row's first half, times its second half."""
    out = np.empty((len(gate_and_up), gate_and_up.shape[1] // 2), np.float32)
    if len(out) == 1:  # not worth waking the other threads
        _gate_row(gate_and_up[0], np.float32(linear), np.float32(cubic), out[0])
    else:
        for row in numba.prange(len(out)):
            _gate_row(gate_and_up[row], np.float32(linear), np.float32(cubic), out[row])
    return out


@kernel()
def _gate_row(gate: Array, linear: np.float32, cubic: np.float32, out: Array) -> None:
    up = gate[len(out) :]
    for i in range(len(out)):
        x = gate[i]
        out[i] = x * up[i] / (np.float32(1) + exp(-x * (linear + cubic * x * x)))
