"""Attention that reads the cache as it is stored, in 16 or 8 bits, on whichever device the layer is."""

from typing import Any

import torch
import torch.nn.functional as F
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from ...kernels.cpu.decode_attention import attend
from ...kernels.cpu.jit import Array, can_run_kernels
from ...kernels.cpu.prefill_attention import attend_prefill
from ...kernels.cpu.vectors import rows_of
from ...kernels.kv_format import from_stored
from ..internals import set_attention_implementation

NAME = "longtalk"
# Up to this many tokens, each goes through the cache by itself. More share each tile of it.
FEW_TOKENS = 32
# Where torch attends on the CPU, this many keys at most are widened to float32 at one time.
SLAB_VALUES = 1 << 20

# Their attention is causal, with grouped heads and a sliding window at most, and they hand the
# cache's keys and values straight to it. Every other family keeps transformers' own.
PLAIN_FAMILIES = frozenset(
    {"llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "phi3", "gemma", "gemma3_text", "smollm3"}
    | {"gpt_neox", "opt"}
)


def head_size(config: PreTrainedConfig) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def use_our_attention(model: PreTrainedModel) -> bool:
    """Switch `model` over if its family allows that, and say whether it did."""
    config = model.config.get_text_config(decoder=True)
    if config.model_type not in PLAIN_FAMILIES or not type(model).__module__.startswith("transformers.models."):
        return False
    # No mask function is registered under this name, so the model builds no masks.
    AttentionInterface.register(NAME, _attention)
    set_attention_implementation(config, NAME)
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
    new_tokens, all_tokens = query.shape[2], keys.shape[2]
    if query.dtype != torch.float32 or not can_run_kernels():
        return _attend_in_torch(query, keys, values, scaling, sliding_window, token_position), None
    queries, stored = rows_of(query[0].transpose(0, 1).contiguous()), map(_whole_storage, (keys, values))
    mixed = attend_on_cpu(
        queries, query.shape[1], *stored, all_tokens - new_tokens, sliding_window or all_tokens, scaling
    )
    return torch.from_numpy(mixed["values"][None]), None


def attend_on_cpu(queries: Array, *operands: Any) -> Array:
    mixed: Array = (attend if len(queries) <= FEW_TOKENS else attend_prefill)(queries, *operands)
    return mixed


def _whole_storage(written: torch.Tensor) -> Array:
    """With its empty slots the cache is contiguous, as the kernel wants it."""
    _, heads, _, size = written.shape
    return rows_of(written.as_strided((heads, written.stride(1) // size, size), written.stride()[1:]))


def _attend_in_torch(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scaling: float,
    sliding_window: int | None,
    token_position: torch.Tensor | None = None,
) -> torch.Tensor:
    """[1, new tokens, heads, size]. They are the last of the keys, unless a recorded graph gives a `token_position`."""
    new_tokens, on_cpu = query.shape[2], query.dtype == torch.float32
    if sliding_window and token_position is None:
        in_reach = sliding_window + new_tokens - 1
        keys, values = keys[:, :, -in_reach:], values[:, :, -in_reach:]

    positions = torch.arange(keys.shape[2], device=query.device)
    own_positions = positions[-new_tokens:, None] if token_position is None else token_position
    visible = positions <= own_positions
    if sliding_window:
        visible &= positions > own_positions - sliding_window

    # Heads that share a key become a batch over it, which needs no copies and suits every kernel.
    grouped = query[0].unflatten(0, (keys.shape[1], -1))
    step = max(1, SLAB_VALUES // keys[0, 0].numel()) if on_cpu else len(grouped)
    slabs = []
    for heads, *stored in zip(grouped.split(step), keys[0].split(step), values[0].split(step), strict=True):
        key, value = (from_stored(rows, query.dtype)[:, None].expand(-1, heads.shape[1], -1, -1) for rows in stored)
        slabs.append(F.scaled_dot_product_attention(heads, key, value, visible, scale=scaling))
    return torch.cat(slabs).flatten(0, 1).transpose(0, 1)[None]
