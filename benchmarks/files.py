"""The same Llama-family model as GGUF files for llama.cpp, and a model of a shape that nothing was tuned on."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import gguf
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

# The layers of Mistral 7B, but a quarter as many, so that a run takes minutes.
SEVEN_B_LIKE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_hidden_layers": 8,
}


def seven_b_like(sibling: Path, folder: Path) -> Path:
    """Random weights, with the tokenizer of `sibling`."""
    if not (folder / "tokenizer.json").exists():
        torch.manual_seed(0)
        config = AutoConfig.from_pretrained(sibling, **SEVEN_B_LIKE)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        for name in ("tokenizer_config.json", "tokenizer.json"):
            shutil.copyfile(sibling / name, folder / name)
    return folder


def gguf_files(model: Path, stem: Path, llama_quantize: Path) -> tuple[Path, Path]:
    """F16 and Q4_0, made unless they are there."""
    half, quantized = (stem.with_name(f"{stem.name}-{kind}.gguf") for kind in ("f16", "q4_0"))
    if not quantized.exists():
        _write_half(model, half)
        subprocess.run([llama_quantize, half, quantized, "Q4_0"], check=True, capture_output=True)
    return half, quantized


def take_weights_from(file: Path, model: Any) -> None:
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    for name, parameter in model.named_parameters():
        tensor = stored[_gguf_name(name, model.config)]
        weight = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        parameter.copy_(_reordered(name, weight, (model.config.head_dim // 2, 2)))


def _gguf_name(name: str, config: Any) -> str:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    return str(names.get_name(name, try_suffixes=(".weight",)))


def _reordered(name: str, weight: torch.Tensor, head_shape: tuple[int, int]) -> torch.Tensor:
    """GGUF interleaves the two halves of each rotated head, which is a transposition either way."""
    is_rotated = "q_proj" in name or "k_proj" in name
    return weight.unflatten(0, (-1, *head_shape)).transpose(1, 2).reshape(weight.shape) if is_rotated else weight


def _write_half(model: Path, file: Path) -> None:
    config, tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    writer = gguf.GGUFWriter(file, "llama")
    counts = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
    }
    for key, count in counts.items():
        writer.add_uint32(f"llama.{key}", count)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    ids, merges = range(len(tokenizer)), json.loads((model / "tokenizer.json").read_bytes())["model"]["merges"]
    controls = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in ids])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    for shard in model.glob("*.safetensors"):
        for name, stored in load_file(shard).items():
            weight = _reordered(name, stored, (2, config.head_dim // 2))
            writer.add_tensor(_gguf_name(name, config), (weight.half() if weight.ndim > 1 else weight.float()).numpy())
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
