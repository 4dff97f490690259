import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from modules.contracts.errors import BadModel
from modules.contracts.models import Adapter
from modules.kernels import reference
from modules.kernels.quantized import QuantizedWeight
from tests.support.files import GPTQ_SAMPLES
from tests.support.kernels import use_exact_kernels
from tests.support.torch_models import events_of, load, logits_of, relative_error, save_tiny, text_of

IDS = list(range(5, 45))
ACT_ORDER = GPTQ_SAMPLES / "4bit-32g-actorder"
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]


def save_lora(base, folder, seed=0, **options):
    """Returns `base` with the adapter in it, which is the oracle."""
    torch.manual_seed(seed)
    options = {"r": 4, "lora_alpha": 8, "init_lora_weights": False, "target_modules": PROJECTIONS} | options
    adapted = peft.get_peft_model(base, peft.LoraConfig(**options)).eval()
    adapted.save_pretrained(folder)
    return adapted


def dense(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def dequantized(backend):
    config = AutoConfig.from_pretrained(ACT_ORDER)
    del config.quantization_config
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    weights = load_file(ACT_ORDER / "model.safetensors")
    for name, (weight,) in backend.runner.model.weights.stacks.items():
        if isinstance(weight, QuantizedWeight) and name.startswith("layers."):
            weights[f"model.{name}.weight"] = reference.dequantize(weight)
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    return model


@torch.no_grad()
def oracle_logits(model):
    return model(input_ids=torch.tensor([IDS])).logits[0]


@pytest.fixture
def llama(tmp_path):
    return save_tiny(tmp_path / "llama", "llama", torch.float16, num_key_value_heads=2)


@pytest.mark.parametrize(("kernel", "tolerance"), [("reference", 2e-3), ("fast", 0.04)])
def test_a_lora_on_act_order_grouped_query_gptq_matches_peft(kernel, tolerance, tmp_path, monkeypatch):
    if kernel == "reference":
        use_exact_kernels(monkeypatch)
    _, backend = load(ACT_ORDER)
    first_text, plain = text_of(events_of(backend, IDS)), logits_of(backend, IDS)
    expected = oracle_logits(save_lora(dequantized(backend), tmp_path))
    assert relative_error(plain, expected) > 0.3

    backend.set_adapters([Adapter("a", tmp_path)])
    assert text_of(events_of(backend, IDS)) != first_text
    assert relative_error(logits_of(backend, IDS), expected) < tolerance

    backend.set_adapters([])
    assert text_of(events_of(backend, IDS)) == first_text
    assert torch.equal(logits_of(backend, IDS), plain)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"use_rslora": True},
        {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {"v_proj": 32}},
        {"layers_to_transform": [1]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": r".*\.0\..*up_proj"},
    ],
    ids=str,
)
def test_pefts_options_mean_the_same_here(options, llama, tmp_path):
    expected = oracle_logits(save_lora(dense(llama), tmp_path / "a", **options))
    _, backend = load(llama)
    backend.set_adapters([Adapter("a", tmp_path / "a")])
    assert relative_error(logits_of(backend, IDS), expected) < 2e-3


def test_gpt2s_transposed_layers_take_a_lora(tmp_path):
    folder = save_tiny(tmp_path / "gpt2", "gpt2")
    expected = oracle_logits(save_lora(dense(folder), tmp_path / "a", target_modules=["c_attn"], fan_in_fan_out=True))
    _, backend = load(folder)
    backend.set_adapters([Adapter("a", tmp_path / "a")])
    assert relative_error(logits_of(backend, IDS), expected) < 2e-3


def test_several_loras_add_up_by_their_weights(llama, tmp_path):
    save_lora(dense(llama), tmp_path / "b", seed=1)
    oracle = save_lora(dense(llama), tmp_path / "a")
    oracle.load_adapter(tmp_path / "b", "b")
    oracle.add_weighted_adapter(["default", "b"], [0.5, -1.5], "both", combination_type="cat")
    oracle.set_adapter("both")

    _, backend = load(llama)
    backend.set_adapters([Adapter("a", tmp_path / "a", 0.5), Adapter("b", tmp_path / "b", -1.5)])
    assert relative_error(logits_of(backend, IDS), oracle_logits(oracle)) < 2e-3


