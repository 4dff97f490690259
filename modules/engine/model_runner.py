"""Feeds tokens to a model, and keeps its cache in step with them."""

from collections.abc import Iterator, Sequence
from time import perf_counter

import torch

from ..contracts.plan import SCORED_TOKENS
from ..contracts.tokens import shared_length
from ..kernels.kv_format import PAGE_TOKENS
from .cache.kv_cache import KVCache
from .model import Model
from .step_costs import StepCosts

# A real request waits for the chunk that is being read ahead.
AHEAD_CHUNK_TOKENS = 128
# The next prompt may differ from this one in the template's last few tokens.
SNAPSHOT_MARGIN_TOKENS = 16
GROWTH_TOKENS = 1024
WARMUP_TOKENS = (5, 6, 7)


class ModelRunner:
    def __init__(self, model: Model, reserved_tokens: int, context_tokens: int) -> None:
        self.model, self.context_tokens, self.costs = model, context_tokens, StepCosts()
        self.vocabulary_size, self.has_cache = model.vocabulary_size, model.has_cache
        self._reserved_tokens = reserved_tokens
        self.cache = KVCache(model.storage, reserved_tokens)

    @property
    def can_rewind(self) -> bool:
        return self.has_cache and not self.cache.is_recurrent

    @torch.inference_mode()
    def warm_up(self) -> None:
        self.model.warm_up(self.cache.capacity)
        self.cache.clear()
        for token in WARMUP_TOKENS:  # and speculation learns what a step costs
            self.forward([token])
        self.cache.clear()

    def prepare(self, ids: Sequence[int], total_tokens: int, reserve_tokens: int | None = None) -> int:
        """Get ready for a request of `total_tokens`, and return how many of `ids` are cached already."""
        if self.model.choose_rope_for(total_tokens):
            self.cache.clear()
        reserved = min(reserve_tokens or self._reserved_tokens, self.context_tokens)
        if reserved < self._reserved_tokens:  # the user wants memory back
            self.cache.prefix_cache.prefixes.clear()
        self._reserved_tokens = reserved
        kept = self._switch_to(ids, min(total_tokens, reserved), is_read_ahead=False)
        if reserve_tokens and reserved != self.cache.capacity and not self.cache.prefix_cache.prefixes:
            self.cache.resize(max(reserved, kept))
        return len(self.cache.ids)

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
            chunk = min(self.model.chunk_tokens, SCORED_TOKENS if every_position else chunk_tokens or len(ids))
            chunk = chunk if self.model.resumes_in_chunks or not start else 1
            end = min(start + chunk, snapshot_at if start < snapshot_at else len(ids))
            logits = self.forward(ids[start:end], every_position)
            if end == snapshot_at:
                self.cache.snapshot()
            yield logits

    def forward(self, ids: Sequence[int], every_position: bool = False) -> torch.Tensor:
        """float32 logits [positions, vocabulary] after the last of `ids`, or after each."""
        positions = len(ids) if every_position else 1
        started, held = perf_counter(), len(self.cache.ids)
        try:
            if (needed := held + len(ids)) > self.cache.capacity:  # the API may ask for longer replies
                self._grow_to(needed)
            self.cache.prefix_cache.evict(held, needed, self.cache.capacity)
            logits = self.model.forward(self.cache.ids, ids, positions)
        except BaseException:
            self.cache.clear()  # some layers took these tokens and some did not
            raise
        self.cache.ids += ids
        if positions == len(ids):
            self.costs.note(positions, perf_counter() - started)
        return logits

    def _switch_to(self, ids: Sequence[int], total_tokens: int, is_read_ahead: bool) -> int:
        prefix_tokens = self.cache.set_aside(ids, is_read_ahead) if self.has_cache else 0
        # The plan's context is what the memory has room for, so the prefix cache may have what the chat leaves.
        wanted = min(total_tokens + prefix_tokens + 2 * PAGE_TOKENS, self.context_tokens)
        if prefix_tokens and wanted > self.cache.capacity:
            try:
                self._grow_to(wanted)
            except torch.OutOfMemoryError:  # another program has taken it, and the request can do without
                self.cache.prefix_cache.prefixes.clear()
                self.cache.resize(max(self._reserved_tokens, len(self.cache.ids)))
        return self.cache.keep_prefix_of(ids)

    def _grow_to(self, tokens: int) -> None:
        self.cache.resize(max(tokens, min(tokens + GROWTH_TOKENS, self.context_tokens)))
