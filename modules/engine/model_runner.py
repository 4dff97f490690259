"""Feeds sequences' tokens to a model, and keeps their block tables in step with them."""

from collections.abc import Iterator, Sequence
from time import perf_counter

import torch

from ..contracts.plan import SCORED_TOKENS
from ..kernels.batch import Span
from .cache.block_manager import BlockManager
from .cache.blocks import BlockTable
from .model import Model, ShouldStop
from .step_costs import StepCosts

WARMUP_TOKENS = (5, 6, 7)


class ModelRunner:
    def __init__(self, model: Model, reserved_tokens: int, context_tokens: int) -> None:
        self.model, self.context_tokens, self.costs = model, context_tokens, StepCosts()
        self.vocabulary_size = model.vocabulary_size
        self.blocks = BlockManager(model.storage, reserved_tokens, context_tokens)
        self.is_rope_long = False

    @property
    def can_check_guesses(self) -> bool:
        return self.model.has_cache and self.model.resumes_in_chunks

    @torch.inference_mode()
    def warm_up(self) -> None:
        self.model.warm_up(self.blocks.capacity)
        table = self.blocks.open([], len(WARMUP_TOKENS))
        for token in WARMUP_TOKENS:  # and speculation learns what a step costs
            self.extend(table, [token])
        self.blocks.close(table)
        self.blocks.clear()

    def needs_long_rope(self, total_tokens: int) -> bool:
        return total_tokens > (self.model.long_rope_tokens or total_tokens)

    def choose_rope_for(self, total_tokens: int) -> None:
        """For a request of this length. To change it, nothing may be running."""
        if (is_long := self.needs_long_rope(total_tokens)) != self.is_rope_long:
            self.blocks.clear()
            self.model.use_long_rope(is_long)
            self.is_rope_long = is_long

    def chunk_after(self, cached_tokens: int) -> int:
        """The most tokens that one step can add to so many."""
        return self.model.chunk_tokens if self.model.resumes_in_chunks or not cached_tokens else 1

    def span(self, table: BlockTable, ids: Sequence[int], scored: int, parents: Sequence[int] | None = None) -> Span:
        """Their pages must have been reserved."""
        return Span(ids, len(table.ids), self.blocks.pages_of(table), table.state_slot, scored, parents)

    def step(self, spans: Sequence[Span], should_stop: ShouldStop | None = None) -> torch.Tensor:
        """Commits nothing, since guesses may yet be rejected."""
        started = perf_counter()
        logits = self.model.step(spans, should_stop)
        self.costs.note(sum(len(span.tokens) for span in spans), perf_counter() - started)
        return logits

    def extend(self, table: BlockTable, ids: Sequence[int], scored: int = 1) -> torch.Tensor:
        """One step of the only running sequence."""
        self.blocks.reserve(table, len(table.ids) + len(ids))
        logits = self.step([self.span(table, ids, scored)])
        self.blocks.commit(table, ids)
        return logits

    def prefill(self, table: BlockTable, ids: Sequence[int], every_position: bool = False) -> Iterator[torch.Tensor]:
        """Computes what the only running sequence lacks of `ids`, and yields each short chunk's logits."""
        while (start := len(table.ids)) < len(ids):
            size = SCORED_TOKENS if every_position else self.costs.short_chunk_tokens(len(ids) - start)
            chunk = ids[start : start + min(self.chunk_after(start), size)]
            yield self.extend(table, chunk, len(chunk) if every_position else 1)
