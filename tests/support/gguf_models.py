"""Tiny GGUF models with random weights, one token a byte."""

import gguf
import numpy as np
from tokenizers import pre_tokenizers

WIDTH = 64
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}<assistant>"


def save_tiny_gemma(file, blocks=6, heads=2, head_size=32, window=64):
    """Five sliding-window layers to each full one."""
    writer, random = gguf.GGUFWriter(file, "gemma3"), np.random.default_rng(0)
    sizes = {"context_length": 16384, "embedding_length": WIDTH, "feed_forward_length": WIDTH, "block_count": blocks}
    attention = {"head_count": heads, "head_count_kv": heads, "key_length": head_size, "value_length": head_size}
    for key, size in (sizes | {f"attention.{key}": size for key, size in attention.items()}).items():
        writer.add_uint32(f"gemma3.{key}", size)
    writer.add_sliding_window(window)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĠĠ", "<eos>"]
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
