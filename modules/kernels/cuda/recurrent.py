"""Short convolutions and the gated delta rule in Triton."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ..batch import Fields
from .pointwise import Strided, at


@triton.jit
def _inputs(
    x: Strided, history: tensor, first: tensor, row: tensor, channel: tensor, inside: tensor, size: tensor
) -> tensor:
    """Rows before the sequence's `first` come from the end of its history, to which `history` points."""
    new = tl.load(at(x, row, 0) + channel, mask=inside & (row >= first), other=0)
    return new + tl.load(history + (row - first) * size + channel, mask=inside & (row < first), other=0)


@triton.jit
def convolve(
    batch: Fields[tensor],
    x: Strided,
    weight: tensor,
    histories: tensor,
    out: Strided,
    size: tensor,
    taps: constexpr,
    tile_rows: constexpr,
    step: constexpr,
) -> None:
    """Only a sequence's first tile reads its history, so that one also keeps it up."""
    tile, sequence = tl.program_id(0), tl.program_id(2)
    first, end = tl.load(batch.starts + sequence), tl.load(batch.starts + sequence + 1)
    if first + tile * tile_rows >= end:
        return
    offset, channel = tl.arange(0, tile_rows)[:, None], tl.program_id(1) * step + tl.arange(0, step)[None, :]
    row, history = (
        first + tile * tile_rows + offset,
        histories + (tl.load(batch.state_slots + sequence) + 1) * (taps - 1) * size,
    )
    inside, total = (row < end) & (channel < size), tl.zeros((tile_rows, step), tl.float32)
    for tap in tl.static_range(taps):
        factors = tl.load(weight + tap * size + channel, mask=channel < size, other=0)
        total += _inputs(x, history, first, row + tap + 1 - taps, channel, inside, size) * factors
    tl.store(at(out, row, 0) + channel, total, mask=inside)
    if tile == 0:
        is_kept = (offset < taps - 1) & (channel < size)
        latest = _inputs(x, history, first, end + offset + 1 - taps, channel, is_kept, size)
        tl.debug_barrier()  # other threads read what this overwrites
        tl.store(history + (offset + 1 - taps) * size + channel, latest, mask=is_kept)


@triton.jit
def _unit(head: tensor, size: constexpr, room: constexpr) -> tensor:
    i = tl.arange(0, room)
    values = tl.load(head + i, mask=i < size, other=0)
    return (values * tl.rsqrt(tl.sum(values * values) + 1e-6))[None, :]


@triton.jit
def delta_rule(
    batch: Fields[tensor],
    mixed: Strided,
    betas: Strided,
    steps: Strided,
    constants: tensor,
    states: tensor,
    out: Strided,
    key_heads: constexpr,
    value_heads: constexpr,
    is_tiled: constexpr,
    key_size: constexpr,
    value_size: constexpr,
    room: constexpr,
    step: constexpr,
) -> None:
    """Some columns of one head's state stay in registers, while the sequence's rows pass through them."""
    head, sequence = tl.program_id(1), tl.program_id(2)
    first, end = tl.load(batch.starts + sequence), tl.load(batch.starts + sequence + 1)
    if first == end:
        return
    key_head = head % key_heads if is_tiled else head // (value_heads // key_heads)
    i, j = tl.arange(0, room)[None, :], tl.program_id(0) * step + tl.arange(0, step)
    place = (
        states + ((tl.load(batch.state_slots + sequence) * value_heads + head) * key_size + i) * value_size + j[:, None]
    )
    inside = (i < key_size) & (j < value_size)[:, None]
    state = tl.load(place, mask=inside, other=0)
    rate, bias = tl.load(constants + head), tl.load(constants + value_heads + head)
    for row in tl.range(first, end, num_stages=3):
        inputs = at(mixed, row, 0)
        query = _unit(inputs + key_head * key_size, key_size, room)
        key = _unit(inputs + (key_heads + key_head) * key_size, key_size, room)
        value = tl.load(inputs + 2 * key_heads * key_size + head * value_size + j, mask=j < value_size, other=0)
        time = tl.load(at(steps, row, 0) + head) + bias
        state *= tl.exp(-rate * tl.where(time > 20, time, tl.log(1 + tl.exp(time))))
        state += key * ((value - tl.sum(state * key, 1)) * tl.sigmoid(tl.load(at(betas, row, 0) + head)))[:, None]
        tl.store(at(out, row, head) + j, tl.sum(state * query, 1) * key_size**-0.5, mask=j < value_size)
    tl.store(place, state, mask=inside)
