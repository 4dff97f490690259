"""Routing to experts on the CPU. See `ops.Routes`."""

import numpy as np

from .jit import Array, contiguous, kernel
from .pointwise import exp, rows_of_job


@kernel()
def choose(job: int, rows: Array, logits: Array, normalizes: int, scales: Array, chosen: Array, weights: Array) -> None:
    """Uses up `logits`."""
    for row in rows_of_job(job, rows):
        odds, highest, total, kept = contiguous(logits[row]), np.float32(-np.inf), np.float32(0), np.float32(0)
        for i in range(len(odds)):
            highest = max(highest, odds[i])
        for i in range(len(odds)):
            odds[i] = exp(odds[i] - highest)
            total += odds[i]
        for choice in range(chosen.shape[1]):
            best = 0
            for i in range(len(odds)):
                if odds[i] > odds[best]:
                    best = i
            chosen[row, choice], weights[row, choice] = best, odds[best]
            kept += odds[best]
            odds[best] = -1
        for choice in range(chosen.shape[1]):
            weights[row, choice] *= scales[chosen[row, choice]] / (kept if normalizes else total)


@kernel()
def sort(_: int, rows: Array, places: Array, sources: Array, experts: Array, starts: Array, busy: Array) -> None:
    """A counting sort. At first `places` holds the experts that were chosen."""
    for expert in range(len(starts)):
        starts[expert] = 0
    for row in range(rows[0]):
        for choice in range(places.shape[1]):
            starts[places[row, choice] + 1] += 1
    busy[0] = pairs = 0
    for expert in range(len(starts) - 1):  # for now an expert's end is at its start, and moves as it is filled
        count = starts[expert + 1]
        if count:
            busy[0] += 1
            busy[busy[0]] = expert
        starts[expert + 1] = pairs
        pairs += count
    for row in range(rows[0]):
        for choice in range(places.shape[1]):
            expert = places[row, choice]
            places[row, choice] = place = starts[expert + 1]
            sources[place], experts[place], starts[expert + 1] = row, expert, place + 1


@kernel()
def combine(job: int, rows: Array, pairs: Array, places: Array, weights: Array, out: Array) -> None:
    for row in rows_of_job(job, rows):
        total = contiguous(out[row])
        for i in range(len(total)):
            total[i] = 0
        for choice in range(places.shape[1]):
            pair, weight = contiguous(pairs[places[row, choice]]), weights[row, choice]
            for i in range(len(total)):
                total[i] += pair[i] * weight
