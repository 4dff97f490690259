"""Attention for a few tokens on the CPU, read straight from the cache. Arrays hold `vectors.rows_of`.

A token's result does not depend on how many others are computed with it, to the last bit.
"""

import numba
import numpy as np

from .jit import Array, kernel
from .pointwise import exp
from .vectors import add_scaled, dot, fetch, load, store, zeros_like

# The cache is cut into spans so that every core has work, however few the key heads are.
SPAN_TOKENS_A_HEAD, MAX_SPAN_TOKENS = 128, 2048
# A core reads memory faster in several places at once.
STREAMS = 4
FETCH_AHEAD_TOKENS = 8


@kernel(parallel=True)
def rotate_and_store(heads: Array, cos: Array, sin: Array, keys: Array, values: Array, start: int) -> None:
    """`heads` [tokens, query heads + key heads + value heads] are rotated in place, and join the cache at `start`."""
    if len(heads) == 1:  # not worth waking the other threads
        for key_head in range(len(keys)):
            _rotate_and_store_group(heads, cos, sin, keys, values, start, key_head)
    else:
        for job in numba.prange(len(keys)):
            _rotate_and_store_group(heads, cos, sin, keys, values, start, np.int64(job))


@kernel()
def _rotate_and_store_group(
    heads: Array, cos: Array, sin: Array, keys: Array, values: Array, start: int, key_head: int
) -> None:
    """A key, its value, and the queries that share them."""
    first_key = heads.shape[1] - 2 * len(keys)
    group, half, key = first_key // len(keys), cos.shape[1] // 2, first_key + key_head
    for token in range(len(heads)):
        for member in range(group + 1):
            lows = heads[token, key_head * group + member if member < group else key].values
            highs = lows[half:]
            for i in range(half):
                c, s, low, high = cos[token, i], sin[token, i], lows[i], highs[i]
                lows[i], highs[i] = low * c - high * s, high * c + low * s
        store(keys[key_head, start + token], load(heads[token, key]))
        store(values[key_head, start + token], load(heads[token, key + len(keys)]))


@kernel(parallel=True)
def attend(queries: Array, heads: int, keys: Array, values: Array, start: int, window: int, scaling: float) -> Array:
    """The first `heads` of `queries` [tokens, heads] over the cache [key heads, slots].

    The tokens are in the slots from `start` on. Each sees `window` slots, up to its own.
    """
    tokens, group = len(queries), heads // len(keys)
    span_tokens = min(SPAN_TOKENS_A_HEAD * len(keys), MAX_SPAN_TOKENS)
    first_span = max(0, start + 1 - window) // span_tokens
    spans = (start + tokens - 1) // span_tokens + 1 - first_span
    mixed = _empty_rows((tokens, heads, spans), queries)
    highest, totals = np.empty(mixed.shape, np.float32), np.empty(mixed.shape, np.float32)
    for job in numba.prange(len(keys) * spans):
        key_head, span = divmod(np.int64(job), spans)
        begin, scores = (first_span + span) * span_tokens, np.empty(span_tokens, np.float32)
        for token in range(tokens):
            end = start + token + 1
            slots = max(begin, end - window), min(begin + span_tokens, end)
            for head in range(key_head * group, (key_head + 1) * group):
                highest[token, head, span], totals[token, head, span] = _attend_span(
                    queries[token, head], keys, values, key_head, slots, scaling, scores, mixed[token, head, span]
                )
    joined: Array = _join_spans(mixed, highest, totals)
    return joined


@kernel()
def _empty_rows(shape: tuple[int, ...], like: Array) -> Array:
    """Numba cannot allocate records in a parallel function."""
    return np.empty(shape, like.dtype)


@kernel()
def _attend_span(
    query_row: np.void,
    keys: Array,
    values: Array,
    head: int,
    slots: tuple[int, int],
    scaling: float,
    scores: Array,
    out: np.void,
) -> tuple[np.float32, np.float32]:
    """Mix the values by exp(score - highest score). Returns that score, and the sum of the weights."""
    query, first, count = load(query_row), slots[0], slots[1] - slots[0]
    highest, total, stride = np.float32(-np.inf), np.float32(0), (count + STREAMS - 1) // STREAMS
    for step in range(stride):
        for stream in range(STREAMS):
            i = step + stream * stride
            if i < count:
                key = keys[head, np.uint64(first + i)]
                fetch(key, FETCH_AHEAD_TOKENS)
                scores[np.uint64(i)] = score = dot(query, load(key)) * np.float32(scaling)
                highest = max(highest, score)
    for i in range(count):
        scores[i] = exp(scores[i] - highest)
        total += scores[i]
    mixed = zeros_like(query)
    for step in range(stride):
        for stream in range(STREAMS):
            i = step + stream * stride
            if i < count:
                value = values[head, np.uint64(first + i)]
                fetch(value, FETCH_AHEAD_TOKENS)
                mixed = add_scaled(mixed, load(value), scores[np.uint64(i)])
    store(out, mixed)
    return highest, total


@kernel()
def _join_spans(mixed: Array, highest: Array, totals: Array) -> Array:
    out = np.empty(mixed.shape[:2], mixed.dtype)
    for token, head in np.ndindex(out.shape):
        top = np.float32(-np.inf)
        for score in highest[token, head]:
            top = max(top, score)
        joined, total = zeros_like(load(mixed[token, head, 0])), np.float32(0)
        for span in range(mixed.shape[2]):
            if totals[token, head, span] != 0:  # otherwise it is out of this token's sight
                share = exp(highest[token, head, span] - top)
                joined = add_scaled(joined, load(mixed[token, head, span]), share)
                total += share * totals[token, head, span]
        store(out[token, head], add_scaled(zeros_like(joined), joined, np.float32(1) / total))
    return out
