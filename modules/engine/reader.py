"""Feeds tokens to a transformers model, and keeps its cache in step with them."""

import inspect
from collections.abc import Iterator, Sequence

import torch
from transformers import PreTrainedModel

from ..contracts.plan import CHUNK_TOKENS, Wishes
from .attention import use_our_attention
from .cache import KVCache
from .graphs import GraphDecoder, can_be_recorded
from .placement import Placement
from .rope import LongRope

# Every position of a chunk that is scored has logits of its own.
SCORED_CHUNK_TOKENS = 32
# The next prompt may differ from this one in the template's last few tokens.
SNAPSHOT_MARGIN_TOKENS = 16
GROWTH_TOKENS = 1024

# In transformers, these take up their recurrent state only when given one token at a time.
ONE_AT_A_TIME_FAMILIES = frozenset({"mamba", "falcon_mamba", "jamba", "zamba"})
# These accept a cache, but keep a part of their state elsewhere.
UNCACHED_FAMILIES = frozenset({"recurrent_gemma", "cpmant", "xlm"})


class Reader:
    def __init__(self, model: PreTrainedModel, placement: Placement, wishes: Wishes, context_tokens: int) -> None:
        self._context_tokens = context_tokens
        self.model = model
        self._device = placement.outer.where
        is_plain = use_our_attention(model)
        self.cache = KVCache(
            model.config, min(wishes.reserve_tokens, context_tokens), wishes.cache_bits, read_as_stored=is_plain
        )
        is_steady = is_plain and all(map(can_be_recorded, model.modules()))
        can_record = is_steady and placement.outer.is_card and not placement.is_split and self._device.type != "mps"
        self.graphs = GraphDecoder(model, self.cache, self._device) if can_record else None
        self._long_rope = LongRope(model)

        accepted = inspect.signature(model.forward).parameters
        self._trims_logits = "logits_to_keep" in accepted
        # Models with a private kind of cache, or none, read everything again for each token.
        family = model.config.model_type
        takes_our_cache = family not in UNCACHED_FAMILIES and model._supports_default_dynamic_cache()  # type: ignore[operator]
        names = ("cache", "past_key_values") if takes_our_cache else ()
        self._resumes_in_chunks = family not in ONE_AT_A_TIME_FAMILIES
        self._cache_argument = next((name for name in names if name in accepted), None)

    @property
    def has_cache(self) -> bool:
        return self._cache_argument is not None

    def prepare(self, ids: Sequence[int], total_tokens: int, capacity: int | None = None) -> int:
        """Get ready for a request of `total_tokens`, and return how many of `ids` need no reading."""
        if self._long_rope.choose_for(total_tokens):
            self.start_afresh()
        kept = self.cache.keep_prefix_of(ids)
        if capacity and capacity != self.cache.capacity:  # the user has moved a limit
            self._resize(max(capacity, kept))
        return kept

    def read_prompt(self, ids: Sequence[int], every_position: bool = False) -> Iterator[torch.Tensor]:
        """Read what the cache lacks of `ids`, yielding each chunk's logits."""
        snapshot_at = len(ids) - SNAPSHOT_MARGIN_TOKENS if self.cache.is_recurrent else 0
        while (start := len(self.cache.ids)) < len(ids):
            chunk = min(CHUNK_TOKENS, SCORED_CHUNK_TOKENS) if every_position else CHUNK_TOKENS
            chunk = chunk if self._resumes_in_chunks or not start else 1
            end = min(start + chunk, snapshot_at if start < snapshot_at else len(ids))
            logits = self.read(ids[start:end], every_position)
            if end == snapshot_at:
                self.cache.snapshot()
            yield logits

    def read(self, ids: Sequence[int], every_position: bool = False) -> torch.Tensor:
        """float32 logits [positions, vocabulary] after the last of `ids`, or after each."""
        positions = len(ids) if every_position else 1
        arguments: dict[str, object] = {"logits_to_keep": positions} if self._trims_logits else {}
        if self._cache_argument:
            arguments |= {self._cache_argument: self.cache.stock, "use_cache": True}
        tokens = ids if self._cache_argument else [*self.cache.ids, *ids]
        try:
            if (needed := len(self.cache.ids) + len(ids)) > self.cache.capacity:  # the API may ask for longer replies
                self._resize(max(needed, min(needed + GROWTH_TOKENS, self._context_tokens)))
            if self.graphs and len(ids) == 1:
                logits = self.graphs.read(ids[0])
            else:
                logits = self.model(input_ids=torch.tensor([tokens], device=self._device), **arguments).logits
        except BaseException:
            self.cache.rewind(0)  # some layers took these tokens and some did not
            raise
        self.cache.ids += ids
        return logits[0, -positions:].float().cpu()

    def start_afresh(self) -> None:
        """The model has changed, so nothing that it has read or recorded holds."""
        self.cache.rewind(0)
        if self.graphs:
            self.graphs.forget()

    def _resize(self, capacity: int) -> None:
        if self.graphs:
            self.graphs.forget()
        self.cache.resize(capacity)
