"""A small model that guesses what the target model will write."""

from collections.abc import Generator, Iterator

import torch

from ...contracts.tokens import shared_length
from ..cache.blocks import BlockTable
from ..cache.checkpoints import OPENING_TOKENS
from ..model_runner import ModelRunner
from .drafter import Drafter, Target


class DraftModel(Drafter):
    """It follows one sequence at a time."""

    def __init__(self, runner: ModelRunner, target: ModelRunner) -> None:
        super().__init__(runner.costs)
        self.runner = runner
        # Models of one family may pad their vocabularies differently.
        self._shared_ids = min(runner.vocabulary_size, target.vocabulary_size)
        self._table: BlockTable | None = None
        self._uncommitted: list[int] = []  # guesses whose keys and values follow the table's

    def prefill(self, ids: list[int]) -> Iterator[torch.Tensor]:
        """A chunk at a time. The last one's logits follow `ids`; there are none if it cannot read them."""
        if not 0 < len(ids) < self.runner.context_tokens:
            return
        table = self._table_for(ids)
        if max(ids[len(table.ids) :]) >= self._shared_ids:
            return
        if self.runner.blocks.is_recurrent and len(table.ids) < len(ids) - 2 * OPENING_TOKENS:
            yield from self.runner.prefill(table, ids[:-OPENING_TOKENS])
            self.runner.blocks.snapshot(table)
        yield from self.runner.prefill(table, ids)

    def seconds_to_catch_up(self, history: list[int]) -> float:
        table = self._table
        is_following = table and history[: len(table.ids)] == table.ids
        cached = len(table.ids) if table and is_following else self.runner.blocks.match(history).cached_tokens
        return self.costs.of_prefill(len(history) - cached)

    def _logits(self, target: Target, guessed: list[int]) -> Generator[torch.Tensor]:
        logits, runner, blocks = None, self.runner, self.runner.blocks
        for logits in self.prefill(target.history):  # noqa: B007 (the last chunk's)
            if target.should_stop():
                return
        if logits is None or not (table := self._table):
            return
        blocks.save_state(table)
        try:
            while True:
                yield logits[-1, : self._shared_ids]
                if not blocks.reserve(table, (length := len(table.ids) + len(guessed))):
                    return
                logits = runner.step([runner.span(table, guessed[-1:], 1)._replace(past=length - 1)])
                self._uncommitted.append(guessed[-1])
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
