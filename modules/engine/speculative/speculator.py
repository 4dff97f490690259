"""Speculative decoding: which tokens to check beside the next one, and whether that pays.

A guess is accepted only if the sampler then picks that very token from the model's own logits, so
speculation changes how soon a reply is written, and not its text.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate, islice
from operator import mul
from typing import NamedTuple

from ..model_runner import ModelRunner
from ..sampling.sampler import Sampler
from .drafter import Drafted, Drafter, Target
from .guesses import NEWEST, Guesses
from .ngram import NgramProposer

# Tokens in one step, guesses included. The CPU kernel works on four at a time.
STEP_SIZES = (1, 2, 3, 4, 8, 12, 16, 24, 32)
# Speculation must promise this much more speed, since the promise is only an estimate. A recurrent model also copies
# its state, and computes a step's accepted tokens again if any was rejected.
MARGIN, RECURRENT_MARGIN = 1.03, 1.2
USUAL_REPLY_TOKENS = 128


class _Candidate(NamedTuple):
    chance: float  # that it and all before it are accepted
    depth: int
    is_runner_up: bool
    token: int


class Speculator:
    """Chooses the proposer and the number of guesses for each step of one reply."""

    def __init__(self, prompt: Sequence[int], runner: ModelRunner, draft: Drafter | None, sampler: Sampler) -> None:
        self._ngram, self._costs, self._draft, self._sampler = NgramProposer(prompt), runner.costs, draft, sampler
        self._margin = RECURRENT_MARGIN if runner.blocks.is_recurrent else MARGIN
        self._branches = 2 if runner.model.checks_trees else 1
        self._drafted: list[Drafted] = []
        self._written = 0

    def add(self, token: int) -> None:
        self._ngram.add(token)
        self._written += 1
        if self._draft:
            self._draft.acceptance.decay()
            for tokens, rates in self._drafted[:1]:
                for guess, rate in (*zip(tokens, rates, strict=False), (tokens[0], self._draft.acceptance)):
                    rate.note(guess == token)
                self._drafted = self._drafted[1:] if tokens[0] == token else []

    def propose(self, most: int, left_tokens: int, rows: int, alone: Target | None) -> Guesses:
        """The step has so many `rows` already. Only a sequence that runs `alone` gets the draft."""
        speed, count = self._fastest(self._ngram.probabilities(most), rows, seconds_each=0)
        self._drafted = []
        if (draft := self._draft) and alone:
            draft_speed, _ = self._fastest([draft.acceptance.probability] * most, rows, draft.costs.of(1))
            # A reply that has gone on for long is likely to go on for as long again.
            saved_seconds = min(left_tokens, USUAL_REPLY_TOKENS + self._written) * (1 / speed - 1 / draft_speed)
            if saved_seconds > 0 and saved_seconds >= draft.seconds_to_catch_up(alone.history):
                with closing(draft.guesses(alone, self._sampler)) as positions:
                    return self._tree(draft, islice(positions, most), most, rows, draft_speed)
        return Guesses.chain(self._ngram.propose(count))

    def _fastest(self, probabilities: list[float], rows: int, seconds_each: float) -> tuple[float, int]:
        """For a chain: the most tokens a second that can be expected, and the number of guesses that gives it."""
        options = [
            ((rows + expected) / (self._costs.of(rows + count) + seconds_each * count), count)
            for count, expected in _choices(list(accumulate(probabilities, mul)), rows)
        ]
        return max([(self._margin * rows / self._costs.of(rows), 0), *options[1:]])

    def _tree(self, draft: Drafter, positions: Iterator[Drafted], most: int, rows: int, speed: float) -> Guesses:
        """The draft goes on for as long as a further step of it promises more tokens than `speed` would give."""

        def best_of(chances: list[float]) -> tuple[float, int]:
            choices = _choices(sorted(chances, reverse=True)[:most], rows)
            return max((expected - speed * self._costs.of(rows + count), count) for count, expected in choices)

        candidates, reach, usual = list[_Candidate](), 1.0, draft.acceptance.probability
        for depth, drafted in enumerate(positions):
            self._drafted.append(drafted)
            for rank, (token, rate) in enumerate(zip(drafted.tokens[: self._branches], drafted.rates, strict=False)):
                candidates.append(_Candidate(reach * rate.probability, depth, bool(rank), token))
            reach *= drafted.rates[0].probability
            known, later = [each.chance for each in candidates], [reach * usual**step for step in range(1, 5)]
            price = speed * draft.costs.of(1)
            if all(best_of(known + later[:more])[0] - more * price <= best_of(known)[0] for more in range(1, 5)):
                break
        _, count = best_of([each.chance for each in candidates])
        chosen = sorted(candidates, key=lambda each: -each.chance)[:count]
        chosen.sort(key=lambda each: (each.is_runner_up, each.depth))
        return Guesses([each.token for each in chosen], [NEWEST + each.depth for each in chosen])


def _choices(chances: list[float], rows: int) -> list[tuple[int, float]]:
    """How many of these guesses a step might take, none first, and how many of those are expected to be accepted."""
    expected = list(accumulate(chances, initial=0.0))
    return [(count, expected[count]) for count in range(len(expected)) if not count or rows + count in STEP_SIZES]
