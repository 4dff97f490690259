"""Attention on the CPU, read straight from the paged KV cache. Arrays of heads hold `vectors.rows_of`.

Prefill, decode and guesses take the same steps, a page at a time, so a token's result does not depend on its chunk or
its neighbours, to the last bit. Pages are dealt out to several splits, so that every core has work.
"""

import numpy as np

from ..kv_format import PAGE_TOKENS
from .jit import Array, kernel
from .page_tile import MAX_TILE_QUERIES, highest_of, mix_page, score_page, tile_queries
from .paging import Cache, slot_of
from .pointwise import cap_softly, exp, rows_of_job
from .vectors import add_scaled, load, store, zeros_like

# So many rows pass by a page while it is in the core's nearest cache.
BLOCK_ROWS = 32
# A score this far below the best gets no weight, which spares the processor its slow, tiny numbers.
NEGLIGIBLE = np.float32(-60)
OUT_OF_SIGHT = np.float32(-1e30)

# rows, positions, indices, masks, sequence_of, pasts
Rows = tuple[Array, Array, Array, Array, Array, Array]
# The window, the scaling and any soft cap.
Options = tuple[int, float, float]
# For each key head, split and query: the values mixed by exp(score - highest score); that score, and the weights' sum.
Partial = tuple[Array, Array]


@kernel()
def attend(
    job: int, batch: Rows, tables: Array, queries: Array, cache: Cache, options: Options, partial: Partial
) -> None:
    """The heads that share a key, in one block of rows, over one split of their pages."""
    (rows, positions, indices, masks, sequence_of, pasts), (key_heads, splits) = batch, partial[0].shape[:2]
    part, block = divmod(job, (rows[0] + BLOCK_ROWS - 1) // BLOCK_ROWS)
    (key_head, split), group = divmod(part, splits), queries.shape[1] // key_heads
    keys, values, like = cache[0][key_head], cache[1][key_head], cache[2][key_head]
    row, last = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, rows[0])
    while row < last:
        sequence, end = sequence_of[row], row + 1
        while end < last and sequence_of[end] == sequence and positions[end] == indices[end]:  # not on a branch
            end += 1
        asking = np.empty((end - row) * group, queries.dtype)
        mixed, sums = partial[0][key_head, split, row * group :], partial[1][key_head, split, row * group :]
        for query in range(len(asking)):
            own = load(queries[row + query // group, key_head * group + query % group])
            store(asking[query], add_scaled(zeros_like(own), own, np.float32(options[1])))
            store(mixed[query], zeros_like(own))
            sums[query, 0], sums[query, 1] = OUT_OF_SIGHT / 2, 0

        table, first, newest = tables[sequence], positions[row], positions[end - 1]
        oldest_page, newest_page = max(0, first + 1 - options[0]) // PAGE_TOKENS, newest // PAGE_TOKENS
        scores = np.empty((MAX_TILE_QUERIES + 1, PAGE_TOKENS), np.float32)
        for page in range(oldest_page + (split - oldest_page) % splits, newest_page + 1, splits):
            held, tokens = table[page], min(PAGE_TOKENS, newest + 1 - page * PAGE_TOKENS)
            ahead = (table[min(page + splits, newest_page)] - held) * keys.strides[0]
            stored = keys[held], values[held]
            if first != indices[row] and page >= pasts[sequence] // PAGE_TOKENS:
                stored = _ancestors(keys, values, table, page, first, pasts[sequence], masks[row])
            place = (first - page * PAGE_TOKENS, group, tokens, ahead)
            _attend_page(asking, stored, like, place, options, scores, mixed, sums)
        row = end


@kernel()
def _ancestors(
    keys: Array, values: Array, table: Array, page: int, position: int, past: int, mask: int
) -> tuple[Array, Array]:
    """For a token in a tree of guesses: the page as it would be, had only its own branch been written."""
    own_keys, own_values, index = keys[table[page]].copy(), values[table[page]].copy(), past
    for target in range(past, position + 1):
        while mask >> (index - past) & 1:
            index += 1
        if target // PAGE_TOKENS == page:
            held, source = divmod(np.int64(slot_of(table, index)), PAGE_TOKENS)
            for i in range(len(own_keys)):
                own_keys[i, target % PAGE_TOKENS] = keys[held, i, source]
                own_values[target % PAGE_TOKENS, i] = values[held, source, i]
        index += 1
    return own_keys, own_values


@kernel(inline=True)
def _attend_page(
    asking: Array,
    stored: tuple[Array, Array],
    like: Array,
    place: tuple[int, int, int, int],
    options: Options,
    scores: Array,
    mixed: Array,
    sums: Array,
) -> None:
    """The first query's own token is at `own` of the page, which may be beyond it."""
    (own, group, tokens, ahead), (window, _, cap), shrinks = place, options, scores[MAX_TILE_QUERIES]
    keys, values, weights = _address(stored[0]), _address(stored[1]), _address(scores)
    for first in range(0, len(asking), tile_queries()):
        count, offset = min(tile_queries(), len(asking) - first), first * asking.itemsize
        score_page(like, (count, keys, ahead, _address(asking) + offset, weights))
        for query in range(first, first + count):
            if cap:
                cap_softly(scores[query - first], np.float32(cap))
            if own < PAGE_TOKENS or own + BLOCK_ROWS > window:
                _hide(scores[query - first], own + query // group, window)
            shrinks[query - first] = _weigh(scores[query - first], sums[query])
        mix_page(like, (count, values, ahead, weights, _address(shrinks), tokens, _address(mixed) + offset))


@kernel(inline=True)
def _address(array: Array) -> int:
    return int(np.int64(array.ctypes.data))


@kernel(inline=True)
def _hide(scores: Array, own: int, window: int) -> None:
    for key in range(PAGE_TOKENS):
        scores[key] = scores[key] if 0 <= own - key < window else OUT_OF_SIGHT


@kernel(inline=True)
def _weigh(scores: Array, sums: Array) -> np.float32:
    """Scores become exp(score - highest score). Returns by how much what was summed before shrinks."""
    highest, total = max(sums[0], highest_of(scores)), np.float32(0)
    for key in range(len(scores)):
        scores[key] = weight = _weight_of(scores[key] - highest)
        total += weight
    shrink = np.float32(1) if highest == sums[0] else _weight_of(sums[0] - highest)
    sums[0], sums[1] = highest, sums[1] * shrink + total
    return np.float32(shrink)


@kernel(inline=True)
def _weight_of(lag: np.float32) -> np.float32:
    return np.float32(0) if lag < NEGLIGIBLE else exp(lag)


@kernel()
def join_splits(job: int, rows: Array, partial: Partial, sinks: Array, out: Array) -> None:
    (mixed, sums), group = partial, out.shape[1] // len(partial[0])
    for row in rows_of_job(job, rows):
        for head in range(out.shape[1]):
            key_head, query, top = head // group, row * group + head % group, sinks[head]
            for split in range(mixed.shape[1]):
                top = max(top, sums[key_head, split, query, 0])
            joined, total = zeros_like(load(out[row, head])), _weight_of(sinks[head] - top)
            for split in range(mixed.shape[1]):
                share = _weight_of(sums[key_head, split, query, 0] - top)
                joined = add_scaled(joined, load(mixed[key_head, split, query]), share)
                total += share * sums[key_head, split, query, 1]
            store(out[row, head], add_scaled(zeros_like(joined), joined, np.float32(1) / total))
