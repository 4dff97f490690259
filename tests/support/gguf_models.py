"""Tiny GGUF models with random weights, one token a byte."""

import copy

import gguf
import numpy as np
import torch
from tokenizers import pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

WIDTH = 64
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}<assistant>"
BYTE_TOKENS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĠĠ", "<eos>"]
BYTE_TOKENIZER = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": BYTE_TOKENS,
    "token_type": [gguf.TokenType.NORMAL] * 257 + [gguf.TokenType.CONTROL],
    "merges": ["Ġ Ġ"],
    "bos_token_id": 257,
    "eos_token_id": 257,
}
# Rows of 256 weights, which is a block of the K types.
SIZES = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
# For the types that the gguf package cannot write: where a block has its float16 factors, and their proportion.
FACTORS = {
    "Q2_K": {80: 1, 82: 1.5},
    "Q3_K": {108: 1},
    "Q4_K": {0: 1, 2: 7.5},
    "Q5_K": {0: 1, 2: 15.5},
    "Q6_K": {208: 1},
    "IQ4_NL": {0: 1},
    "IQ4_XS": {0: 1},
}
# As in a Q4_K_M file, even q, k and v differ.
MIXED = {"": "Q4_K", "attn_v": "Q6_K", "ffn_down": "Q6_K", "token_embd": "Q6_K", "attn_k": "Q5_0"}
# Where transformers' name for a family is not GGUF's.
MODEL_TYPES = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gpt-oss": "gpt_oss",
    "mistral3": "ministral3",
    "qwen3moe": "qwen3_moe",
    "qwen35": "qwen3_5_text",
    "qwen35moe": "qwen3_5_moe_text",
}
PERMUTED = ("llama", "smollm3", "mistral3", "granite", "granitemoe")
NORMS_PLUS_ONE = ("gemma", "gemma2", "gemma3", "qwen35", "qwen35moe")
# llama.cpp's converter renames these before it looks them up.
RENAMED = {
    "dt_bias": "dt_proj.bias",
    "layer_scalar": "layer_scalar.weight",
    "sinks": "sinks.weight",
    "_proj_bias": "_proj.bias",
    "_proj": "_proj.weight",
}
# The ends of the names that the gguf package does not know, or gives to another family's tensor.
STORED_NAMES = {
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "router.weight": "ffn_gate_inp.weight",
    **{f"experts.{part}_proj.weight": f"ffn_{part}_exps.weight" for part in ("gate", "up", "down", "gate_up")},
}
ALWAYS_F32 = ("conv1d", "shortconv.conv", "ffn_gate_inp", ".bias")


