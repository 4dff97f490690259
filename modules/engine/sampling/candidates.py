"""The tokens that are still in the running, and the samplers that thin them out.

transformers' processors sort the whole vocabulary, which takes longer than a small model takes for
a token. So they are given only the few tokens that matter, and a cut that is one comparison is made here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import LogitsProcessor, TopPLogitsWarper

Logits = NDArray[np.float32]
Indices = NDArray[np.intp]

COLDEST = 1e-6  # below this temperature, dividing would overflow
FEW = 256  # sorting so many tokens costs next to nothing


@dataclass(frozen=True)
class Candidates:
    tokens: Indices  # in rising order
    logits: Logits

    @cached_property
    def weights(self) -> Logits:
        """Probabilities, scaled so that the best token has 1."""
        shifted: Logits = self.logits - self.logits.max()
        return np.exp(shifted, out=shifted)

    @property
    def probabilities(self) -> Logits:
        return np.asarray(self.weights / self.weights.sum())

    def only(self, kept: NDArray[np.bool_]) -> "Candidates":
        return self.at(np.flatnonzero(kept))

    def at(self, indices: Indices) -> "Candidates":
        indices = np.sort(indices)
        return Candidates(self.tokens[indices], self.logits[indices])

    def changed(self, tokens: Indices, change: Callable[[Logits, Indices], Logits]) -> "Candidates":
        """`change` is given the logits of those `tokens` that are still here, and their indices in `tokens`."""
        indices = np.searchsorted(self.tokens, tokens).clip(max=len(self.tokens) - 1)
        present = np.flatnonzero(self.tokens[indices] == tokens)
        logits = self.logits.copy()
        logits[indices[present]] = change(logits[indices[present]], present)
        return Candidates(self.tokens, logits)


def processed(processor: LogitsProcessor, logits: Logits) -> Logits:
    """To the processor, `logits` are a whole vocabulary, each token of which has been seen."""
    return np.asarray(processor(torch.arange(len(logits))[None], torch.from_numpy(logits)[None])[0])


def temperature(candidates: Candidates, heat: float) -> Candidates:
    if heat < COLDEST:
        return candidates.at(candidates.logits.argmax(axis=0, keepdims=True))
    return Candidates(candidates.tokens, candidates.logits * np.float32(1 / heat))


def top_k(candidates: Candidates, count: int) -> Candidates:
    if count >= len(candidates.tokens):
        return candidates
    return candidates.at(np.argpartition(candidates.logits, -count)[-count:])


def min_p(candidates: Candidates, share: float) -> Candidates:
    return candidates.only(candidates.logits >= candidates.logits.max() + np.float32(np.log(share)))


def top_p(candidates: Candidates, share: float, then_min_p: float = 0) -> Candidates:
    """A min-p that comes next cuts the same tail, so knowing it leaves even less to sort."""
    weights = candidates.weights
    total = float(weights.sum())
    # Tokens below the second floor cannot add up to the tail that is cut off, so they are in it.
    floor = min(1.0, max(then_min_p, (1 - share) * total / len(weights)))
    undecided, wanted = np.flatnonzero(weights >= floor), share * total
    if len(undecided) == 1 or weights[undecided].sum() <= wanted:
        return candidates.at(undecided)

    kept = []
    while len(undecided) > FEW:  # as in quickselect: go on with the side that the cut falls in
        is_high = weights[undecided] > weights[undecided].mean()
        high, low = undecided.compress(is_high), undecided.compress(~is_high)
        if not (len(high) and len(low)):
            break
        if (high_weight := float(weights[high].sum())) >= wanted:
            undecided = high
        else:
            kept.append(high)
            undecided, wanted = low, wanted - high_weight
    warper = TopPLogitsWarper(min(1.0, wanted / float(weights[undecided].sum())))
    kept.append(undecided[processed(warper, candidates.logits[undecided]) > -np.inf])
    return candidates.at(np.concatenate(kept))


def typical_p(candidates: Candidates, share: float) -> Candidates:
    """Keeps the tokens whose surprise is nearest to the expected one.

    That needs the entropy of all the candidates, so transformers cannot be given just a few.
    """
    probabilities = candidates.probabilities
    surprise = -np.log(probabilities.clip(min=np.finfo(np.float32).tiny))
    oddness = np.abs(surprise - (probabilities * surprise).sum())
    for width in (1, 2, 4, 8, np.inf):
        near = np.flatnonzero(oddness <= width)
        if probabilities[near].sum() > share:
            break
    near = near[np.argsort(oddness[near])]
    last = min(int(np.searchsorted(probabilities[near].cumsum(dtype=np.float64), share)), len(near) - 1)
    return candidates.only(oddness <= oddness[near[last]])


def top_n_sigma(candidates: Candidates, deviations: float) -> Candidates:
    """Keeps the logits within so many standard deviations of the best. Tokens that are ruled out do not count."""
    logits = candidates.logits
    spread = logits[logits > np.finfo(np.float16).min].std()
    return candidates.only(logits >= logits.max() - deviations * spread) if np.isfinite(spread) else candidates


def exclude_top_choices(candidates: Candidates, threshold: float, is_needed: Callable[[int], bool]) -> Candidates:
    """XTC: of the tokens that reach `threshold`, only the least likely stays, unless a needed one would go."""
    obvious = np.flatnonzero(candidates.probabilities >= max(threshold, 1e-3))  # 0 would leave the worst token alone
    excluded = obvious[np.argsort(candidates.logits[obvious])][1:]
    if any(map(is_needed, candidates.tokens[excluded].tolist())):
        return candidates
    return Candidates(np.delete(candidates.tokens, excluded), np.delete(candidates.logits, excluded))
