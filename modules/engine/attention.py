"""Attention that reads the cache as it is stored, in 16 or 8 bits, on whichever device the layer is."""

from typing import Any

import torch
import torch.nn.functional as F
from transformers import AttentionInterface, PreTrainedModel

from ..kernels.cache_rows import from_stored
from ..kernels.cpu_attention import attend

NAME = "longtalk"
# On the CPU, this many keys at most are widened to float32 at one time.
SLAB_VALUES = 1 << 20

# Their attention is causal, with grouped heads and a sliding window at most, and they hand the
# cache's keys and values straight to it. Every other family keeps transformers' own.
PLAIN_FAMILIES = frozenset(
    {"llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "phi3", "gemma", "gemma3_text", "gpt_neox", "opt"}
)


def use_our_attention(model: PreTrainedModel) -> bool:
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
    keys: torch.Tensor,  # [1, key heads, all tokens, stored size]
    values: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    sliding_window: int | None = None,
    token_position: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The new tokens are the last of the keys, unless a recorded graph gives their `token_position`."""
    new_tokens, on_cpu = query.shape[2], query.dtype == torch.float32
    if sliding_window and token_position is None:
        in_reach = sliding_window + new_tokens - 1
        keys, values = keys[:, :, -in_reach:], values[:, :, -in_reach:]
    if new_tokens == 1 and on_cpu:
        return attend(query[0, :, 0], keys[0], values[0], scaling)[None, None], None

    places = torch.arange(keys.shape[2], device=query.device)
    own_places = places[-new_tokens:, None] if token_position is None else token_position
    visible = places <= own_places
    if sliding_window:
        visible &= places > own_places - sliding_window

    # Heads that share a key become a batch over it, which needs no copies and suits every kernel.
    grouped = query[0].unflatten(0, (keys.shape[1], -1))
    step = max(1, SLAB_VALUES // keys[0, 0].numel()) if on_cpu else len(grouped)
    slabs = []
    for heads, *stored in zip(grouped.split(step), keys[0].split(step), values[0].split(step), strict=True):
        key, value = (from_stored(rows, query.dtype)[:, None].expand(-1, heads.shape[1], -1, -1) for rows in stored)
        slabs.append(F.scaled_dot_product_attention(heads, key, value, visible, scale=scaling))
    return torch.cat(slabs).flatten(0, 1).transpose(0, 1)[None], None
