"""What guesses new text: a draft model, or a draft head."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import torch

from ..cache.blocks import BlockTable
from ..model import ShouldStop
from ..sampling.sampler import Sampler
from ..step_costs import StepCosts
from .acceptance_rate import AcceptanceRate

PRIOR_ACCEPTANCE = 0.7
# By the chance that the draft itself gave its choice, in so many bands: how often that is kept, and its runner-up.
PRIORS_BY_CONFIDENCE = ((0.35, 0.15), (0.55, 0.15), (0.65, 0.15), (0.75, 0.1), (0.9, 0.05))


class Drafted(NamedTuple):
    """The best one or two tokens for one position, and how often each such is accepted."""

    tokens: Sequence[int]
    rates: Sequence[AcceptanceRate]


class Target(NamedTuple):
    """Where the target model stands in a sequence that runs alone."""

    history: list[int]
    table: BlockTable
    hidden: torch.Tensor | None  # what its newest token was picked from, if it has a draft head
    should_stop: ShouldStop


class Drafter(ABC):
    def __init__(self, costs: StepCosts) -> None:
        self.costs, self.acceptance = costs, AcceptanceRate(PRIOR_ACCEPTANCE)
        self._rates = [list(map(AcceptanceRate, priors)) for priors in PRIORS_BY_CONFIDENCE]

    def prefill(self, ids: list[int]) -> Iterator[torch.Tensor]:
        """Gets ready for a sequence that begins so, a chunk at a time."""
        return iter(())

    def seconds_to_catch_up(self, history: list[int]) -> float:
        return 0

    def guesses(self, target: Target, sampler: Sampler) -> Generator[Drafted]:
        """One position after another, each with the noise that the target will sample with."""
        guessed: list[int] = []
        steps = self._logits(target, guessed)
        try:
            for logits in steps:
                if not (best := sampler.best_two(logits.numpy(), [*target.history, *guessed])):
                    return
                tokens, confidence = best
                yield Drafted(tokens, self._rates[min(int(confidence * len(self._rates)), len(self._rates) - 1)])
                guessed.append(tokens[0])
        finally:
            steps.close()

    @abstractmethod
    def _logits(self, target: Target, guessed: list[int]) -> Generator[torch.Tensor]:
        """Those after the history, and then those after each token that has meanwhile joined `guessed`."""
