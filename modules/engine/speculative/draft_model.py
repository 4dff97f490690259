"""A small model that guesses what a large one will write."""

from collections.abc import Sequence

from ...contracts.generation import Cancel
from ..estimates import Odds
from ..model_runner import ModelRunner

SUPPOSED_CHANCE = 0.7


class DraftModel:
    def __init__(self, runner: ModelRunner, large: ModelRunner) -> None:
        self.runner, self.odds = runner, Odds(SUPPOSED_CHANCE)
        # Models of one family may pad their vocabularies differently.
        self._shared_ids = min(runner.vocabulary_size, large.vocabulary_size)

    def can_read(self, ids: Sequence[int], more_tokens: int = 0) -> bool:
        return len(ids) + more_tokens <= self.runner.context_tokens and max(ids) < self._shared_ids

    def write(self, history: list[int], count: int, cancel: Cancel) -> list[int]:
        """Its likeliest `count` tokens; none if it cannot say."""
        if not self.can_read(history, count):
            return []
        self.runner.prepare(history[:-1], len(history) + count)
        for logits in self.runner.read_prompt(history):  # noqa: B007 (the last chunk's)
            if cancel.is_set():
                return []
        guesses = [int(logits[-1, : self._shared_ids].argmax())]
        while len(guesses) < count:
            guesses.append(int(self.runner.read(guesses[-1:])[-1, : self._shared_ids].argmax()))
        return guesses
