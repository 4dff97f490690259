"""What the engine needs of a model, whether our decoder runs it or transformers does."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from ..contracts.models import Adapter
from ..kernels.batch import Span
from .cache.storage import Storage

ShouldStop = Callable[[], bool]


class Interrupted(Exception):
    """A step was given up half way. What it wrote to its new slots and to its recurrent states is worthless."""


class Model(Protocol):
    vocabulary_size: int
    chunk_tokens: int  # the most that one step takes
    # Without it, everything is computed again for each token.
    has_cache: bool
    # Otherwise it takes up its state only when given one token at a time.
    resumes_in_chunks: bool
    checks_trees: bool
    is_interruptible: bool
    # LongRoPE has other frequencies for requests that are longer than this.
    long_rope_tokens: int | None
    # With a draft head: the hidden states that the last step's logits came from.
    hidden: torch.Tensor | None

    @property
    def storage(self) -> Storage: ...

    def step(self, spans: Sequence[Span], should_stop: ShouldStop | None = None) -> torch.Tensor:
        """float32 logits on the CPU, of each span's scored tokens in turn. A long step may raise Interrupted."""

    def use_long_rope(self, is_long: bool) -> None:
        """Keys that were turned by one set of frequencies are wrong for the other."""

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        """Replaces all of them, or raises and changes nothing."""

    def warm_up(self, capacity: int) -> None:
        """Does what a chat will do later, so that it neither waits nor fails then. The cache must be empty."""
