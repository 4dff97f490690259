"""Writing to the paged KV cache on the CPU. Arrays of heads hold `vectors.rows_of`."""

import numpy as np

from ..kv_format import PAGE_TOKENS
from .jit import Array, contiguous, kernel
from .pointwise import rows_of_job
from .vectors import load, store

# One head's keys and values [slots], and one sequence's block table.
Cache = tuple[Array, Array, Array]
# The window, the scaling and any soft cap.
Options = tuple[int, float, float]


@kernel(inline=True)
def slot_of(table: Array, index: int) -> int:
    page, offset = np.uint64(index) // np.uint64(PAGE_TOKENS), np.uint64(index) % np.uint64(PAGE_TOKENS)
    return np.uint64(table[page]) * np.uint64(PAGE_TOKENS) + offset  # type: ignore[return-value]


@kernel()
def rope_and_store(
    job: int,
    rows: Array,
    batch: tuple[Array, ...],
    tables: Array,
    heads: tuple[Array, Array, Array],
    rotary: tuple[int, int, float, int],
    angles: Array,
    pool: tuple[Array, Array],
) -> None:
    """A layer that borrows its keys and values has no heads of those."""
    positions, indices, sequence_of = batch
    (queries, keys, values), (size, is_interleaved, growth, growth_tokens) = heads, rotary
    for row in rows_of_job(job, rows):
        cos, sin = angles[row, 0, : size // 2], angles[row, 1, : size // 2]
        for head in range(queries.shape[1]):
            query = queries[row, head].values
            _turn(query, cos, sin, is_interleaved)
            if growth:
                factor = np.float32(1 + growth * np.log(1 + positions[row] // growth_tokens))
                for i in range(len(query)):
                    query[i] *= factor
        slot = slot_of(tables[sequence_of[row]], indices[row])
        for head in range(keys.shape[1]):
            _turn(keys[row, head].values, cos, sin, is_interleaved)
            store(pool[0][head, slot], load(keys[row, head]))
            store(pool[1][head, slot], load(values[row, head]))


@kernel(inline=True)
def _turn(lows: Array, cos: Array, sin: Array, is_interleaved: int) -> None:
    cos, sin, highs = contiguous(cos), contiguous(sin), lows[len(cos) :]
    if is_interleaved:
        for i in range(len(cos)):
            c, s, low, high = cos[i], sin[i], lows[2 * i], lows[2 * i + 1]
            lows[2 * i], lows[2 * i + 1] = low * c - high * s, high * c + low * s
    else:
        for i in range(len(cos)):
            c, s, low, high = cos[i], sin[i], lows[i], highs[i]
            lows[i], highs[i] = low * c - high * s, high * c + low * s
