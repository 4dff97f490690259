"""Writing to the paged KV cache on the CPU. Arrays of heads hold `vectors.rows_of`.

Each page of keys is held transposed, so that one vector of attention's scores is for all of its tokens.
"""

import numpy as np
import torch

from ..kv_format import PAGE_TOKENS
from ..ops import Pool
from .jit import Array, contiguous, kernel
from .pointwise import rows_of_job
from .vectors import load, rows_of, store

# For each head: keys [pages, stored size, tokens], values [pages, tokens, stored size], and those again as rows.
Cache = tuple[Array, Array, Array]


def cache_of(pool: Pool) -> Cache:
    heads, _, size = pool.keys.shape
    keys, values = (part.view(torch.int16 if part.itemsize == 2 else torch.int8).numpy() for part in pool)
    return (
        keys.reshape(heads, -1, size, PAGE_TOKENS),
        values.reshape(heads, -1, PAGE_TOKENS, size),
        rows_of(pool.values),
    )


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
    cache: Cache,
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
        page, token = divmod(slot, np.uint64(PAGE_TOKENS))
        for head in range(keys.shape[1]):
            _turn(keys[row, head].values, cos, sin, is_interleaved)
            store(cache[2][head, slot], load(keys[row, head]))  # rounded in the value's place
            for i in range(cache[0].shape[2]):
                cache[0][head, page, i, token] = cache[1][head, page, token, i]
            store(cache[2][head, slot], load(values[row, head]))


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
