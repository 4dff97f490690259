"""What the engine needs of a model, whether our decoder runs it or transformers does."""

from collections.abc import Sequence
from typing import Protocol

import torch

from ..contracts.models import Adapter
from .cache.kv_cache import Storage


class Model(Protocol):
    vocabulary_size: int
    chunk_tokens: int  # the most that one step takes
    # Without it, everything is computed again for each token.
    has_cache: bool
    # Otherwise it takes up its state only when given one token at a time.
    resumes_in_chunks: bool

    @property
    def storage(self) -> Storage: ...

    def forward(self, cached: Sequence[int], ids: Sequence[int], scored: int) -> torch.Tensor:
        """float32 logits [scored, vocabulary] on the CPU, after each of the last `scored` of `ids`."""

    def choose_rope_for(self, tokens: int) -> bool:
        """For a request of this length. Returns whether the frequencies changed, which makes the cache worthless."""

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        """Replaces all of them, or raises and changes nothing."""

    def warm_up(self, capacity: int) -> None:
        """Does what a chat will do later, so that it neither waits nor fails then. The cache must be cleared after."""
