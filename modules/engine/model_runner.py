"""Feeds tokens to a transformers model, and keeps its cache in step with them."""

import inspect
from collections.abc import Iterator, Sequence
from time import perf_counter

import torch
from transformers import PreTrainedModel

from ..contracts.plan import CHUNK_TOKENS, MemoryOptions
from ..contracts.tokens import shared_length
from .cache.kv_cache import KVCache
from .cache.prefix_cache import PAGE_TOKENS
from .internals import takes_dynamic_cache
from .model.attention import use_our_attention
from .model.cuda_graphs import GraphDecoder, can_be_recorded
from .model.fused import fuse
from .model.placement import Placement
from .model.rope import LongRope
from .step_costs import StepCosts

# Every position of a chunk that is scored has logits of its own.
SCORED_CHUNK_TOKENS = 32
# A real request waits for the chunk that is being read ahead.
AHEAD_CHUNK_TOKENS = 128
# The next prompt may differ from this one in the template's last few tokens.
SNAPSHOT_MARGIN_TOKENS = 16
GROWTH_TOKENS = 1024

# In transformers, these take up their recurrent state only when given one token at a time.
ONE_AT_A_TIME_FAMILIES = frozenset({"mamba", "falcon_mamba", "jamba", "zamba"})
# These accept a cache, but keep a part of their state elsewhere.
UNCACHED_FAMILIES = frozenset({"recurrent_gemma", "cpmant", "xlm"})


