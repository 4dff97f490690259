"""Routing to experts in Triton. Nothing is read back, so a CUDA graph can hold it."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .pointwise import Strided, at


@triton.jit
def choose(
    rows: tensor,
    logits: Strided,
    scales: tensor,
    chosen: tensor,
    weights: tensor,
    experts: constexpr,
    used: constexpr,
    normalizes: constexpr,
    room: constexpr,
) -> None:
    row, expert = tl.program_id(0), tl.arange(0, room)
    if row < tl.load(rows):
        scores = tl.load(at(logits, row, 0) + expert, mask=expert < experts, other=-float("inf"))
        odds = tl.exp(scores - tl.max(scores))
        # Even if the logits are not numbers, a row must go to `used` different experts.
        left = tl.where(expert < experts, tl.where(odds >= 0, odds, 0), -1)
        rank = tl.full((room,), -1, tl.int32)
        for choice in range(used):
            is_best = expert == tl.argmax(left, 0)
            rank, left = tl.where(is_best, choice, rank), tl.where(is_best, -1, left)
        total = tl.sum(tl.where(rank >= 0, odds, 0) if normalizes else odds)
        tl.store(chosen + row * used + rank, expert, mask=rank >= 0)
        tl.store(weights + row * used + rank, odds / total * tl.load(scales + expert, mask=rank >= 0), mask=rank >= 0)


@triton.jit
def sort(
    rows: tensor,
    chosen: tensor,
    places: tensor,
    sources: tensor,
    experts: tensor,
    starts: tensor,
    used: constexpr,
    step: constexpr,
) -> None:
    """A counting sort, with a program for each expert and one for the end."""
    expert, pairs, place = tl.program_id(0), tl.load(rows) * used, 0
    for first in range(0, pairs, step):
        choice = first + tl.arange(0, step)
        place += tl.sum((tl.load(chosen + choice, mask=choice < pairs, other=expert) < expert).to(tl.int32))
    tl.store(starts + expert, place)
    for first in range(0, pairs, step):
        choice = first + tl.arange(0, step)
        is_mine = tl.load(chosen + choice, mask=choice < pairs, other=-1) == expert
        own = place + tl.cumsum(is_mine.to(tl.int32)) - 1
        tl.store(places + choice, own, mask=is_mine)
        tl.store(sources + own, choice // used, mask=is_mine)
        tl.store(experts + own, expert, mask=is_mine)
        place += tl.sum(is_mine.to(tl.int32))


@triton.jit
def combine(
    rows: tensor,
    pairs: Strided,
    places: tensor,
    weights: tensor,
    out: Strided,
    size: tensor,
    used: constexpr,
    step: constexpr,
) -> None:
    row, i = tl.program_id(0), tl.program_id(1) * step + tl.arange(0, step)
    if row < tl.load(rows):
        total = tl.zeros((step,), tl.float32)
        for choice in tl.static_range(used):
            pair = at(pairs, tl.load(places + row * used + choice), 0)
            total += tl.load(pair + i, mask=i < size) * tl.load(weights + row * used + choice)
        tl.store(at(out, row, 0) + i, total, mask=i < size)
