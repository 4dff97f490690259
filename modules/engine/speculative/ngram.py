"""Guesses from the text so far, which cost next to nothing."""

from collections.abc import Sequence
from itertools import cycle, islice

from ...contracts.tokens import searchable
from .acceptance_rate import AcceptanceRate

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
