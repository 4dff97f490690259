"""Tiny real models that give a scripted reply under any chat template, for llama.cpp and for our engine.

They choose by the last token alone. After a token of the reply comes the one that follows its first occurrence, also
where the prompt ends with it, and after any other token the reply begins. So a token that occurs twice makes a loop.
"""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

WIDTH, HEADS, CONTEXT_TOKENS = 64, 2, 16384
PLAIN_TOKENS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĠĠ"]  # llama.cpp wants at least one merge
ONES, ZEROS = np.ones(WIDTH, np.float32), np.zeros((WIDTH, WIDTH), np.float32)


def save_scripted_gguf(file, template, controls, reply, metadata=None):
    """Each text in `reply` is one token, and the last is the end token. The first of `controls` is the BOS."""
    tokens, embedding, output = _weights(controls, reply)
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    kinds = dict.fromkeys(PLAIN_TOKENS, gguf.TokenType.NORMAL) | dict.fromkeys(controls, gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.USER_DEFINED) for token in tokens])
    writer.add_token_merges(["Ġ Ġ"])
    writer.add_bos_token_id(tokens.index(controls[0]))
    writer.add_eos_token_id(tokens.index(reply[-1]))
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)

    block = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"), ZEROS)
    block |= {"attn_norm": ONES, "ffn_norm": ONES}
    outer = {"token_embd": embedding, "output": output, "output_norm": ONES}
    for name, tensor in (outer | {f"blk.0.{name}": tensor for name, tensor in block.items()}).items():
        writer.add_tensor(f"{name}.weight", tensor)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return file


def save_scripted_folder(folder, template, controls, reply):
    """The same model as `save_scripted_gguf` writes, with the same token ids."""
    tokens, embedding, output = _weights(controls, reply)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(PLAIN_TOKENS)}, [("Ġ", "Ġ")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    added = tokens[len(PLAIN_TOKENS) :]
    tokenizer.add_tokens([AddedToken(token, special=token in controls, normalized=False) for token in added])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": controls[0], "eos_token": reply[-1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "float32"}
    config |= {"vocab_size": len(tokens), "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1}
    config |= {"num_attention_heads": HEADS, "max_position_embeddings": CONTEXT_TOKENS, "tie_word_embeddings": False}
    config |= {"bos_token_id": tokens.index(controls[0]), "eos_token_id": tokens.index(reply[-1])}
    (folder / "config.json").write_text(json.dumps(config))

    block = {f"self_attn.{name}_proj": ZEROS for name in "qkvo"}
    block |= {f"mlp.{name}_proj": ZEROS for name in ("gate", "up", "down")}
    block |= {"input_layernorm": ONES, "post_attention_layernorm": ONES}
    tensors = {"model.embed_tokens": embedding, "lm_head": output, "model.norm": ONES}
    tensors |= {f"model.layers.0.{name}": tensor for name, tensor in block.items()}
    save_file({f"{name}.weight": tensor for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder


def _weights(controls, reply):
    """The one block adds nothing. An embedding names a step of the reply, and the output layer that step's token."""
    assert len(reply) < WIDTH
    tokens = list(dict.fromkeys([*PLAIN_TOKENS, *controls, *reply]))
    steps = [reply.index(token) + 1 if token in reply[:-1] else 0 for token in tokens]
    output = np.zeros((len(tokens), WIDTH), np.float32)
    output[[tokens.index(token) for token in reply], range(len(reply))] = 10
    return tokens, np.eye(WIDTH, dtype=np.float32)[steps], output
