"""What guessing ahead costs and how often it is right, learnt as the model writes."""

from collections import defaultdict, deque
from dataclasses import dataclass

# Until a size has been timed twice, each further token is taken to cost this share of a step.
SUPPOSED_TOKEN_COST = 0.1
RECENT_STEPS = 6
# A size that was timed at a bad moment would otherwise never be tried again.
FORGET_AFTER_STEPS = 1000
# A supposed chance weighs as much as this many tries.
PRIOR_TRIES = 4
FADING = 0.99


class Costs:
    """Seconds for a step of each size. The quickest of the last few stands, since noise only adds."""

    def __init__(self) -> None:
        self._single: deque[float] = deque(maxlen=RECENT_STEPS)
        # In steps of one token, which holds for a short chat and a long one alike.
        self._ratios: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT_STEPS))
        self._steps = 0

    def note(self, tokens: int, seconds: float) -> None:
        self._steps += 1
        if self._steps % FORGET_AFTER_STEPS == 0:
            self._ratios.clear()
        if tokens == 1:
            self._single.append(seconds)
        elif self._single:
            self._ratios[tokens].append(seconds / min(self._single))

    def of(self, tokens: int) -> float:
        """A step of one token is timed at load."""
        ratios = self._ratios[tokens]
        return min(self._single) * (min(ratios) if len(ratios) >= 2 else 1 + SUPPOSED_TOKEN_COST * (tokens - 1))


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