def save_gguf(
    file, family="llama", types=MIXED, *, keys=None, tensors=None, tokenizer=None, shard=0, merged=None, **settings
):
    """Returns transformers' model with the weights that the file holds.

    `types` go by a part of a tensor's name, and the last that matches counts. `keys` and `tensors` are written over the
    usual ones, and None leaves one out. `shard` is the most tensors in a file. `merged` names pairs of tensors
    that are stored as one. `settings` are config.json's.
    """
    tokenizer = tokenizer or BYTE_TOKENIZER
    usual = SIZES | {"vocab_size": len(tokenizer["tokens"]), "num_hidden_layers": 2, "head_dim": 64}
    usual |= {"max_position_embeddings": 1024, "rms_norm_eps": 1e-3, "tie_word_embeddings": False}
    usual |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    config = AutoConfig.for_model(MODEL_TYPES.get(family, family), **usual | copy.deepcopy(settings))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")

    writer = gguf.GGUFWriter(file, family, split_max_tensors=shard)
    header = {f"{family}.{key}": value for key, value in _model_keys(config, usual | settings).items()}
    header |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    for key, value in (header | {"tokenizer.chat_template": TEMPLATE} | (keys or {})).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, stored in (_merged(dict(_randomized(model, family, types)), merged or {}) | (tensors or {})).items():
        if stored is not None:
            data, kind = stored if isinstance(stored, tuple) else (stored, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return model.eval().requires_grad_(False)


def _model_keys(config, settings):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    return {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": settings["intermediate_size"],
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": settings["num_key_value_heads"],
        "attention.key_length": settings["head_dim"],
        "attention.value_length": settings["head_dim"],
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(rope["rope_theta"]),
        "attention.sliding_window": getattr(config, "sliding_window", None),
    }


def _randomized(model, family, types):
    """Gives the model new weights, and yields them as llama.cpp's converter would store them."""
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names, random = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers), np.random.default_rng(0)
    scalars = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith("layer_scalar")]
    for name, weight in (*model.named_parameters(), *scalars):
        for part, places in _converted(name, torch.arange(weight.numel()).view(weight.shape), family, model.config):
            stored = _stored_name(part, names)
            is_matrix = places.ndim > 1 and not any(word in stored for word in ALWAYS_F32)
            kind = gguf.GGMLQuantizationType[[types[key] for key in types if key in stored][-1] if is_matrix else "F32"]
            data = _random_data(stored, kind, tuple(places.shape), random)
            if family == "gemma4" and "k_norm" in name:  # it stands in for the scaling that other families' scores have
                data /= np.float32(8)
            values = torch.tensor(gguf.dequantize(data, kind))
            values -= int(family in NORMS_PLUS_ONE and "norm" in name and "linear_attn" not in name)
            weight.data.view(-1)[places] = values.neg().log() if name.endswith("A_log") else values
            if family in PERMUTED and name.endswith(("q_proj.weight", "k_proj.weight")):
                data = data.reshape(-1, 2, model.config.head_dim // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
            yield stored, (data, kind)


def _converted(name, places, family, config):
    """The tensors that the converter makes of one, each holding the places that its values come from."""
    if "linear_attn" in name and "norm" not in name:
        places = _tiled(name, places.squeeze(), config)
    elif "conv.conv" in name or "shared_expert_gate" in name:
        places = places.squeeze()
    elif family == "gpt-oss" and ".experts." in name and places.ndim == 3:
        places = places.transpose(1, 2)
    if "experts.gate_up_proj" not in name or family == "gemma4":
        return [(name, places)]
    halves = (places[:, ::2], places[:, 1::2]) if family == "gpt-oss" else places.chunk(2, dim=1)
    return zip((name.replace("gate_up", "gate"), name.replace("gate_up", "up")), halves, strict=True)


def _tiled(name, places, config):
    """The first value head of each key head, then the second of each, and so on."""
    if "out_proj" in name:
        return _tiled("", places.T, config).T
    key_heads, value_heads = config.linear_num_key_heads, config.linear_num_value_heads
    first = 2 * key_heads * config.linear_key_head_dim if "qkv" in name or "conv1d" in name else 0
    values = places[first:].unflatten(0, (key_heads, value_heads // key_heads, -1))
    return torch.cat([places[:first], values.transpose(0, 1).flatten(0, 2)])


def _stored_name(name, names):
    name = next((name.removesuffix(end) + new for end, new in RENAMED.items() if name.endswith(end)), name)
    own = (f"blk.{name.split('.')[2]}.{stored}" for end, stored in STORED_NAMES.items() if name.endswith(end))
    return next(own, None) or names.get_name(name, try_suffixes=(".weight", ".bias"))


def _random_data(stored, kind, shape, random):
    if kind.name in FACTORS:
        return _random_blocks(kind, int(np.prod(shape[:-1])), shape[-1], random).reshape(*shape[:-1], -1)
    if stored.endswith("ssm_a"):
        return -random.uniform(0.05, 1, shape).astype(np.float32)
    is_narrow = len(shape) > 1 and not stored.endswith(("conv1d.weight", "conv.conv.weight"))
    mean, spread = ("norm" in stored or "scale" in stored, 0.05 if is_narrow else 0.2)
    return gguf.quantize(random.normal(mean, spread, shape).astype(np.float32), kind)


def _merged(tensors, pairs):
    for merged, (first, second) in pairs.items():
        for name in [name for name in tensors if f".{first}." in name]:
            (upper, kind), (lower, _) = tensors.pop(name), tensors.pop(name.replace(first, second))
            tensors[name.replace(first, merged)] = (np.concatenate([upper, lower], axis=-2), kind)
    return tensors


def _random_blocks(kind, outputs, inputs, random):
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (outputs * inputs // weights, size), np.uint8)

    def scaled(scale):
        for offset, share in FACTORS[kind.name].items():
            factors = (scale * share * random.uniform(0.8, 1.2, (len(blocks), 1))).astype(np.float16)
            blocks[:, offset : offset + 2] = factors.view(np.uint8)
        return blocks.reshape(outputs, -1)

    return scaled(0.05 / gguf.dequantize(scaled(1), kind).std())


def save_tiny_gemma(file, blocks=6, heads=2, head_size=32, window=64):
    """Five sliding-window layers to each full one."""
    writer, random = gguf.GGUFWriter(file, "gemma3"), np.random.default_rng(0)
    sizes = {"context_length": 16384, "embedding_length": WIDTH, "feed_forward_length": WIDTH, "block_count": blocks}
    attention = {"head_count": heads, "head_count_kv": heads, "key_length": head_size, "value_length": head_size}
    for key, size in (sizes | {f"attention.{key}": size for key, size in attention.items()}).items():
        writer.add_uint32(f"gemma3.{key}", size)
    writer.add_sliding_window(window)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens = BYTE_TOKENS
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * 257 + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["Ġ Ġ"])
    writer.add_bos_token_id(257)
    writer.add_eos_token_id(257)
    writer.add_chat_template(TEMPLATE)

    block = dict.fromkeys(("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"), (WIDTH,))
    block |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head_size,))
    block |= dict.fromkeys(("attn_q", "attn_k", "attn_v"), (heads * head_size, WIDTH))
    block |= dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH))
    block["attn_output"] = (WIDTH, heads * head_size)
    shapes = {f"blk.{index}.{name}": shape for index in range(blocks) for name, shape in block.items()}
    for name, shape in (shapes | {"token_embd": (len(tokens), WIDTH), "output_norm": (WIDTH,)}).items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return file
