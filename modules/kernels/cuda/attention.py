"""Flash attention over the paged KV cache in Triton. It reads keys as they are stored, and only those in sight."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .. import batch as batches
from .. import kv_format
from .pointwise import Strided, at

PAGE_TOKENS, MASKED_ROWS = constexpr(kv_format.PAGE_TOKENS), constexpr(batches.MASKED_ROWS)
OUT_OF_SIGHT = constexpr(-1e30)


@triton.jit
def _slot(table: tensor, index: tensor) -> tensor:
    return tl.load(table + index // PAGE_TOKENS) * PAGE_TOKENS + index % PAGE_TOKENS


@triton.jit
def _row_of(storage: tensor, slots: tensor, head: tensor, slot: tensor, size: constexpr) -> tensor:
    stored_size: constexpr = size + 4 if storage.dtype.element_ty == tl.int8 else size
    return storage + (head.to(tl.int64) * slots + slot) * stored_size


@triton.jit
def _read(row: tensor, size: constexpr, room: constexpr) -> tensor:
    """float16 [rows, room]."""
    i = tl.arange(0, room)[None, :]
    values = tl.load(row[:, None] + i) if size == room else tl.load(row[:, None] + i, mask=i < size, other=0)
    if row.dtype.element_ty == tl.int8:
        values = values.to(tl.float32) * tl.load((row + size).to(tl.pointer_type(tl.float32)))[:, None]
    return values.to(tl.float16)


@triton.jit
def _write(row: tensor, values: tensor, size: constexpr, room: constexpr) -> None:
    """Rounds as `kv_format.to_stored` does."""
    i = tl.arange(0, room)
    if row.dtype.element_ty == tl.int8:
        scale = tl.maximum(tl.max(tl.abs(values)) / 127, 1e-30)
        tl.store((row + size).to(tl.pointer_type(tl.float32)), scale)
        values = tl.floor(values / scale + 0.5)
    tl.store(row + i, values, mask=i < size)


@triton.jit
def _turned(
    head: tensor,
    angles: Strided,
    row: tensor,
    turned: constexpr,
    is_interleaved: constexpr,
    size: constexpr,
    room: constexpr,
) -> tensor:
    i = tl.arange(0, room)
    values = tl.load(head + i, mask=i < size, other=0)
    if turned:
        is_low = i % 2 == 0 if is_interleaved else i < turned // 2
        angle = i // 2 if is_interleaved else i % (turned // 2)
        apart: constexpr = 1 if is_interleaved else turned // 2
        other = tl.load(head + tl.where(is_low, i + apart, i - apart), mask=i < turned, other=0)
        cos = tl.load(at(angles, row, 0) + angle, mask=i < turned, other=1)
        sin = tl.load(at(angles, row, 1) + angle, mask=i < turned, other=0)
        values = values * cos + tl.where(is_low, -other, other) * sin
    return values


@triton.jit(do_not_specialize=["table_size", "slots"])
def rope_and_store(
    batch: batches.Fields[tensor],
    tables: tensor,
    table_size: tensor,
    queries: Strided,
    new_keys: Strided,
    new_values: Strided,
    angles: Strided,
    keys: tensor,
    values: tensor,
    slots: tensor,
    heads: constexpr,
    turned: constexpr,
    is_interleaved: constexpr,
    growth: constexpr,
    growth_tokens: constexpr,
    size: constexpr,
    room: constexpr,
) -> None:
    """A program for each query head, and then one for each key head."""
    row, head, i = tl.program_id(0), tl.program_id(1), tl.arange(0, room)
    if row >= tl.load(batch.rows):
        return
    if head < heads:
        query = _turned(at(queries, row, head), angles, row, turned, is_interleaved, size, room)
        if growth != 0:
            query *= 1 + growth * tl.log(1.0 + tl.load(batch.positions + row) // growth_tokens)
        tl.debug_barrier()  # other threads read what this overwrites
        tl.store(at(queries, row, head) + i, query, mask=i < size)
    elif new_keys is not None:
        slot = _slot(tables + tl.load(batch.sequence_of + row) * table_size, tl.load(batch.indices + row))
        key = _turned(at(new_keys, row, head - heads), angles, row, turned, is_interleaved, size, room)
        _write(_row_of(keys, slots, head - heads, slot, size), key, size, room)
        value = tl.load(at(new_values, row, head - heads) + i, mask=i < size, other=0)
        _write(_row_of(values, slots, head - heads, slot, size), value, size, room)


@triton.jit(do_not_specialize=["table_size", "slots", "window"])
def attend(
    batch: batches.Fields[tensor],
    tables: tensor,
    table_size: tensor,
    queries: Strided,
    keys: tensor,
    values: tensor,
    slots: tensor,
    sinks: tensor,
    out: Strided,  # [rows, heads * splits, size]
    log_totals: tensor,  # [rows, heads * splits]
    scaling: tensor,
    window: tensor,
    soft_cap: constexpr,
    group: constexpr,
    splits: constexpr,
    size: constexpr,
    room: constexpr,
    tile_queries: constexpr,
    tile_keys: constexpr,
) -> None:
    """A tile holds the heads that share a key, for as many of one sequence's rows as fit, over one split of its keys.

    The splits follow the sequence's length, so one CUDA graph serves every length.
    """
    tile, split = tl.program_id(0) // splits, tl.program_id(0) % splits
    key_head, sequence = tl.program_id(1), tl.program_id(2)
    first_row, end_row = tl.load(batch.starts + sequence), tl.load(batch.starts + sequence + 1)
    if first_row + tile * tile_queries // group >= end_row:
        return
    lane, i = tile * tile_queries + tl.arange(0, tile_queries), tl.arange(0, room)[None, :]
    is_used, head = first_row + lane // group < end_row, key_head * group + lane % group
    row = tl.minimum(first_row + lane // group, end_row - 1)
    query = tl.load(at(queries, row, head)[:, None] + i, mask=i < size, other=0)
    query = (query * scaling).to(tl.float16)
    last, oldest = tl.load(batch.indices + row), tl.load(batch.positions + row) + 1 - window
    masks, past = tl.load(batch.masks + row), tl.load(batch.pasts + sequence)

    begin, end = tl.maximum(tl.min(oldest), 0), tl.max(last) + 1
    share = tl.cdiv(end - begin, splits * tile_keys) * tile_keys
    highest = tl.maximum(tl.where(split == 0, tl.load(sinks + head), OUT_OF_SIGHT), OUT_OF_SIGHT)
    total = tl.where(highest > OUT_OF_SIGHT, 1.0, 0.0)
    mixed = tl.zeros((tile_queries, room), tl.float32)
    for first in range(begin + split * share, tl.minimum(begin + (split + 1) * share, end), tile_keys):
        index = first + tl.arange(0, tile_keys)
        slot = _slot(tables + sequence * table_size, tl.minimum(index, end - 1))
        scores = tl.dot(query, _read(_row_of(keys, slots, key_head, slot, size), size, room).T)
        if soft_cap != 0:
            scores = soft_cap * (2 * tl.sigmoid(scores * (2 / soft_cap)) - 1)
        bit = tl.where((index >= past) & (index < past + MASKED_ROWS), 1 << ((index - past) & (MASKED_ROWS - 1)), 0)
        in_reach = (index[None, :] <= last[:, None]) & (index[None, :] >= oldest[:, None])
        scores = tl.where(in_reach & ((masks[:, None] & bit[None, :]) == 0), scores, -float("inf"))
        raised = tl.maximum(highest, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - raised[:, None]), tl.exp(highest - raised)
        highest, total = raised, total * shrink + tl.sum(weights, 1)
        value = _read(_row_of(values, slots, key_head, slot, size), size, room)
        mixed = tl.dot(weights.to(tl.float16), value, mixed * shrink[:, None])

    total += 1e-30  # a split may have nothing in sight
    place = head * splits + split
    tl.store(at(out, row, place)[:, None] + i, mixed / total[:, None], mask=is_used[:, None] & (i < size))
    if splits > 1:
        tl.store(log_totals + row * tl.num_programs(1) * group * splits + place, highest + tl.log(total), mask=is_used)


@triton.jit
def join_splits(
    rows: tensor, mixed: Strided, log_totals: tensor, out: Strided, splits: constexpr, size: constexpr, room: constexpr
) -> None:
    row, head, i = tl.program_id(0), tl.program_id(1), tl.arange(0, room)
    if row < tl.load(rows):
        place = head * splits + tl.arange(0, splits)
        log_total = tl.load(log_totals + row * tl.num_programs(1) * splits + place)
        share = tl.exp(log_total - tl.max(log_total))
        parts = tl.load(at(mixed, row, place)[:, None] + i[None, :], mask=i[None, :] < size, other=0)
        tl.store(at(out, row, head) + i, tl.sum(parts * share[:, None], 0) / tl.sum(share), mask=i < size)
