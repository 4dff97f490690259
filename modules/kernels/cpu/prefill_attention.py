"""Attention for a chunk of prefill on the CPU, a tile of the cache at a time.

Each lane of a vector belongs to one query, so both matmuls and the softmax between them work on
whole vectors, and no sum runs across lanes.
"""

from functools import cache

import numpy as np
import torch

from .instructions import best_for
from .jit import Array, kernel, processor_features
from .paging import Cache, Options, slot_of
from .pointwise import cap_softly, exp
from .vectors import add_scaled, load, row_type, store

TILE_KEYS = 64
# Vectors of sums that stay in registers together.
SUMS = 4
# A score this far below the best gets no weight, which spares the processor its slow, tiny numbers.
NEGLIGIBLE = np.float32(-60)
OUT_OF_SIGHT = np.float32(-1e30)


@cache
def query_lanes() -> Array:
    """Its type tells the kernel how many queries go together."""
    isa = best_for(processor_features())
    vectors = 1 << (isa.accumulators // SUMS).bit_length() - 1  # LLVM splits only powers of two well
    return np.empty(0, row_type(torch.float32, isa.lanes * vectors))


@kernel()
def attend_block(
    queries: Array, cache: Cache, start: int, options: Options, sink: np.float32, out: Array, lanes: Array
) -> None:
    """One head of a sequence's tokens from index `start` on."""
    (keys, values, table), (window, scaling, cap) = cache, options
    size, width, end = queries.itemsize // 4, lanes.itemsize // 4, start + len(queries)
    # Row i holds the i-th number of every query.
    asking, mixed = np.zeros(size, lanes.dtype), np.zeros(size + -size % SUMS, lanes.dtype)
    for lane in range(len(queries)):
        for i in range(size):
            asking[i].values[lane] = queries[lane].values[i] * np.float32(scaling)
    tile, weights = np.zeros(TILE_KEYS, queries.dtype), np.empty(TILE_KEYS, lanes.dtype)
    numbers, scores = tile.view(np.float32).reshape(-1, size), weights.view(np.float32).reshape(-1, width)
    highest = np.full(width, max(sink, OUT_OF_SIGHT / np.float32(2)))
    totals = np.full(width, np.float32(sink > OUT_OF_SIGHT))

    for first in range(max(0, start + 1 - window), end, TILE_KEYS):
        _widen(keys, table, first, end, tile)
        scores[:] = 0
        _add_products(weights, numbers, asking)
        if cap:
            cap_softly(weights.view(np.float32), np.float32(cap))
        if first + TILE_KEYS > start or first < end - window:
            _hide(scores, start - first, window)
        _weigh(weights, highest, totals, mixed)
        _widen(values, table, first, end, tile)
        _add_products(mixed, numbers.T, weights)

    for lane in range(len(queries)):
        for i in range(size):
            out[lane].values[i] = mixed[i].values[lane] / totals[lane]


@kernel()
def _widen(stored: Array, table: Array, first: int, end: int, tile: Array) -> None:
    for key in range(min(end - first, TILE_KEYS)):
        store(tile[key], load(stored[slot_of(table, first + key)]))


@kernel()
def _add_products(out: Array, factors: Array, rows: Array) -> None:
    """out += factors @ rows"""
    last = len(factors) - 1
    for i in range(0, len(out), SUMS):
        of_a, of_b, of_c, of_d = (
            factors[i],
            factors[min(i + 1, last)],
            factors[min(i + 2, last)],
            factors[min(i + 3, last)],
        )
        a, b, c, d = load(out[i]), load(out[i + 1]), load(out[i + 2]), load(out[i + 3])
        for k in range(len(rows)):
            row = load(rows[k])
            a, b = add_scaled(a, row, of_a[k]), add_scaled(b, row, of_b[k])
            c, d = add_scaled(c, row, of_c[k]), add_scaled(d, row, of_d[k])
        store(out[i], a)
        store(out[i + 1], b)
        store(out[i + 2], c)
        store(out[i + 3], d)


@kernel()
def _hide(scores: Array, own_key: int, window: int) -> None:
    """The first lane's token is at `own_key` of the tile."""
    for key in range(TILE_KEYS):
        for lane in range(scores.shape[1]):
            if not 0 <= own_key + lane - key < window:
                scores[key, lane] = OUT_OF_SIGHT


@kernel()
def _weigh(weights: Array, highest: Array, totals: Array, mixed: Array) -> None:
    """Scores become exp(score - highest score). Where that has risen, what was summed before shrinks."""
    shrink = highest.copy()
    for row in weights:
        for lane in range(len(row.values)):
            highest[lane] = max(highest[lane], row.values[lane])
    for lane in range(len(shrink)):
        shrink[lane] = weight_of(shrink[lane] - highest[lane])
        totals[lane] *= shrink[lane]
    for row in mixed:
        for lane in range(len(row.values)):
            row.values[lane] *= shrink[lane]
    for row in weights:
        for lane in range(len(row.values)):
            row.values[lane] = weight = weight_of(row.values[lane] - highest[lane])
            totals[lane] += weight


@kernel(inline=True)
def weight_of(lag: np.float32) -> np.float32:
    return np.float32(0) if lag < NEGLIGIBLE else exp(lag)
