"""Short convolutions and the gated delta rule on the CPU, a row at a time, so that no result depends on the chunk."""

import numpy as np

from .jit import Array, contiguous, kernel
from .pointwise import exp, sigmoid
from .vectors import add_scaled, fetch, load, store, zeros_like

CHANNELS_PER_JOB = 2048
COLUMNS_PER_JOB = 32
FETCH_AHEAD_ROWS = 16


@kernel()
def convolve(job: int, starts: Array, slots: Array, x: Array, weight: Array, histories: Array, out: Array) -> None:
    sequence, part = divmod(job, (x.shape[1] + CHANNELS_PER_JOB - 1) // CHANNELS_PER_JOB)
    low, high = part * CHANNELS_PER_JOB, (part + 1) * CHANNELS_PER_JOB
    first, end, history = starts[sequence], starts[sequence + 1], histories[slots[sequence]]
    kept = len(history)
    for row in range(first, end):
        total = contiguous(out[row, low:high])
        for i in range(len(total)):
            total[i] = 0
        for tap in range(kept + 1):
            values, factors = _input(x, history, first, row + tap - kept)[low:high], contiguous(weight[tap, low:high])
            for i in range(len(total)):
                total[i] += values[i] * factors[i]
    for row in range(kept):
        values, target = _input(x, history, first, end + row - kept)[low:high], contiguous(history[row, low:high])
        for i in range(len(target)):
            target[i] = values[i]


@kernel(inline=True)
def _input(x: Array, history: Array, first: int, row: int) -> Array:
    values: Array = contiguous(x[row] if row >= first else history[len(history) + row - first])
    return values


@kernel()
def delta_rule(
    job: int,
    starts: Array,
    slots: Array,
    inputs: tuple[Array, Array, Array],
    values: Array,
    is_tiled: int,
    constants: Array,
    states: Array,
    out: Array,
) -> None:
    """Some columns of one head of one sequence: few enough for their state to stay in the core's nearest cache.

    `values` and `out` are [rows, heads * parts], and `states` [slots, heads * parts, key], of `vectors.rows_of`.
    """
    queries_and_keys, betas, steps = inputs
    heads, size = constants.shape[1], states.shape[2]
    sequence, part = divmod(job, out.shape[1])
    head = part * heads // out.shape[1]
    key_heads = queries_and_keys.shape[1] // (2 * size)
    key_head = head % key_heads if is_tiled else head // (heads // key_heads)
    state = contiguous(states[slots[sequence], part])
    for row in range(starts[sequence], starts[sequence + 1]):
        query = contiguous(queries_and_keys[row, key_head * size :])[:size]
        key = contiguous(queries_and_keys[row, (key_heads + key_head) * size :])[:size]
        time, key_factor = steps[row, head] + constants[1, head], _inverse_length(key)
        decay = exp(-constants[0, head] * (time if time > 20 else np.log1p(np.exp(time))))

        recalled = nothing = zeros_like(load(values[row, part]))
        for i in range(size):
            fetch(state[i], FETCH_AHEAD_ROWS)
            recalled = add_scaled(recalled, load(state[i]), key[i])
        surprise = add_scaled(load(values[row, part]), recalled, -decay * key_factor)
        change, result = add_scaled(nothing, surprise, sigmoid(betas[row, head]) * key_factor), nothing
        for i in range(size):
            updated = add_scaled(add_scaled(nothing, change, key[i]), load(state[i]), decay)
            store(state[i], updated)
            result = add_scaled(result, updated, query[i])
        store(out[row, part], add_scaled(nothing, result, _inverse_length(query) / np.sqrt(np.float32(size))))


@kernel(inline=True)
def _inverse_length(x: Array) -> np.float32:
    squares = np.float32(1e-6)
    for i in range(len(x)):
        squares += x[i] * x[i]
    return np.float32(np.float32(1) / np.sqrt(squares))
