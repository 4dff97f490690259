"""Feeds tokens to a transformers model."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from ...contracts.models import Adapter
from ...contracts.plan import CHUNK_TOKENS, is_gpu
from ...kernels.batch import Span
from ..internals import takes_dynamic_cache
from ..model import ShouldStop
from ..rope import long_rope_tokens
from .lora import Adapters
from .placement import ModulePlacement
from .storage import TransformersStorage

# In transformers, these take up their recurrent state only when given one token at a time.
ONE_AT_A_TIME_FAMILIES = frozenset({"mamba", "falcon_mamba", "jamba", "zamba"})
# These accept a cache, but keep a part of their state elsewhere.
UNCACHED_FAMILIES = frozenset({"recurrent_gemma", "cpmant", "xlm"})
ANY_TOKEN = 5


class _Enough(Exception):
    pass


class TransformersModel:
    checks_trees = is_interruptible = False
    hidden: torch.Tensor | None = None

    def __init__(self, module: PreTrainedModel, placement: ModulePlacement, capacity: int, cache_bits: int) -> None:
        self.module, self._placement, self.chunk_tokens = module, placement, CHUNK_TOKENS
        self.vocabulary_size: int = module.config.get_text_config(decoder=True).vocab_size
        self.storage = TransformersStorage(module.config, capacity, cache_bits)
        self._adapters = Adapters(module, placement)
        self._long_ropes: list[Any] = [m for m in module.modules() if getattr(m, "rope_type", None) == "longrope"]
        for rope in self._long_ropes:  # left alone, it would switch in the middle of a reply
            rope.rope_type = "default"
        self.long_rope_tokens = long_rope_tokens(self._long_ropes[0].config) if self._long_ropes else None
        self._uncached_ids: list[int] = []

        accepted, family = inspect.signature(module.forward).parameters, module.config.model_type
        self._trims_logits = "logits_to_keep" in accepted
        names = ("cache", "past_key_values") if family not in UNCACHED_FAMILIES and takes_dynamic_cache(module) else ()
        self._cache_argument = next((name for name in names if name in accepted), None)
        self.has_cache = self._cache_argument is not None
        self.resumes_in_chunks = family not in ONE_AT_A_TIME_FAMILIES

    def step(self, spans: Sequence[Span], should_stop: ShouldStop | None = None) -> torch.Tensor:
        return torch.cat(list(map(self._forward, spans)))

    def _forward(self, span: Span) -> torch.Tensor:
        arguments: dict[str, object] = {"logits_to_keep": span.scored} if self._trims_logits else {}
        self._uncached_ids[0 if self.has_cache else span.past :] = span.tokens
        tokens = torch.tensor([self._uncached_ids], device=self._placement.outer.where)
        with self.storage.cache_of(span) as cache:
            if self._cache_argument:
                arguments |= {self._cache_argument: cache, "use_cache": True}
            logits: torch.Tensor = self.module(input_ids=tokens, **arguments).logits
        return logits[0, -span.scored :].float().cpu()

    def use_long_rope(self, is_long: bool) -> None:
        tokens = (self.long_rope_tokens or 0) + is_long
        for rope in self._long_ropes:
            rope.inv_freq = ROPE_INIT_FUNCTIONS["longrope"](rope.config, seq_len=tokens)[0].to(rope.inv_freq.device)

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._adapters.set(adapters)

    def warm_up(self, capacity: int) -> None:
        """A whole chunk at the end of a full cache. Blocks on the CPU are alike and slow, so one stands for all."""
        self.storage.copy_state(None, 0)
        self._forward(Span.in_order([ANY_TOKEN] * 2, 0))  # allocates the cache
        self.storage.copy_state(None, 0)
        chunk = min(self.chunk_tokens, capacity)
        # Some recurrent layers take a whole chunk only at the start, and their state does not grow anyway.
        past = capacity - chunk if self.resumes_in_chunks else 0
        self._uncached_ids = [ANY_TOKEN] * past

        def stop(*_: object) -> None:
            raise _Enough

        with ExitStack() as hooks, suppress(_Enough):
            for block in [block for block, device in self._placement.blocks if not is_gpu(device)][:1]:
                hooks.enter_context(block.register_forward_hook(stop))
            self._forward(Span.in_order([ANY_TOKEN] * chunk, past))
