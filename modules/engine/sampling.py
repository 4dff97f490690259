"""Chooses the next token from the model's logits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..contracts.sampling import Sampling
from .detokenize import Vocabulary

Logits = NDArray[np.float32]


class Sampler:
    """Chooses the tokens of one reply, in order."""

    def __init__(self, sampling: Sampling, seed: int, vocabulary: Vocabulary) -> None:
        self._sampling, self._random = sampling, np.random.default_rng(seed)

    def pick(self, logits: Logits, history: Sequence[int]) -> int:
        tokens, probabilities = distribution(logits, history, self._sampling)
        return int(self._random.choice(tokens, p=probabilities))


def distribution(
    logits: Logits, history: Sequence[int], sampling: Sampling
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The tokens that may follow `history`, and their probabilities."""
    logits = _penalise(logits, history, sampling)
    if sampling.temperature == 0:
        return logits.argmax(axis=0, keepdims=True), np.ones(1)

    if 0 < sampling.top_k < len(logits):
        tokens = np.argpartition(logits, -sampling.top_k)[-sampling.top_k :]
        logits = logits[tokens]
    else:
        tokens = np.arange(len(logits))
    # The best token has weight 1.
    weights = np.exp((logits - logits.max()).astype(np.float64) / sampling.temperature)
    total = weights.sum()

    # Tokens below the second floor cannot add up to the tail that top-p cuts off, so they are in
    # it. With both floors applied first, only a small part of the vocabulary is ever sorted.
    floor = min(1.0, max(sampling.min_p, (1 - sampling.top_p) * total / len(weights)))
    kept = np.flatnonzero(weights >= floor)
    if sampling.top_p < 1:
        kept = kept[np.argsort(-weights[kept], kind="stable")]
        kept = kept[: np.searchsorted(weights[kept].cumsum(), sampling.top_p * total) + 1]
    return tokens[kept], weights[kept] / weights[kept].sum()


def _penalise(logits: Logits, history: Sequence[int], sampling: Sampling) -> Logits:
    if sampling.repetition_penalty == 1:
        return logits
    seen = np.unique(history[-sampling.repetition_penalty_range :])  # a range of 0 takes them all
    penalised = logits.copy()
    penalised[seen] *= np.where(logits[seen] > 0, 1 / sampling.repetition_penalty, sampling.repetition_penalty)
    return penalised
