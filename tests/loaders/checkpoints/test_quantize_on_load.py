import os

import pytest
import torch

from modules.engine.decoder.decoder import Decoder
from modules.kernels.quantized import QuantizedWeight
from modules.loaders.checkpoints import quantize_on_load
from tests.support.torch_models import load, logits_of, relative_error, save_tiny, transformers_logits

IDS = list(range(5, 60))
FAMILIES = {
    "llama": {"num_key_value_heads": 2, "tie_word_embeddings": False, "attention_bias": True},
    "gemma3_text": {"num_key_value_heads": 2, "head_dim": 32},
    "gpt2": {},
    "gpt_neox": {},
    "qwen3_moe": {"num_key_value_heads": 4, "num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64},
    "granitemoe": {"num_key_value_heads": 4, "num_local_experts": 2, "attention_multiplier": 0.25},
    "mamba": {"state_size": 4},
}


def output_weight(model):
    if isinstance(model, Decoder):
        return model.weights.stacks["lm_head"][0]
    return model.module.get_output_embeddings().quantized


@pytest.mark.parametrize("family", FAMILIES)
def test_quantizing_at_load_keeps_the_models_logits(family, tmp_path):
    folder = save_tiny(tmp_path / "m", family, torch.bfloat16, **FAMILIES[family])
    errors = {}
    for precision in ("4-bit", "8-bit"):
        _, backend = load(folder, precision=precision, cache_folder=tmp_path)
        assert isinstance(output_weight(backend.runner.model), QuantizedWeight)
        errors[precision] = relative_error(logits_of(backend, IDS), transformers_logits(folder, IDS))
    assert errors["8-bit"] < 0.05 < errors["4-bit"] < 0.35


def test_the_result_is_kept_until_it_is_damaged_or_the_model_changes(tmp_path, monkeypatch):
    folder, runs = save_tiny(tmp_path / "m", "llama", torch.bfloat16, tie_word_embeddings=True), []
    quantize = quantize_on_load.quantize_checkpoint
    monkeypatch.setattr(
        quantize_on_load, "quantize_checkpoint", lambda *arguments: runs.append(1) or quantize(*arguments)
    )

    def logits():
        return logits_of(load(folder, precision="4-bit", cache_folder=tmp_path)[1], IDS)

    first = logits()
    assert torch.equal(logits(), first)
    assert len(runs) == 1

    (kept,) = (tmp_path / "quantized").iterdir()
    os.truncate(kept, kept.stat().st_size // 2)
    assert torch.equal(logits(), first)
    os.utime(folder / "model.safetensors", (0, 0))
    logits()
    assert len(runs) == 3


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    folder = save_tiny(tmp_path / "m", "llama", torch.bfloat16)
    _, backend = load(folder, precision="8-bit", cache_folder=tmp_path / "file")
    assert relative_error(logits_of(backend, IDS), transformers_logits(folder, IDS)) < 0.03
