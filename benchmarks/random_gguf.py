"""Q4_K_M files of today's models at their real sizes, with random weights, written in seconds."""

import math
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tokenizers import pre_tokenizers

from modules.contracts.gguf.header import Header
from modules.contracts.gguf.tensors import Target, targets_of

Q = gguf.GGMLQuantizationType


def _keys(
    blocks: int, hidden: int, heads: int, key_heads: int, head_size: int, others: dict[str, Any]
) -> dict[str, Any]:
    attention = {
        "head_count": heads,
        "head_count_kv": key_heads,
        "key_length": head_size,
        "layer_norm_rms_epsilon": 1e-5,
    }
    usual = {"block_count": blocks, "embedding_length": hidden, "context_length": 32768}
    return usual | {f"attention.{key}": value for key, value in attention.items()} | others


_DELTA = {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 32}
_DELTA |= {"ssm.inner_size": 4096, "rope.dimension_count": 64}
_GEMMA = {"feed_forward_length": 10240, "attention.key_length_swa": 256, "attention.sliding_window": 512}
_GEMMA |= {"attention.shared_kv_layers": 18, "embedding_length_per_layer_input": 256}
_GEMMA_PATTERN = {"attention.sliding_window_pattern": [block % 6 < 5 for block in range(42)]}
_OSS = {"expert_count": 32, "expert_used_count": 4, "expert_feed_forward_length": 2880, "attention.sliding_window": 128}
_A3B = {"expert_count": 256, "expert_used_count": 8, "expert_feed_forward_length": 512}
# The family, the size of the vocabulary, and the header.
SHAPES = {
    "Llama 3.1 8B": ("llama", 128256, _keys(32, 4096, 32, 8, 128, {"feed_forward_length": 14336})),
    "Qwen3.5 9B": ("qwen35", 248320, _keys(32, 4096, 16, 4, 256, _DELTA | {"feed_forward_length": 12288})),
    "Gemma 4 E4B": ("gemma4", 262144, _keys(42, 2560, 8, 2, 512, _GEMMA | _GEMMA_PATTERN)),
    "gpt-oss 20B": ("gpt-oss", 201088, _keys(24, 2880, 64, 8, 64, _OSS)),
    "Qwen3.5 35B-A3B": (
        "qwen35moe",
        248320,
        _keys(40, 2048, 16, 2, 256, _DELTA | _A3B | {"expert_shared_feed_forward_length": 512}),
    ),
    "tiny": ("llama", 512, _keys(4, 256, 4, 2, 64, {"feed_forward_length": 512})),
}


def write_gguf(file: Path, shape: str) -> Path:
    family, vocabulary, keys = SHAPES[shape]
    writer = gguf.GGUFWriter(file, family)
    for key, value in keys.items():
        value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{family}.{key}", value, value_type)
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĠĠ"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens + [f"w{token}" for token in range(len(tokens), vocabulary)])
    writer.add_token_types([gguf.TokenType.NORMAL] * vocabulary)
    writer.add_token_merges(["Ġ Ġ"])

    present: Any = dict.fromkeys(["blk.5.attn_v.weight", *["output.weight"] * (family != "gemma4")])
    header = Header(keys | {"general.architecture": family}, present, Counter({1: vocabulary}))
    tensors = {name: (target, _type_of(name, target, family)) for name, (target,) in targets_of(header).items()}
    for name, (target, kind) in tensors.items():
        size = gguf.quant_shape_to_byte_shape(target.shape, kind)
        writer.add_tensor_info(name, size, np.dtype(np.uint8), math.prod(size), kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_ti_data_to_file):
        step()
    for name, (target, kind) in tensors.items():
        writer.write_tensor_data(_values(name, target, kind))
    writer.close()
    return file


def _type_of(name: str, target: Target, family: str) -> Q:
    """As llama.cpp's quantizer chooses, and as gpt-oss is published."""
    if not target.linear or "gate_inp" in name:
        return Q.F32
    if family == "gpt-oss":
        return Q.MXFP4 if target.linear.experts else Q.Q8_0
    gets_more_bits = (
        name.startswith("blk.") and int(name.split(".")[1]) % 2 and ("attn_v" in name or "ffn_down" in name)
    )
    return (
        Q.Q6_K if gets_more_bits or name == ("token_embd.weight" if family == "gemma4" else "output.weight") else Q.Q4_K
    )


def _values(name: str, target: Target, kind: Q) -> np.ndarray:
    if kind != Q.F32:
        blocks, count = _blocks(kind), math.prod(target.shape) // gguf.GGML_QUANT_SIZES[kind][0]
        return np.resize(np.roll(blocks, hash(name) % len(blocks), axis=0), (count, blocks.shape[1]))
    if name.endswith(("norm.weight", "scale.weight")):
        return np.full(target.shape, 0.5 if "q_norm" in name or "k_norm" in name else 1, np.float32)
    values = np.random.default_rng(0).normal(0, 0.1, target.shape).astype(np.float32)
    return -np.exp(values) if name.endswith("ssm_a") else values


@cache
def _blocks(kind: Q, count: int = 65521) -> np.ndarray:
    """Blocks whose weights are about 0.01, with a mean of 0. Their number is prime, so that rows differ."""
    random, (weights, size) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind]
    if kind in (Q.Q8_0, Q.MXFP4):
        return np.asarray(gguf.quantize(random.normal(0, 0.01, (count, weights)).astype(np.float32), kind))
    blocks, signs = random.integers(0, 256, (count, size), np.uint8), random.choice([-1, 1], (count, 1))
    offset, factors = (0, [4e-5, 3e-4]) if kind == Q.Q4_K else (208, [8e-6])
    blocks[:, offset : offset + 2 * len(factors)] = (signs * factors).astype(np.float16).view(np.uint8)
    return blocks
