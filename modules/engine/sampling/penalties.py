"""The samplers that make it harder to say the same again."""

from collections.abc import Callable, Sequence

import numpy as np
from transformers import RepetitionPenaltyLogitsProcessor

from ...contracts.sampling import Sampling
from .candidates import Candidates, Indices, processed

# By this length DRY's penalty is as good as a ban, so longer repeats are not followed back.
LONGEST_REPEAT = 50


def repetition(candidates: Candidates, recent: Sequence[int], penalty: float) -> Candidates:
    processor = RepetitionPenaltyLogitsProcessor(float(penalty))
    return candidates.changed(np.unique(np.array(recent, np.intp)), lambda logits, _: processed(processor, logits))


def for_use(candidates: Candidates, reply: Sequence[int], *, once: float = 0, each_time: float = 0) -> Candidates:
    """The presence and frequency penalties."""
    used, counts = np.unique(np.array(reply, np.intp), return_counts=True)
    return _lowered(candidates, used, (once + each_time * counts).tolist())


def dry(
    candidates: Candidates, recent: Sequence[int], sampling: Sampling, is_breaker: Callable[[int], bool]
) -> Candidates:
    """A token that would carry on a phrase said before costs more the longer the phrase."""
    penalties = {
        token: sampling.dry_multiplier * sampling.dry_base ** (length - sampling.dry_allowed_length)
        for token, length in _repeats(np.array(recent, np.intp), is_breaker).items()
        if length >= sampling.dry_allowed_length and not is_breaker(token)
    }
    return _lowered(candidates, np.array([*penalties], np.intp), [*penalties.values()]) if penalties else candidates


def _repeats(recent: Indices, is_breaker: Callable[[int], bool]) -> dict[int, int]:
    """For each token, the length of the longest ending of `recent` that it has followed before."""
    lengths: dict[int, int] = {}
    followers = np.arange(len(recent))
    for length, token in enumerate(recent[::-1][:LONGEST_REPEAT].tolist(), start=1):
        followers = followers[followers >= length]
        followers = followers[recent[followers - length] == token]
        if not len(followers) or is_breaker(token):
            break
        lengths |= dict.fromkeys(recent[followers].tolist(), length)
    return lengths


def _lowered(candidates: Candidates, tokens: Indices, amounts: Sequence[float]) -> Candidates:
    return candidates.changed(tokens, lambda logits, present: logits - np.array(amounts, np.float32)[present])