@pytest.mark.parametrize("precision", ["bnb-4-bit", "bnb-8-bit"])
def test_a_lora_on_bitsandbytes_comes_and_goes(precision, llama, tmp_path):
    expected = oracle_logits(save_lora(dense(llama), tmp_path / "a"))
    _, backend = load(llama, "bnb", precision=precision)
    plain = logits_of(backend, IDS)
    backend.set_adapters([Adapter("a", tmp_path / "a")])
    assert relative_error(logits_of(backend, IDS), expected) < relative_error(plain, expected) / 3
    backend.set_adapters([])
    assert torch.equal(logits_of(backend, IDS), plain)


@pytest.mark.parametrize(
    ("base", "options", "words"),
    [
        ({"hidden_size": 32}, {}, "made for another model"),
        ({"num_key_value_heads": 4}, {}, "made for another model"),
        ({"num_hidden_layers": 3}, {}, "made for another model"),
        ({"num_hidden_layers": 1}, {}, "fewer layers"),
        ({}, {"init_lora_weights": True}, "changes no layer"),
        ({}, {"use_dora": True}, "more than a plain LoRA"),
        ({}, {"modules_to_save": ["lm_head"]}, "more than a plain LoRA"),
    ],
    ids=str,
)
def test_an_unsuitable_adapter_is_refused_by_name_and_changes_nothing(base, options, words, llama, tmp_path):
    save_lora(dense(llama), tmp_path / "good")
    other = save_tiny(tmp_path / "other", "llama", **{"num_key_value_heads": 2} | base)
    save_lora(dense(other), tmp_path / "bad", **options)
    _, backend = load(llama)
    backend.set_adapters([Adapter("good", tmp_path / "good")])
    before = logits_of(backend, IDS)

    with pytest.raises(BadModel, match=f"pirate.*{words}"):
        backend.set_adapters([Adapter("pirate", tmp_path / "bad")])
    assert torch.equal(logits_of(backend, IDS), before)


def test_an_adapter_without_layers_or_files_is_refused(llama, tmp_path):
    _, backend = load(llama)
    with pytest.raises(BadModel, match="pirate has no readable"):
        backend.set_adapters([Adapter("pirate", tmp_path)])
    (tmp_path / "adapter_config.json").write_text(json.dumps({"target_modules": ["nothing"]}))
    save_file({}, tmp_path / "adapter_model.safetensors")
    with pytest.raises(BadModel, match="pirate changes no layer"):
        backend.set_adapters([Adapter("pirate", tmp_path)])


def test_logits_that_are_no_numbers_name_the_lora_and_the_model_recovers(llama, tmp_path):
    save_lora(dense(llama), tmp_path / "a")
    file = tmp_path / "a" / "adapter_model.safetensors"
    save_file({name: tensor * torch.inf for name, tensor in load_file(file).items()}, file)
    _, backend = load(llama)
    healthy = text_of(events_of(backend, IDS))

    backend.set_adapters([Adapter("a", tmp_path / "a")])
    with pytest.raises(BadModel, match=r"not numbers.*LoRA"):
        events_of(backend, IDS)
    backend.set_adapters([])
    assert text_of(events_of(backend, IDS)) == healthy


def test_a_lora_on_mixtrals_experts_and_router_equals_merging_it(tmp_path):
    folder = save_tiny(tmp_path / "m", "mixtral", num_key_value_heads=2, num_local_experts=4)
    _, backend = load(folder)
    plain, weights, factors = logits_of(backend, IDS), load_file(folder / "model.safetensors", backend="pread"), {}
    for name in [name for name in weights if name.endswith(("gate.weight", "w1.weight", "w2.weight"))]:
        down, up = torch.randn(2, weights[name].shape[1]) / 8, torch.randn(len(weights[name]), 2) / 8
        weights[name] += up @ down
        layer = "base_model.model." + name.removesuffix(".weight")
        factors |= {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}
    save_file(factors, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"lora_alpha": 2, "target_modules": ["gate", "w1", "w2"]}))
    merged = save_tiny(tmp_path / "merged", "mixtral", num_key_value_heads=2, num_local_experts=4)
    save_file(weights, merged / "model.safetensors")

    backend.set_adapters([Adapter("a", tmp_path)])
    assert relative_error(logits_of(backend, IDS), oracle_logits(dense(merged))) < 2e-3
    backend.set_adapters([])
    assert torch.equal(logits_of(backend, IDS), plain)
