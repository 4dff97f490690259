"""What a step of each size costs, measured as the model writes. Speculation and chunked prefill are tuned by it."""

from collections import defaultdict, deque

from ..contracts.plan import SCORED_TOKENS

# Until a size has been timed twice, each further token is taken to cost this share of a step.
ASSUMED_TOKEN_COST = 0.1
RECENT_STEPS = 6
# A size that was timed at a bad moment would otherwise never be tried again.
FORGET_AFTER_STEPS = 1000
# How long a chunk of prefill may keep other sequences waiting. Fewer tokens would spend it on reading the weights.
SHORT_CHUNK_SECONDS, FEWEST_CHUNK_TOKENS = 0.2, 16


class StepCosts:
    """Seconds for a step of each size. The quickest of the last few stands, since noise only adds."""

    def __init__(self) -> None:
        self._single: deque[float] = deque(maxlen=RECENT_STEPS)
        # In steps of one token, which holds for a short chat and a long one alike.
        self._ratios: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT_STEPS))
        self._steps, self._prefill_tokens_a_second = 0, 0.0

    def note(self, tokens: int, seconds: float) -> None:
        self._steps += 1
        if self._steps % FORGET_AFTER_STEPS == 0:
            self._ratios.clear()
        if tokens == 1:
            self._single.append(seconds)
        elif self._single and tokens <= SCORED_TOKENS:
            self._ratios[tokens].append(seconds / min(self._single))
        if tokens >= FEWEST_CHUNK_TOKENS:
            self._prefill_tokens_a_second = tokens / seconds

    def of(self, tokens: int) -> float:
        """A step of one token is timed at load."""
        ratios = self._ratios[tokens]
        return min(self._single) * (min(ratios) if len(ratios) >= 2 else 1 + ASSUMED_TOKEN_COST * (tokens - 1))

    def of_prefill(self, tokens: int) -> float:
        return tokens / (self._prefill_tokens_a_second or 1 / (ASSUMED_TOKEN_COST * self.of(1)))

    def short_chunk_tokens(self, remaining_tokens: int) -> int:
        """A prompt's last few tokens are not left to a step of their own."""
        size = max(FEWEST_CHUNK_TOKENS, int(self._prefill_tokens_a_second * SHORT_CHUNK_SECONDS))
        return remaining_tokens if remaining_tokens <= 2 * size else size
