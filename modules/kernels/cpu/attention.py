"""Attention on the CPU, read straight from the paged KV cache. Arrays of heads hold `vectors.rows_of`.

A sequence with few new rows is computed a row at a time, and a row's result then does not depend on the others, to the
last bit. Its keys are split, so that every core has work however few the key heads are.
"""

import numba
import numpy as np

from ..batch import MASKED_ROWS
from ..kv_format import PAGE_TOKENS
from .jit import Array, contiguous, kernel
from .paging import Options, slot_of
from .pointwise import cap_softly
from .prefill_attention import OUT_OF_SIGHT, attend_block, weight_of
from .vectors import add_scaled, dot, fetch, load, page_of_floats, store, zeros_like

MIN_SPLIT_TOKENS = 4 * PAGE_TOKENS
# positions, indices, masks, sequence_of, starts, pasts
Rows = tuple[Array, Array, Array, Array, Array, Array]
# For each row, head and split: the values mixed by exp(score - highest score); and that score, and the weights' sum.
Partial = tuple[Array, Array]


@kernel()
def attend_splits(
    job: int, batch: Rows, tables: Array, queries: Array, pool: tuple[Array, Array], options: Options, partial: Partial
) -> None:
    """The heads that share a key, over one split of one row's keys, a page at a time."""
    (positions, indices, masks, sequence_of, starts, pasts), (window, scaling, cap), (mixed, sums) = (
        batch,
        options,
        partial,
    )
    key_heads, splits = len(pool[0]), mixed.shape[2]
    row, key_head, split = job // (splits * key_heads), job // splits % key_heads, job % splits
    sequence, group = sequence_of[row], queries.shape[1] // key_heads
    if starts[sequence + 1] - starts[sequence] > MASKED_ROWS:
        return
    oldest, end = max(0, positions[row] + 1 - window), indices[row] + 1
    share = max(MIN_SPLIT_TOKENS, (end - oldest + splits - 1) // splits)
    first, end = oldest + split * share, min(oldest + (split + 1) * share, end)
    heads = range(key_head * group, (key_head + 1) * group)
    for head in heads:
        sums[row, head, split, 0], sums[row, head, split, 1] = OUT_OF_SIGHT / 2, 0
        if first < end:
            store(mixed[row, head, split], zeros_like(load(queries[row, head])))

    keys, values, table = contiguous(pool[0][key_head]), contiguous(pool[1][key_head]), tables[sequence]
    all_scores = numba.carray(page_of_floats(), PAGE_TOKENS)
    while first < end:
        count, slot = min(end - first, PAGE_TOKENS - first % PAGE_TOKENS), np.int64(slot_of(table, first))
        ahead = np.int64(slot_of(table, min(first + count, end - 1))) - slot
        page_keys, page_values, scores = keys[slot:], values[slot:], all_scores[:count]
        for head in heads:
            query = load(queries[row, head])
            for i in range(count):
                if head == heads.start:
                    fetch(page_keys[i], ahead)
                    fetch(page_values[i], ahead)
                scores[i] = dot(query, load(page_keys[i])) * np.float32(scaling)
            if cap:
                cap_softly(scores, np.float32(cap))
            if masks[row]:
                _hide(scores, masks[row], first - pasts[sequence])
            shrink = _weigh(scores, sums[row, head, split])
            total = add_scaled(zeros_like(query), load(mixed[row, head, split]), shrink)
            for i in range(count):
                total = add_scaled(total, load(page_values[i]), scores[i])
            store(mixed[row, head, split], total)
        first += count


@kernel()
def _hide(scores: Array, mask: int, first_bit: int) -> None:
    for i in range(max(0, -first_bit), len(scores)):
        if mask >> (first_bit + i) & 1:
            scores[i] = OUT_OF_SIGHT


@kernel(inline=True)
def _weigh(scores: Array, sums: Array) -> np.float32:
    """Scores become exp(score - highest score). Returns by how much what was summed before shrinks."""
    highest, total = sums[0], np.float32(0)
    for i in range(len(scores)):
        highest = max(highest, scores[i])
    for i in range(len(scores)):
        scores[i] = weight_of(scores[i] - highest)
        total += scores[i]
    shrink = weight_of(sums[0] - highest)
    sums[0], sums[1] = highest, sums[1] * shrink + total
    return np.float32(shrink)


@kernel()
def finish(
    job: int,
    rows: Array,
    batch: Rows,
    tables: Array,
    queries: Array,
    pool: tuple[Array, Array],
    options: Options,
    partial: Partial,
    sinks: Array,
    out: Array,
    lanes: Array,
) -> None:
    """One head of some rows. Those of a short sequence have their splits joined, and a long one's attend together."""
    _, indices, _, sequence_of, starts, _ = batch
    width = lanes.itemsize // 4
    head, block = divmod(job, (rows[0] + width - 1) // width)
    row, last = block * width, min((block + 1) * width, rows[0])
    while row < last:
        sequence, key_head = sequence_of[row], head // (out.shape[1] // len(pool[0]))
        if starts[sequence + 1] - starts[sequence] <= MASKED_ROWS:
            _join(partial[0][row, head], partial[1][row, head], sinks[head], out[row, head])
            row += 1
            continue
        end, cache = min(last, starts[sequence + 1]), (pool[0][key_head], pool[1][key_head], tables[sequence])
        attend_block(queries[row:end, head], cache, indices[row], options, sinks[head], out[row:end, head], lanes)
        row = end


@kernel()
def _join(mixed: Array, sums: Array, sink: np.float32, out: np.void) -> None:
    top = sink
    for split in range(len(mixed)):
        top = max(top, sums[split, 0])
    joined, total = zeros_like(load(out)), weight_of(sink - top)
    for split in range(len(mixed)):
        if sums[split, 1] != 0:  # otherwise it is out of this row's sight
            share = weight_of(sums[split, 0] - top)
            joined, total = add_scaled(joined, load(mixed[split]), share), total + share * sums[split, 1]
    store(out, add_scaled(zeros_like(joined), joined, np.float32(1) / total))
