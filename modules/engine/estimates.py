"""What guessing ahead costs and how often it is right, learnt as the model writes."""

from collections import Counter
from dataclasses import dataclass

# Until a size has been timed twice, each further token is taken to cost this share of a step.
SUPPOSED_TOKEN_COST = 0.1
# A supposed chance weighs as much as this many tries.
PRIOR_TRIES = 4
FADING = 0.99


class Costs:
    """Seconds for a step of each size. The quickest that was seen stands, since noise only adds."""

    def __init__(self) -> None:
        self._quickest: dict[int, float] = {}
        self._times: Counter[int] = Counter()

    def note(self, tokens: int, seconds: float) -> None:
        self._quickest[tokens] = min(self._quickest.get(tokens, seconds), seconds)
        self._times[tokens] += 1

    def of(self, tokens: int) -> float:
        """A step of one token is timed at load."""
        if self._times[tokens] >= 2:
            return self._quickest[tokens]
        return self._quickest[1] * (1 + SUPPOSED_TOKEN_COST * (tokens - 1))


@dataclass
class Odds:
    prior: float
    hits: float = 0
    tries: float = 0

    @property
    def chance(self) -> float:
        return (self.hits + self.prior * PRIOR_TRIES) / (self.tries + PRIOR_TRIES)

    def note(self, hit: bool) -> None:
        self.hits, self.tries = self.hits + hit, self.tries + 1

    def fade(self) -> None:
        """Drift back to the prior, so that what has failed is tried again in time."""
        self.hits, self.tries = self.hits * FADING, self.tries * FADING
