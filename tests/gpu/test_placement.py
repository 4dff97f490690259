"""Wherever the layers are, the logits are those of the CPU alone."""

from dataclasses import replace

import pytest
import torch

from modules.contracts.plan import Plan
from tests.support.configurations import OWN_FAMILIES
from tests.support.files import GPTQ_SAMPLES
from tests.support.steps import row_errors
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


def prefill_and_decode(backend):
    return logits_of(backend, IDS, decoded=len(IDS) - 50)


@pytest.mark.parametrize("layout", LAYOUTS, ids="-".join)
@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_models(gpu, family, layout, tmp_path):
    folder = save_tiny(tmp_path / "m", family, torch.float16, num_hidden_layers=3, **FAMILIES[family])
    _, backend = load(folder, plan=plan_of(*layout), cache_folder=tmp_path / "cache")
    assert relative_error(prefill_and_decode(backend), transformers_logits(folder, IDS)) < (
        0.03 if "gemma" in family else 0.01
    )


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


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids="-".join)
def test_an_8_bit_cache_in_transformers(gpu, layout, tmp_path):
    folder = save_tiny(tmp_path, "gpt2", torch.float16, num_hidden_layers=3)
    _, backend = load(folder, plan=plan_of(*layout), cache_bits=8)
    assert relative_error(prefill_and_decode(backend), transformers_logits(folder, IDS)) < 0.02
    assert all(layer.storage[0].dtype == torch.int8 for layer in backend.runner.model.storage.layers)


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids="-".join)
def test_quantized_layers_in_transformers(gpu, layout, tmp_path, capsys):
    folder = save_tiny(tmp_path / "m", "gpt_neox", torch.float16, num_hidden_layers=3)
    options = {"precision": "4-bit", "cache_folder": tmp_path / "cache"}
    placed = prefill_and_decode(load(folder, plan=plan_of(*layout), **options)[1])
    assert relative_error(placed, prefill_and_decode(load(folder, **options)[1])) < 0.04
    assert "does not work" not in capsys.readouterr().err


def test_each_layer_keeps_its_weights_and_its_cache_where_it_is(gpu):
    model = load(GPTQ_SAMPLES / "4bit-128g", plan=plan_of(GPU, "cpu"))[1].runner.model
    weights = [model.weights.stacks[f"layers.{block}.mlp.up_proj"][0] for block in (0, 1)]
    assert [weight.codes.device.type for weight in weights] == [gpu.type, "cpu"]
    assert [pool.keys.device.type for pool in model.storage.pools.values()] == [gpu.type, "cpu"]


@pytest.mark.parametrize("family", ["qwen3_5_moe_text", "gpt_oss"])
def test_experts_stay_on_the_cpu_while_the_rest_of_their_layer_is_on_the_gpu(gpu, family, tmp_path):
    folder = save_tiny(tmp_path, family, torch.float16, **OWN_FAMILIES[family])
    blocks = OWN_FAMILIES[family].get("num_hidden_layers", 2)
    _, backend = load(folder, plan=replace(plan_of(*[GPU] * blocks), cpu_experts=blocks - 1))
    assert row_errors(prefill_and_decode(backend), transformers_logits(folder, IDS)).median() < 0.02
    stacks = backend.runner.model.weights.stacks
    places = [stacks[f"layers.{block}.mlp.experts.up_proj"][0].device.type for block in (0, blocks - 1)]
    assert places == ["cpu", gpu.type]


@pytest.mark.parametrize("on_the_gpu", [1, 2, 3])
def test_gemma_4_borrows_keys_and_per_layer_embeddings_across_devices(gpu, on_the_gpu, tmp_path):
    folder = save_tiny(tmp_path, "gemma4_text", torch.float16, **OWN_FAMILIES["gemma4_text"])
    _, backend = load(folder, plan=plan_of(*[GPU] * on_the_gpu, *["cpu"] * (4 - on_the_gpu)))
    assert relative_error(prefill_and_decode(backend), transformers_logits(folder, IDS)) < 0.04
