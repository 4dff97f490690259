"""A small model that guesses what the target model will write."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import torch

from ...contracts.tokens import shared_length
from ..cache.blocks import BlockTable
from ..cache.checkpoints import OPENING_TOKENS
from ..model import ShouldStop
from ..model_runner import ModelRunner
from ..sampling.sampler import Sampler
from .acceptance_rate import AcceptanceRate

PRIOR_ACCEPTANCE = 0.7
# By the chance that the draft itself gave its choice, in so many bands: how often that is kept, and its runner-up.
PRIORS_BY_CONFIDENCE = ((0.35, 0.15), (0.55, 0.15), (0.65, 0.15), (0.75, 0.1), (0.9, 0.05))


class Drafted(NamedTuple):
    """The draft's best one or two tokens for one position, and how often each such is accepted."""

    tokens: Sequence[int]
    rates: Sequence[AcceptanceRate]


class DraftModel:
    """It follows one sequence at a time."""

    def __init__(self, runner: ModelRunner, target: ModelRunner) -> None:
        self.runner, self.acceptance = runner, AcceptanceRate(PRIOR_ACCEPTANCE)
        self._rates = [list(map(AcceptanceRate, priors)) for priors in PRIORS_BY_CONFIDENCE]
        # Models of one family may pad their vocabularies differently.
        self._shared_ids = min(runner.vocabulary_size, target.vocabulary_size)
        self._table: BlockTable | None = None
        self._uncommitted: list[int] = []  # guesses whose keys and values follow the table's

    def prefill(self, ids: list[int]) -> Iterator[torch.Tensor]:
        """A chunk at a time. The last one's logits follow `ids`; there are none if it cannot read them."""
        if len(ids) >= self.runner.context_tokens:
            return
        table = self._table_for(ids)
        if max(ids[len(table.ids) :]) >= self._shared_ids:
            return
        if self.runner.blocks.is_recurrent and len(table.ids) < len(ids) - 2 * OPENING_TOKENS:
            yield from self.runner.prefill(table, ids[:-OPENING_TOKENS])
            self.runner.blocks.snapshot(table)
        yield from self.runner.prefill(table, ids)

    def guesses(self, history: list[int], sampler: Sampler, should_stop: ShouldStop) -> Generator[Drafted]:
        """One position after another, each with the noise that the target will sample with."""
        logits, runner, blocks = None, self.runner, self.runner.blocks
        for logits in self.prefill(history):  # noqa: B007 (the last chunk's)
            if should_stop():
                return
        if logits is None or not (table := self._table):
            return
        blocks.save_state(table)
        try:
            while runners := sampler.best_two(logits[-1, : self._shared_ids].numpy(), [*history, *self._uncommitted]):
                tokens, confidence = runners
                yield Drafted(tokens, self._rates[min(int(confidence * len(self._rates)), len(self._rates) - 1)])
                if not blocks.reserve(table, (past := len(history) + len(self._uncommitted)) + 1):
                    return
                logits = runner.step([runner.span(table, tokens[:1], 1)._replace(past=past)])
                self._uncommitted.append(tokens[0])
        finally:
            blocks.restore_state(table)

    def _table_for(self, ids: list[int]) -> BlockTable:
        """It holds a beginning of `ids`, and not all of them."""
        blocks, table, guessed = self.runner.blocks, self._table, self._uncommitted
        self._uncommitted = []
        if table and len(table.ids) < len(ids) and ids[: len(table.ids)] == table.ids:
            if not blocks.is_recurrent:
                blocks.commit(table, guessed[: shared_length(guessed, ids[len(table.ids) : -1])])
            return table
        if table:
            blocks.close(table)
        self.runner.choose_rope_for(len(ids))
        self._table = blocks.open(ids[:-1], len(ids))
        return self._table
