"""Mirostat (Basu and others, 2021), which steers a text towards an even amount of surprise."""

import math

import numpy as np

from ...contracts.sampling import Sampling
from .candidates import Candidates, top_k

FITTED_TOKENS = 100


class Mirostat:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._limit_bits = 2 * sampling.mirostat_tau  # the paper's mu

    def cut(self, candidates: Candidates, vocabulary_size: int) -> Candidates:
        if self._sampling.mirostat_mode == 1:
            return top_k(candidates, self._count_for_limit(candidates, vocabulary_size))
        probabilities = candidates.probabilities
        return candidates.only(probabilities >= min(2.0 ** -max(self._limit_bits, 0), float(probabilities.max())))

    def learn(self, probability: float) -> None:
        """From the probability, after the cut, of the token that was drawn."""
        self._limit_bits -= self._sampling.mirostat_eta * (-math.log2(probability) - self._sampling.mirostat_tau)

    def _count_for_limit(self, candidates: Candidates, vocabulary_size: int) -> int:
        """Version 1 fits Zipf's law to the likeliest tokens, and solves it for a top-k."""
        best = np.sort(top_k(candidates, FITTED_TOKENS).logits)[::-1].astype(np.float64)
        best = best[np.isfinite(best)]
        rank_steps = np.diff(np.log(np.arange(1, len(best) + 1)))
        if (slope := float(rank_steps @ -np.diff(best))) <= 0:  # one token, or all alike
            return vocabulary_size
        exponent = slope / float(rank_steps @ rank_steps)
        excess = exponent - 1 or 1e-9
        count_bits = (math.log2(excess / (1 - vocabulary_size**-excess)) + self._limit_bits) / exponent
        return max(1, int(2 ** min(count_bits, math.log2(vocabulary_size) + 1)))
