"""Attention for float32 queries over a 16-bit cache, which halves the cache on the CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from transformers import AttentionInterface, PreTrainedModel

from ..kernels.cpu_attention import attend

NAME = "longtalk"

# Their attention is causal, with grouped heads and a sliding window at most, and they hand the
# cache's keys and values straight to it. Every other family keeps transformers' own.
PLAIN_FAMILIES = frozenset(
    {"llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "phi3", "gemma", "gemma3_text", "gpt_neox", "opt"}
)


def use_half_cache_attention(model: PreTrainedModel) -> bool:
    """Switch `model` over if its family allows that, and say whether it did."""
    config = model.config.get_text_config(decoder=True)
    if config.model_type not in PLAIN_FAMILIES or not type(model).__module__.startswith("transformers.models."):
        return False
    # No mask function is registered under this name, so the model builds no masks.
    AttentionInterface.register(NAME, _attention)
    config._attn_implementation = NAME
    return True


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,  # [1, heads, new tokens, size]
    keys: torch.Tensor,  # [1, key heads, all tokens, size]
    values: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    new_tokens = query.shape[2]
    if sliding_window:
        in_reach = sliding_window + new_tokens - 1
        keys, values = keys[:, :, -in_reach:], values[:, :, -in_reach:]
    if new_tokens == 1:
        return attend(query[0, :, 0], keys[0], values[0], scaling)[None, None], None

    old_tokens = keys.shape[2] - new_tokens
    visible = torch.ones(new_tokens, keys.shape[2], dtype=torch.bool).tril(old_tokens)
    if sliding_window:
        visible = visible.triu(old_tokens - sliding_window + 1)
    out = F.scaled_dot_product_attention(query, keys.float(), values.float(), visible, scale=scaling, enable_gqa=True)
    return out.transpose(1, 2), None
