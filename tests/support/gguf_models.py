"""Tiny GGUF models with random weights, one token a byte."""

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


def save_gguf(file, family="llama", types=MIXED, *, keys=None, tensors=None, tokenizer=None, shard=0, **settings):
    """Returns transformers' model with the weights that the file holds.

    `types` go by a part of a tensor's name, and the last that matches counts. `keys` and `tensors` are written over the
    usual ones, and None leaves one out. `shard` is the most tensors in a file. `settings` are config.json's.
    """
    tokenizer = tokenizer or BYTE_TOKENIZER
    usual = SIZES | {"vocab_size": len(tokenizer["tokens"]), "num_hidden_layers": 2, "head_dim": 64}
    usual |= {"max_position_embeddings": 1024, "rms_norm_eps": 1e-3, "tie_word_embeddings": False}
    usual |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    config = AutoConfig.for_model({"gemma3": "gemma3_text"}.get(family, family), **usual | settings)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")

    writer = gguf.GGUFWriter(file, family, split_max_tensors=shard)
    header = {f"{family}.{key}": value for key, value in _model_keys(config).items()}
    header |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    for key, value in (header | {"tokenizer.chat_template": TEMPLATE} | (keys or {})).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, stored in (dict(_randomized(model, family, types)) | (tensors or {})).items():
        if stored is not None:
            data, kind = stored if isinstance(stored, tuple) else (stored, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return model.eval().requires_grad_(False)


def _model_keys(config):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    return {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(rope["rope_theta"]),
        "attention.sliding_window": getattr(config, "sliding_window", None),
    }


def _randomized(model, family, types):
    """Gives the model new weights, and yields them as llama.cpp's converter would store them."""
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names, random = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers), np.random.default_rng(0)
    for name, weight in model.named_parameters():
        stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
        type_name = [kind for part, kind in types.items() if part in stored][-1] if weight.ndim == 2 else "F32"
        kind = gguf.GGMLQuantizationType[type_name]
        if type_name in FACTORS:
            data = _random_blocks(kind, *weight.shape, random)
        else:
            mean, spread = ("norm" in name, 0.05 if weight.ndim == 2 else 0.2)
            data = gguf.quantize(random.normal(mean, spread, weight.shape).astype(np.float32), kind)
        weight.data = torch.tensor(gguf.dequantize(data, kind)) - int("gemma" in family and "norm" in name)
        if family in ("llama", "smollm3") and name.endswith(("q_proj.weight", "k_proj.weight")):
            data = data.reshape(-1, 2, model.config.head_dim // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        yield stored, (data, kind)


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
