"""Speculative decoding: which tokens to verify beside the next one, and whether that pays.

A proposal is accepted only if the sampler then picks that very token from the model's own logits, so
speculation changes how soon a reply is written, and not the chance of any text.
"""

from collections.abc import Sequence
from itertools import accumulate, cycle, islice
from operator import mul

from ...contracts.generation import Cancel
from ...contracts.tokens import searchable
from ..step_costs import StepCosts
from .acceptance_rate import AcceptanceRate
from .draft_model import DraftModel

# Tokens in one forward pass, proposals included. The CPU kernel works on four at a time.
STEP_SIZES = (1, 2, 3, 4, 8, 12, 16, 24, 32)
# Speculation must promise this much more speed, since the promise is only an estimate.
MARGIN = 1.03
# By the length of a run of tokens that has been seen before: the chance that it goes on as it did then.
ACCEPTANCE_BY_MATCH = {1: 0.1, 2: 0.25, 3: 0.4, 4: 0.55, 6: 0.7, 8: 0.8, 16: 0.9, 32: 0.95}


class NgramProposer:
    """Proposes that the newest tokens go on as they did before. It learns from every token, proposed or not."""

    def __init__(self, ids: Sequence[int]) -> None:
        self._acceptance = {length: AcceptanceRate(prior) for length, prior in ACCEPTANCE_BY_MATCH.items()}
        self._text = searchable(ids)
        self._match, self._sequel = 0, 0

    def add(self, token: int) -> None:
        if self._match:
            self._acceptance[self._match].note(self._text[self._sequel] == chr(token))
        self._text = text = self._text + chr(token)
        self._match = 0
        for length in ACCEPTANCE_BY_MATCH:
            if (found := text.rfind(text[-length:], 0, -1)) < 0:
                break
            self._match, self._sequel = length, found + length

    def probabilities(self, count: int) -> list[float]:
        """For each proposal, the probability that it is accepted if those before it are."""
        lengths = range(self._match, self._match + count) if self._match else ()
        return [
            self._acceptance[max(known for known in self._acceptance if known <= length)].probability
            for length in lengths
        ]

    def propose(self, count: int) -> list[int]:
        # A run that reaches the present is a pattern that repeats.
        return list(map(ord, islice(cycle(self._text[self._sequel : self._sequel + count]), count)))


class Speculator:
    """Chooses the proposer and the number of proposals for each step of one reply."""

    def __init__(self, prompt: Sequence[int], costs: StepCosts, draft: DraftModel | None) -> None:
        self._ngram, self._costs, self._draft = NgramProposer(prompt), costs, draft
        self._drafted: list[int] = []

    def add(self, token: int) -> None:
        self._ngram.add(token)
        if self._draft:
            self._draft.acceptance.decay()
            if self._drafted:
                self._draft.acceptance.note(is_accepted := self._drafted[0] == token)
                self._drafted = self._drafted[1:] if is_accepted else []

    def propose(self, history: list[int], most: int, cancel: Cancel) -> list[int]:
        most = min(most, STEP_SIZES[-1] - 1)
        speed, count = self._best(self._ngram.probabilities(most), seconds_each=0)
        if draft := self._draft:
            draft_speed, draft_count = self._best([draft.acceptance.probability] * most, draft.runner.costs.of(1))
            if draft_speed > speed:
                self._drafted = draft.propose(history, draft_count, cancel)
                return self._drafted
        return self._ngram.propose(count)

    def _best(self, probabilities: list[float], seconds_each: float) -> tuple[float, int]:
        """The most tokens a second that can be expected, and the number of proposals that gives it."""
        expected = list(accumulate(accumulate(probabilities, mul), initial=1.0))
        options = [
            (expected[size - 1] / (self._costs.of(size) + seconds_each * (size - 1)), size - 1)
            for size in STEP_SIZES[1:]
            if size <= len(expected)
        ]
        return max([(MARGIN / self._costs.of(1), 0), *options])
