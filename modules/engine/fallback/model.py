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
from ..internals import takes_dynamic_cache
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
    def __init__(self, module: PreTrainedModel, placement: ModulePlacement, capacity: int, cache_bits: int) -> None:
        self.module, self._placement, self.chunk_tokens = module, placement, CHUNK_TOKENS
        self.vocabulary_size: int = module.config.get_text_config(decoder=True).vocab_size
        self.storage = TransformersStorage(module.config, capacity, cache_bits)
        self._adapters = Adapters(module, placement)
        self._long_ropes: list[Any] = [m for m in module.modules() if getattr(m, "rope_type", None) == "longrope"]
        for rope in self._long_ropes:  # left alone, it would switch in the middle of a reply
            rope.rope_type = "default"

        accepted, family = inspect.signature(module.forward).parameters, module.config.model_type
        self._trims_logits = "logits_to_keep" in accepted
        names = ("cache", "past_key_values") if family not in UNCACHED_FAMILIES and takes_dynamic_cache(module) else ()
        self._cache_argument = next((name for name in names if name in accepted), None)
        self.has_cache = self._cache_argument is not None
        self.resumes_in_chunks = family not in ONE_AT_A_TIME_FAMILIES

    def forward(self, cached: Sequence[int], ids: Sequence[int], scored: int) -> torch.Tensor:
        arguments: dict[str, object] = {"logits_to_keep": scored} if self._trims_logits else {}
        if self._cache_argument:
            arguments |= {self._cache_argument: self.storage.hf_cache, "use_cache": True}
        tokens = torch.tensor([ids if self.has_cache else [*cached, *ids]], device=self._placement.outer.where)
        logits: torch.Tensor = self.module(input_ids=tokens, **arguments).logits
        return logits[0, -scored:].float().cpu()

    def choose_rope_for(self, tokens: int) -> bool:
        has_changed = False
        for rope in self._long_ropes:
            frequencies = ROPE_INIT_FUNCTIONS["longrope"](rope.config, seq_len=tokens)[0].to(rope.inv_freq.device)
            has_changed |= not frequencies.equal(rope.inv_freq)
            rope.inv_freq = frequencies
        return has_changed

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._adapters.set(adapters)

    def warm_up(self, capacity: int) -> None:
        """A whole chunk at the end of a full cache. Blocks on the CPU are alike and slow, so one stands for all."""
        self.forward([], [ANY_TOKEN] * 2, 1)  # allocates the cache
        self.storage.rewind(0)
        chunk = min(self.chunk_tokens, capacity)
        # Some recurrent layers take a whole chunk only at the start, and their state does not grow anyway.
        cached = [ANY_TOKEN] * (capacity - chunk if self.resumes_in_chunks else 0)
        self.storage.suppose_written(len(cached))

        def stop(*_: object) -> None:
            raise _Enough

        with ExitStack() as hooks, suppress(_Enough):
            for block in [block for block, device in self._placement.blocks if not is_gpu(device)][:1]:
                hooks.enter_context(block.register_forward_hook(stop))
            self.forward(cached, [ANY_TOKEN] * chunk, 1)
