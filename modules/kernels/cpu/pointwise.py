"""The small steps between the matmuls, each as one pass over float32 rows. See `Ops` for what they do."""

import math

import numpy as np

from .jit import Array, contiguous, kernel

ROWS_PER_JOB = 4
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


@kernel(inline=True)
def sigmoid(x: np.float32) -> np.float32:
    return np.float32(np.float32(1) / (np.float32(1) + exp(-x)))


@kernel()
def cap_softly(scores: Array, cap: np.float32) -> None:
    for i in range(len(scores)):
        scores[i] = cap * (np.float32(2) * sigmoid(scores[i] * (np.float32(2) / cap)) - np.float32(1))


@kernel(inline=True)
def rows_of_job(job: int, rows: Array) -> range:
    return range(job * ROWS_PER_JOB, min((job + 1) * ROWS_PER_JOB, rows[0]))


@kernel()
def norm(job: int, rows: Array, x: Array, weight: Array, epsilon: float, out: Array) -> None:
    for row in rows_of_job(job, rows):
        for group in range(x.shape[1]):
            values, target, squares = contiguous(x[row, group]), contiguous(out[row, group]), np.float32(0)
            for i in range(len(weight)):
                squares += values[i] * values[i]
            factor = np.float32(1 / np.sqrt(squares / len(weight) + epsilon))
            for i in range(len(weight)):
                target[i] = values[i] * factor * weight[i]


@kernel()
def add(job: int, rows: Array, x_rows: Array, x: Array, x_scale: float, y: Array, y_scale: float, out: Array) -> None:
    for row in rows_of_job(job, rows):
        first, second, target = contiguous(x[x_rows[row]]), contiguous(y[x_rows[row]]), contiguous(out[row])
        # A loop is vectorized only if its arrays are apart, or are plainly the same.
        if target.ctypes.data == first.ctypes.data:
            for i in range(len(target)):
                target[i] = target[i] * np.float32(x_scale) + second[i] * np.float32(y_scale)
        else:
            for i in range(len(target)):
                target[i] = first[i] * np.float32(x_scale) + second[i] * np.float32(y_scale)


@kernel()
def gate(job: int, rows: Array, gates: Array, ups: Array, activation: Array, out: Array) -> None:
    """`ups` may be empty."""
    slope, base, linear, cubic, shift, up_offset, limit = activation
    for row in rows_of_job(job, rows):
        for group in range(out.shape[1]):
            values, target = contiguous(gates[row, group]), contiguous(out[row, group])
            for i in range(len(values)):
                x = limit if values[i] > limit else values[i]
                target[i] = (slope * x + base) * sigmoid(x * (linear + cubic * x * x)) + shift
            target[len(values) :] = target[0]
            if len(ups):
                up = contiguous(ups[row, group])
                for i in range(len(up)):
                    target[i] *= (limit if up[i] > limit else -limit if up[i] < -limit else up[i]) + up_offset


@kernel()
def angles(job: int, rows: Array, positions: Array, frequencies: Array, magnitude: float, out: Array) -> None:
    for row in rows_of_job(job, rows):
        for i in range(len(frequencies)):
            turn = np.float32(positions[row]) * frequencies[i]
            out[row, 0, i], out[row, 1, i] = np.cos(turn) * magnitude, np.sin(turn) * magnitude
