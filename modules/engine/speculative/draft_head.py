"""Multi-token prediction: guesses from the model's own last hidden state and KV cache."""

from collections.abc import Generator
from time import perf_counter

import torch

from ..decoder.decoder import Decoder
from ..model_runner import ModelRunner
from ..step_costs import StepCosts
from .drafter import Drafter, Target

# Of one of the model's own steps, until its steps have been timed.
ASSUMED_COST = 0.15


class HeadDrafter(Drafter):
    def __init__(self, runner: ModelRunner, decoder: Decoder) -> None:
        super().__init__(StepCosts())
        self._runner, self._decoder = runner, decoder
        self.costs.note(1, ASSUMED_COST * runner.costs.of(1))

    def _logits(self, target: Target, guessed: list[int]) -> Generator[torch.Tensor]:
        history, table, hidden, _ = target
        assert self._decoder.head
        while hidden is not None:
            # With keys of its own it moves on, over slots that the model's next step will write again.
            past = len(history) - 1 + len(guessed) if self._decoder.head.keeps_keys else len(table.ids)
            if not self._runner.blocks.reserve(table, past + 1):
                return
            started, span = perf_counter(), self._runner.span(table, (guessed or history)[-1:], 1)
            logits, hidden = self._decoder.guess(span._replace(past=past), hidden)
            self.costs.note(1, perf_counter() - started)
            yield logits
