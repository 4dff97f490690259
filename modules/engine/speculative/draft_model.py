"""A small model that proposes what the target model will write."""

from collections.abc import Sequence

from ...contracts.generation import Cancel
from ..model_runner import ModelRunner
from .acceptance_rate import AcceptanceRate

PRIOR_ACCEPTANCE = 0.7


class DraftModel:
    def __init__(self, runner: ModelRunner, target: ModelRunner) -> None:
        self.runner, self.acceptance = runner, AcceptanceRate(PRIOR_ACCEPTANCE)
        # Models of one family may pad their vocabularies differently.
        self._shared_ids = min(runner.vocabulary_size, target.vocabulary_size)

    def can_propose_after(self, ids: Sequence[int], more_tokens: int = 0) -> bool:
        return len(ids) + more_tokens <= self.runner.context_tokens and max(ids) < self._shared_ids

    def propose(self, history: list[int], count: int, cancel: Cancel) -> list[int]:
        """Its likeliest `count` tokens; none if it cannot say."""
        if not self.can_propose_after(history, count):
            return []
        self.runner.prepare(history[:-1], len(history) + count)
        for logits in self.runner.prefill(history):  # noqa: B007 (the last chunk's)
            if cancel.is_set():
                return []
        proposals = [int(logits[-1, : self._shared_ids].argmax())]
        while len(proposals) < count:
            proposals.append(int(self.runner.forward(proposals[-1:])[-1, : self._shared_ids].argmax()))
        return proposals
