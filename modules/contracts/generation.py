"""What a backend is asked for, and the events that it answers with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Literal, Protocol

from .sampling import Sampling

# A Cancel cannot be waited on, so whoever waits for something else looks at it this often.
CANCEL_POLL_SECONDS = 0.05


class Cancel(Protocol):
    def is_set(self) -> bool: ...


# (the prompt and the reply so far, the next token's logits) -> other logits. Both are float32.
AdjustLogits = Callable[[Sequence[int], bytes], bytes]


class Priority(IntEnum):
    PAGE, API, BACKGROUND = range(3)


@dataclass(frozen=True)
class SavedCache:
    """Where a chat's KV cache is kept on disk: ALL/CHAT/REPLY. A reply writes in its own folder, and reads them all."""

    folder: Path
    most_bytes: int  # for all chats


@dataclass(frozen=True)
class Request:
    ids: list[int]
    max_new_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    seed: int = 0
    must_repeat: bool = False  # the seed was chosen, so the same request is to give the same reply
    # How many alternatives to report beside each token's log-probability; None reports nothing.
    top_logprobs: int | None = None
    score_prompt: bool = False
    # As in MemoryOptions, under the settings of this moment. None leaves the cache as large as it is.
    reserve_tokens: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    # The reply is JSON that matches this schema, which is itself given as JSON.
    json_schema: str | None = None
    # The reply is exactly one of these texts.
    choices: tuple[str, ...] = ()
    # Only the torch loaders have the logits to offer.
    adjust_logits: AdjustLogits | None = None
    priority: Priority = Priority.PAGE
    # What follows so many tokens, such as lore, will not be in the chat's next prompt. None if all of it may be.
    stable_tokens: int | None = None
    saved_cache: SavedCache | None = None


@dataclass(frozen=True)
class Started:
    """The request has left the queue."""

    cached_tokens: int


@dataclass(frozen=True)
class Token:
    """`text` holds whole characters only, so it is empty while one is still incomplete."""

    text: str
    logprob: float | None = None
    alternatives: tuple[tuple[str, float], ...] = ()
    control: str = ""  # how a control token is spelt; it has no text
    # None where the loader cannot tell it, or that of another token that shares a character with this one.
    id: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ScoredPrompt:
    """Every token of the prompt. Nothing predicts the first, so it has no log-probability."""

    tokens: tuple[Token, ...]


FinishReason = Literal["stop", "length", "cancelled"]


@dataclass(frozen=True)
class Done:
    reason: FinishReason


Event = Started | ScoredPrompt | Token | Done
Generate = Callable[[Request, Cancel], Iterator[Event]]
# Is given a request's events, the last of which is a Done or an error.
Emit = Callable[[Event | Exception], None]
