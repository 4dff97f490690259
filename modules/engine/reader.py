"""Feeds tokens to a transformers model, and keeps its cache in step with them."""

import inspect
from collections.abc import Iterator, Sequence

import torch
from transformers import PreTrainedModel

from .attention import use_half_cache_attention
from .cache import KVCache
from .rope import LongRope

# Bounds both the scratch memory of reading a prompt and the wait for Stop.
CHUNK_TOKENS = 256
# The next prompt may differ from this one in the template's last few tokens.
SNAPSHOT_MARGIN_TOKENS = 16
GROWTH_TOKENS = 1024

# In transformers, these take up their recurrent state only when given one token at a time.
ONE_AT_A_TIME_FAMILIES = frozenset({"mamba", "falcon_mamba", "jamba", "zamba"})
# These accept a cache, but keep a part of their state elsewhere.
UNCACHED_FAMILIES = frozenset({"recurrent_gemma", "cpmant", "xlm"})


class Reader:
    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        self.model = model
        self._device = model.device
        half = self._device.type == "cpu" and use_half_cache_attention(model)
        self.cache = KVCache(model.config, capacity, torch.float16 if half else None)
        self._long_rope = LongRope(model)

        accepted = inspect.signature(model.forward).parameters
        self._trims_logits = "logits_to_keep" in accepted
        # Models with a private kind of cache, or none, read everything again for each token.
        family = model.config.model_type
        takes_our_cache = family not in UNCACHED_FAMILIES and model._supports_default_dynamic_cache()  # type: ignore[operator]
        names = ("cache", "past_key_values") if takes_our_cache else ()
        self._resumes_in_chunks = family not in ONE_AT_A_TIME_FAMILIES
        self._cache_argument = next((name for name in names if name in accepted), None)

    def prepare(self, ids: Sequence[int], total_tokens: int, capacity: int | None = None) -> int:
        """Get ready for a request of `total_tokens`, and return how many of `ids` need no reading."""
        if self._long_rope.choose_for(total_tokens):
            self.cache.rewind(0)
        kept = self.cache.keep_prefix_of(ids)
        if capacity and capacity != self.cache.capacity:  # the user has moved a limit
            self.cache.resize(max(capacity, kept))
        return kept

    def read_prompt(self, ids: Sequence[int], every_position: bool = False) -> Iterator[torch.Tensor]:
        """Read what the cache lacks of `ids`, yielding each chunk's logits."""
        snapshot_at = len(ids) - SNAPSHOT_MARGIN_TOKENS if self.cache.is_recurrent else 0
        while (start := len(self.cache.ids)) < len(ids):
            chunk = CHUNK_TOKENS if self._resumes_in_chunks or not start else 1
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
                self.cache.resize(needed + GROWTH_TOKENS)
            output = self.model(input_ids=torch.tensor([tokens], device=self._device), **arguments)
        except BaseException:
            self.cache.rewind(0)  # some layers took these tokens and some did not
            raise
        self.cache.ids += ids
        logits: torch.Tensor = output.logits[0, -positions:]
        return logits.float().cpu()