class ModelRunner:
    def __init__(
        self, model: PreTrainedModel, placement: Placement, options: MemoryOptions, context_tokens: int
    ) -> None:
        self.model, self.context_tokens, self.costs = model, context_tokens, StepCosts()
        self.vocabulary_size: int = model.config.get_text_config(decoder=True).vocab_size
        self._placement = placement
        self._reserved_tokens = min(options.reserve_tokens, context_tokens)
        self._device = placement.outer.where
        self._is_plain = is_plain = use_our_attention(model)
        self.cache = KVCache(model.config, self._reserved_tokens, options.cache_bits, read_as_stored=is_plain)
        is_steady = is_plain and all(map(can_be_recorded, model.modules()))
        can_record = is_steady and placement.outer.is_gpu and not placement.is_split and self._device.type != "mps"
        self.graphs = GraphDecoder(model, self.cache, self._device) if can_record else None
        self._long_rope = LongRope(model)

        accepted = inspect.signature(model.forward).parameters
        self._trims_logits = "logits_to_keep" in accepted
        # Models with a private kind of cache, or none, compute everything again for each token.
        family = model.config.model_type
        takes_our_cache = family not in UNCACHED_FAMILIES and takes_dynamic_cache(model)
        names = ("cache", "past_key_values") if takes_our_cache else ()
        self.resumes_in_chunks = family not in ONE_AT_A_TIME_FAMILIES
        self._cache_argument = next((name for name in names if name in accepted), None)
        self.reset()

    @property
    def has_cache(self) -> bool:
        return self._cache_argument is not None

    @property
    def can_rewind(self) -> bool:
        return self.has_cache and not self.cache.is_recurrent

    def prepare(self, ids: Sequence[int], total_tokens: int, reserve_tokens: int | None = None) -> int:
        """Get ready for a request of `total_tokens`, and return how many of `ids` are cached already."""
        if self._long_rope.choose_for(total_tokens):
            self.reset()
        reserved = min(reserve_tokens or self._reserved_tokens, self.context_tokens)
        if reserved < self._reserved_tokens:  # the user wants memory back
            self.cache.prefix_cache.prefixes.clear()
        self._reserved_tokens = reserved
        kept = self._switch_to(ids, min(total_tokens, reserved), is_read_ahead=False)
        if reserve_tokens and reserved != self.cache.capacity and not self.cache.prefix_cache.prefixes:
            self._resize(max(reserved, kept))
        return kept

    def prefill_ahead(self, ids: Sequence[int], only_if_room: bool = False) -> Iterator[bool]:
        """Prefill `ids` a little at a time, yielding whether they are all cached. They may never be asked for."""
        if shared_length(self.cache.ids, ids) == len(ids) or (only_if_room and self.cache.holds(ids)):
            yield True
        elif not only_if_room or (self.can_rewind and self._reserved_tokens + len(ids) <= self.context_tokens):
            self._switch_to(ids, len(ids), is_read_ahead=True)
            yield len(self.cache.ids) == len(ids)
            for _ in self.prefill(ids, chunk_tokens=AHEAD_CHUNK_TOKENS):
                yield len(self.cache.ids) == len(ids)

    def prefill(
        self, ids: Sequence[int], every_position: bool = False, chunk_tokens: int | None = None
    ) -> Iterator[torch.Tensor]:
        """Compute what the cache lacks of `ids`, yielding each chunk's logits."""
        snapshot_at = len(ids) - SNAPSHOT_MARGIN_TOKENS if self.cache.is_recurrent else 0
        while (start := len(self.cache.ids)) < len(ids):
            chunk = min(CHUNK_TOKENS, SCORED_CHUNK_TOKENS if every_position else chunk_tokens or CHUNK_TOKENS)
            chunk = chunk if self.resumes_in_chunks or not start else 1
            end = min(start + chunk, snapshot_at if start < snapshot_at else len(ids))
            logits = self.forward(ids[start:end], every_position)
            if end == snapshot_at:
                self.cache.snapshot()
            yield logits

    def forward(self, ids: Sequence[int], every_position: bool = False) -> torch.Tensor:
        """float32 logits [positions, vocabulary] after the last of `ids`, or after each."""
        positions = len(ids) if every_position else 1
        arguments: dict[str, object] = {"logits_to_keep": positions} if self._trims_logits else {}
        if self._cache_argument:
            arguments |= {self._cache_argument: self.cache.hf_cache, "use_cache": True}
        if self._is_plain:
            arguments["scored_tokens"] = positions  # for a fused last block
        tokens = ids if self._cache_argument else [*self.cache.ids, *ids]
        started, held = perf_counter(), len(self.cache.ids)
        try:
            if (needed := held + len(ids)) > self.cache.capacity:  # the API may ask for longer replies
                self._grow_to(needed)
            self.cache.prefix_cache.evict(held, needed, self.cache.capacity)
            if self.graphs and len(ids) == 1:
                logits = self.graphs.forward(ids[0])
            else:
                logits = self.model(input_ids=torch.tensor([tokens], device=self._device), **arguments).logits
        except BaseException:
            self.cache.clear()  # some layers took these tokens and some did not
            raise
        self.cache.ids += ids
        logits = logits[0, -positions:].float().cpu()
        if positions == len(ids):
            self.costs.note(positions, perf_counter() - started)
        return logits

    def reset(self) -> None:
        """The model has changed, so nothing that it has cached, recorded or fused holds."""
        self.cache.clear()
        if self.graphs:
            self.graphs.forget()
        if self._is_plain:
            fuse(self.model, self.cache, lambda name: not self._placement.device_of(name).is_gpu)

    def _switch_to(self, ids: Sequence[int], total_tokens: int, is_read_ahead: bool) -> int:
        prefix_tokens = self.cache.set_aside(ids, is_read_ahead) if self.has_cache else 0
        # The plan's context is what the memory has room for, so the prefix cache may have what the chat leaves.
        wanted = min(total_tokens + prefix_tokens + 2 * PAGE_TOKENS, self.context_tokens)
        if prefix_tokens and wanted > self.cache.capacity:
            try:
                self._grow_to(wanted)
            except torch.OutOfMemoryError:  # another program has taken it, and the request can do without
                self.cache.prefix_cache.prefixes.clear()
                self._resize(max(self._reserved_tokens, len(self.cache.ids)))
        return self.cache.keep_prefix_of(ids)

    def _grow_to(self, tokens: int) -> None:
        self._resize(max(tokens, min(tokens + GROWTH_TOKENS, self.context_tokens)))

    def _resize(self, capacity: int) -> None:
        if self.graphs:
            self.graphs.forget()
        self.cache.resize(capacity)
