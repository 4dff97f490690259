"""Wherever the layers are, the logits are those of the CPU alone."""

import pytest
import torch

from modules.contracts.plan import Plan
from modules.engine.model import cuda_graphs
from modules.engine.model.layers import QuantizedLinear
from tests.support.files import GPTQ_SAMPLES
from tests.support.torch_models import load, logits_of, reference_of, relative_error, save_tiny, transformers_logits

IDS = list(range(5, 65))
GPU = "cuda:0"
LAYOUTS = [(GPU, GPU, GPU), (GPU, "cpu", "cpu"), (GPU, "cpu", "disk"), ("cpu", "disk", "disk")]
SLIDING = {"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 24}
FAMILIES = {
    "mistral": SLIDING,
    "gemma3_text": SLIDING,
    "gemma2": SLIDING,
    "gpt2": {},
    "gptj": {"rotary_dim": 8},
    "mixtral": SLIDING | {"num_local_experts": 2},
}


def plan_of(*blocks):
    return Plan(1024, blocks, blocks[0] if blocks[0] == GPU else "cpu", {}, {})


@torch.inference_mode()
def prefill_and_decode(backend):
    return torch.cat([logits_of(backend, IDS[:50]), *(backend.runner.forward([token]) for token in IDS[50:])])


@pytest.mark.parametrize("layout", LAYOUTS, ids="-".join)
@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_models(gpu, family, layout, tmp_path):
    folder = save_tiny(tmp_path / "m", family, torch.float16, num_hidden_layers=3, **FAMILIES[family])
    _, backend = load(folder, plan=plan_of(*layout), cache_folder=tmp_path / "cache")
    assert relative_error(prefill_and_decode(backend), transformers_logits(folder, IDS)) < 0.01


@pytest.mark.parametrize("layout", LAYOUTS, ids="-".join)
@pytest.mark.parametrize("precision", ["4-bit", "bnb-4-bit", "bnb-8-bit"])
def test_models_that_are_quantized_as_they_load(gpu, precision, layout, tmp_path):
    loader = "bnb" if "bnb" in precision else "hf"
    if loader == "bnb":
        pytest.importorskip("bitsandbytes")
    folder = save_tiny(
        tmp_path / "m", "llama", torch.float16, num_hidden_layers=3, tie_word_embeddings=True, attention_bias=True
    )
    options = {"precision": precision, "cache_folder": tmp_path / "cache"}
    placed = prefill_and_decode(load(folder, loader, plan=plan_of(*layout), **options)[1])
    assert relative_error(placed, prefill_and_decode(load(folder, loader, **options)[1])) < 0.04


@pytest.mark.parametrize("layout", [(GPU, GPU), (GPU, "cpu"), ("cpu", "disk")], ids="-".join)
@pytest.mark.parametrize("sample", ["3bit-128g", "4bit-32g-actorder", "mixtral-4bit-actorder"])
def test_gptq_samples(gpu, sample, layout, tmp_path):
    ids, expected = reference_of(sample)
    _, backend = load(GPTQ_SAMPLES / sample, plan=plan_of(*layout), cache_folder=tmp_path)
    assert relative_error(logits_of(backend, ids), expected) < 0.04


def test_each_layer_computes_and_keeps_its_cache_where_it_is(gpu):
    _, backend = load(GPTQ_SAMPLES / "4bit-128g", plan=plan_of(GPU, "cpu"))
    seen = []
    for block in backend.runner.model.model.layers:
        assert isinstance(block.mlp.up_proj, QuantizedLinear)
        block.register_forward_hook(
            lambda _layer, _inputs, out: seen.append((out.device.type, out.dtype)), prepend=True
        )
    logits_of(backend, IDS[:4])
    assert seen == [(gpu.type, torch.float16), ("cpu", torch.float32)]
    assert [layer.storage[0].device.type for layer in backend.runner.cache.hf_cache.layers] == [gpu.type, "cpu"]


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids="-".join)
@pytest.mark.parametrize("family", ["mistral", "gpt2"])
def test_an_8_bit_cache(gpu, family, layout, tmp_path):
    folder = save_tiny(tmp_path, family, torch.float16, num_hidden_layers=3, **FAMILIES[family])
    _, backend = load(folder, plan=plan_of(*layout), cache_bits=8)
    assert relative_error(prefill_and_decode(backend), transformers_logits(folder, IDS)) < 0.02
    assert all(layer.storage[0].dtype == torch.int8 for layer in backend.runner.cache.hf_cache.layers)


@torch.inference_mode()
def test_graphs_carry_on_across_spans_rewinds_and_a_resized_cache(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "SPAN_TOKENS", 16)
    folder = save_tiny(tmp_path, "mistral", torch.float16, **SLIDING)
    runner, expected = load(folder, plan=plan_of(GPU, GPU))[1].runner, transformers_logits(folder, IDS)
    assert runner.graphs
    for kept, capacity in ((0, None), (20, None), (40, 100)):
        assert runner.prepare(IDS[:kept], len(IDS), capacity) == kept
        assert relative_error(torch.cat([runner.forward([token]) for token in IDS[kept:]]), expected[kept:]) < 0.01


def test_graphs_that_go_wrong_are_turned_off(gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cuda_graphs, "record", lambda step: lambda: -step())
    folder = save_tiny(tmp_path, "mistral", torch.float16, **SLIDING)
    _, backend = load(folder, plan=plan_of(GPU, GPU))
    assert "CUDA graphs do not work" in capsys.readouterr().err
    assert relative_error(prefill_and_decode(backend), transformers_logits(folder, IDS)) < 0.01


def test_a_bfloat16_model_keeps_its_range_on_a_gpu_that_has_the_type(gpu, tmp_path):
    if gpu.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    _, backend = load(save_tiny(tmp_path, "llama", torch.bfloat16), plan=plan_of(GPU, "cpu"))
    assert backend.runner.cache.hf_cache.layers[0].keys.dtype == torch.bfloat16


@torch.inference_mode()
def test_a_nan_in_the_cache_does_not_outlive_its_reply(gpu, tmp_path):
    _, backend = load(save_tiny(tmp_path, "llama", torch.float16), plan=plan_of(GPU, GPU))
    prefill_and_decode(backend)
    backend.runner.cache.hf_cache.layers[0].values.fill_(torch.nan)
    backend.runner.reset()
    assert backend.runner.forward([5]).isfinite().all()
