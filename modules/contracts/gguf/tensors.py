"""Which tensor of an `Architecture` each tensor of a GGUF file is."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..architecture import Architecture, DraftHead, Linear, Norm, Shape, holders_in, shape_of
from ..families.config import Unsupported
from ..families.heads import qwen_head
from .families import architecture_in
from .header import Header, Tensor

ROPE_FACTORS = "rope_freqs.weight"
FLOAT_TYPES = frozenset({"F32", "F16", "BF16"})
QUANTIZED_TYPES = frozenset(
    {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"}
)
IN_A_BLOCK = re.compile(r"layers\.(\d+)\.(.+)")
# llama.cpp rotates neighbouring values of these families' heads, and transformers the two halves.
PERMUTED_FAMILIES = frozenset({"llama", "mistral3", "smollm3", "granite", "granitemoe"})

# For each name in GGUF, those in transformers. Where neither ends in .weight, both do in a file.
NAMES = {
    "token_embd": "embed_tokens",
    "output": "lm_head",
    "output_norm": "norm",
    "token_embd_norm": "embedding_norm",
    "per_layer_token_embd": "embed_tokens_per_layer",
    "per_layer_model_proj": "per_layer_model_projection",
    "per_layer_proj_norm": "per_layer_projection_norm",
    "attn_norm": "input_layernorm operator_norm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj linear_attn.in_proj_qkv",
    "attn_output": "self_attn.o_proj self_attn.out_proj",
    "attn_q_norm": "self_attn.q_norm self_attn.q_layernorm",
    "attn_k_norm": "self_attn.k_norm self_attn.k_layernorm",
    "attn_sinks.weight": "self_attn.sinks",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
    "shortconv.in_proj": "conv.in_proj",
    "shortconv.conv": "conv.conv",
    "shortconv.out_proj": "conv.out_proj",
    "post_attention_norm": "post_attention_layernorm post_self_attn_layernorm",
    "ffn_norm": "pre_feedforward_layernorm ffn_norm",
    "post_ffw_norm": "post_feedforward_layernorm post_mlp_layernorm",
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "ffn_gate": "mlp.gate_proj feed_forward.w1",
    "ffn_up": "mlp.up_proj mlp.gate_up_proj feed_forward.w3",
    "ffn_down": "mlp.down_proj feed_forward.w2",
    "ffn_gate_inp": "mlp.gate mlp.router block_sparse_moe.router router.proj",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"ffn_{part}_shexp": f"mlp.shared_expert.{part}_proj" for part in ("gate", "up", "down")},
    **{
        f"ffn_{part}_exps": " ".join(f"{owner}experts.{part}_proj" for owner in ("", "mlp.", "block_sparse_moe."))
        for part in ("gate", "up", "down")
    },
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "layer_output_scale.weight": "layer_scalar",
    **{f"nextn.{name}": name for name in ("eh_proj", "enorm", "hnorm")},
    "nextn.shared_head_norm": "head_norm",
}
STORED_NAMES = {name: stored for stored, names in NAMES.items() for name in names.split()}
# Some files hold two layers as one, the second's rows after the first's.
MERGED = {
    **dict.fromkeys(("attn_qkv", "attn_gate"), "attn_qkv_gate"),
    **dict.fromkeys(("ssm_beta", "ssm_alpha"), "ssm_beta_alpha"),
    **dict.fromkeys(("ffn_gate_exps", "ffn_up_exps"), "ffn_gate_up_exps"),
}


class Target(NamedTuple):
    name: str
    shape: Shape
    linear: Linear | None = None  # if it is the weight of one
    permuted_heads: int = 0
    added: float = 0.0  # to each value, by the converter


def targets_of(header: Header) -> dict[str, list[Target]]:
    """For each tensor that the file should hold and our decoder needs, by its name there, what its rows are."""
    model = architecture_in(header)
    permuted = _permuted_heads(model) if header.metadata["general.architecture"] in PERMUTED_FAMILIES else {}
    parts = (
        model.embedding,
        model.per_layer_embedding,
        model.layers,
        model.norm,
        None if model.is_tied else model.output,
    )
    return targets_for(parts, header, permuted)


def head_in(header: Header) -> DraftHead | None:
    """The multi-token prediction block, if the file has all of it."""
    if not (head := header.metadata.get("nextn_predict_layers") and qwen_head(architecture_in(header))):
        return None
    targets = targets_for(head.own_parts, header)
    tensors = {name: tensor for name in targets if (tensor := header.tensors.get(name))}
    is_whole = all(name in tensors and _fits(tensors[name], _merged_shape(parts)) for name, parts in targets.items())
    return head if is_whole and all(is_readable(tensors[name], targets[name][0].linear) for name in targets) else None


def is_readable(tensor: Tensor, linear: Linear | None) -> bool:
    # Experts must begin at whole panels of the quantized format.
    may_be_quantized = linear and not (linear.experts and linear.outputs % 32)
    return tensor.type.name in (FLOAT_TYPES | QUANTIZED_TYPES if may_be_quantized else FLOAT_TYPES)


def targets_for(parts: object, header: Header, permuted: Mapping[str, int] = {}) -> dict[str, list[Target]]:
    targets: dict[str, list[Target]] = {}
    for holder in dict.fromkeys(holders_in(parts)):
        (name, shape), linear = shape_of(holder), holder if isinstance(holder, Linear) else None
        stored = _stored_name(name, header)
        target = Target(
            name, shape, linear, permuted.get(holder.name, 0), holder.offset if isinstance(holder, Norm) else 0
        )
        targets.setdefault(stored, []).append(target)
        if linear and (bias := stored.removesuffix("weight") + "bias") in header.tensors:
            targets.setdefault(bias, []).append(
                target._replace(name=f"{linear.name}.bias", shape=shape[:-1], linear=None)
            )
    return targets


def check_tensors(header: Header) -> None:
    """Raises Unsupported unless every tensor is accounted for."""
    model, targets = architecture_in(header), targets_of(header)
    if missing := targets.keys() - header.tensors.keys():
        raise Unsupported(f"it lacks the tensor {min(missing)}")
    shapes = {name: _merged_shape(parts) for name, parts in targets.items()}
    if header.metadata["general.architecture"] in ("llama", "gemma4"):  # llama.cpp refuses it in the others
        shapes[ROPE_FACTORS] = (header.metadata.get("rope.dimension_count", _last_head_size(model)) // 2,)
    for name, tensor in header.tensors.items():
        if name not in shapes and not _is_unused(name, model, header.metadata["block_count"]):
            raise Unsupported(f"it has the tensor {name[:80]}")
        if name in shapes and not _fits(tensor, shapes[name]):
            raise Unsupported(f"its tensor {name} has an unexpected size")


def _stored_name(name: str, header: Header) -> str:
    block, kind = (f"blk.{found[1]}.", found[2]) if (found := IN_A_BLOCK.fullmatch(name)) else ("", name)
    stored, suffix = STORED_NAMES[kind.removesuffix(".weight")], ".weight" * kind.endswith(".weight")
    # Most families have one norm between attention and the MLP, and GGUF has two names for it.
    has_two = header.metadata["general.architecture"] in ("gemma2", "gemma3", "gemma4")
    if kind.startswith("post_attention_layernorm") and not has_two:
        has_its_own_name = header.metadata["general.architecture"] in ("gpt-oss", "qwen35", "qwen35moe")
        stored = stored if has_its_own_name else "ffn_norm"
    merged = f"{block}{MERGED.get(stored)}{suffix}"
    return merged if merged in header.tensors else block + stored + suffix


def _permuted_heads(model: Architecture) -> dict[str, int]:
    layers = (layer.attention for layer in model.layers if layer.attention)
    return {linear.name: linear.outputs // layer.head_size for layer in layers for linear in layer.projections[:2]}


def _last_head_size(model: Architecture) -> int:
    return next(layer.attention.head_size for layer in reversed(model.layers) if layer.attention)


def _merged_shape(parts: list[Target]) -> Shape:
    shape, axis = list(parts[0].shape), -2 if parts[0].linear else -1
    shape[axis] = sum(part.shape[axis] for part in parts)
    return tuple(shape)


def _fits(tensor: Tensor, shape: Shape) -> bool:
    return _squeezed(tensor.shape) == _squeezed(shape) and not tensor.shape[-1] % tensor.type.block_weights


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _is_unused(name: str, model: Architecture, blocks: int) -> bool:
    """Of a block that only guesses at later tokens, or for keys and values that a layer borrows instead."""
    if not (found := re.fullmatch(r"blk\.(\d{1,4})\.(.+)", name)):
        return False
    if int(found[1]) >= len(model.layers):
        return int(found[1]) < blocks
    borrows = getattr(model.layers[int(found[1])].mixer.part, "borrows_from", None) is not None
    return borrows and found[2].startswith(("attn_k", "attn_v"))
