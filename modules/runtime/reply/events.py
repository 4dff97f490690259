"""The stream that the store, the page and every API are given."""

from dataclasses import dataclass

from ...contracts.generation import FinishReason, ScoredPrompt, Token
from ...contracts.messages import Part, text_of


@dataclass(frozen=True)
class Delta:
    """What has become certain. `joined` adds the parts up."""

    parts: tuple[Part, ...]
    scored: tuple[Token, ...] = ()  # where log-probabilities were asked for

    @property
    def text(self) -> str:
        return text_of(self.parts)


@dataclass(frozen=True)
class Finished:
    reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    new_tokens: int
    reasoning_tokens: int = 0  # they are among the new ones
    # Both without the prefill. A single token cannot be timed.
    seconds: float = 0
    reasoning_seconds: float = 0


ReplyEvent = ScoredPrompt | Delta | Finished
