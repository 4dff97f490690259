"""What the worker takes from libraries' insides is still there, and still does what it is taken for."""

import numba
import numpy as np
import torch
from bitsandbytes.nn import Int8Params, Linear4bit
from torch import nn
from transformers import AutoModelForCausalLM, modeling_utils

from modules.engine import internals
from modules.engine.fallback.weight_names import WeightNames, needs_no_conversion
from modules.engine.internals import safetensors_backend, unused_tensor_patterns
from modules.kernels.cpu.jit import processor_features
from tests.support.torch_models import save_tiny


def test_from_pretrained_opens_files_with_the_chosen_backend(tmp_path, monkeypatch):
    backends, original = [], modeling_utils.safe_open

    def spy(*file, **how):
        backends.append(how["backend"])
        return original(*file, **how)

    monkeypatch.setattr(modeling_utils, "safe_open", spy)
    with safetensors_backend("pread"):
        AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, "llama"), dtype=torch.float32)
    assert set(backends) == {"pread"} and modeling_utils.safe_open is spy


def test_old_names_are_translated_and_unused_tensors_known(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, "mixtral", num_key_value_heads=4))
    assert WeightNames(model).of_layer("model.layers.0.block_sparse_moe.gate") == "model.layers.0.mlp.gate"
    assert needs_no_conversion("mixtral")

    gpt2 = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "gpt2", "gpt2"))
    assert any("attn" in pattern for pattern in unused_tensor_patterns(gpt2))


def test_a_model_tells_its_cache_and_gate_and_takes_another_attention(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, "mixtral", num_key_value_heads=4))
    assert internals.takes_dynamic_cache(model)
    gate, up = torch.randn(2, 3, 4)
    gated = internals.experts_gate(model.model.layers[0].mlp.experts)(torch.cat([gate, up], -1))
    assert torch.allclose(gated, nn.functional.silu(gate) * up)

    def weights():
        return model(torch.tensor([[5, 6]]), output_attentions=True).attentions

    assert not weights()
    internals.set_attention_implementation(model.config, "eager")  # the only one that reports its weights
    assert weights()


def test_a_module_tells_its_hooks_and_parameters_and_moves_without_its_children():
    layer = nn.Linear(2, 2, bias=False)
    layer.child = nn.Linear(2, 2)
    assert internals.is_parameter(layer, "bias") and not internals.is_parameter(layer, "child")
    with layer.register_forward_hook(print):
        assert internals.has_forward_hooks(layer)
    assert not internals.has_forward_hooks(layer)
    internals.move_own_tensors(layer, torch.device("meta"))
    assert layer.weight.is_meta and layer.child.weight.is_cpu


def test_bitsandbytes_has_the_attributes_that_are_set():
    layer = Linear4bit(64, 32)
    names = set(vars(layer))
    internals.configure_bnb_4bit(layer, torch.float32, allow_avx512=False)
    assert set(vars(layer)) == names

    weight = Int8Params(torch.randn(32, 64), requires_grad=False, has_fp16_weights=False).to("cpu")
    weight.data = weight.data.clone()
    internals.follow_bnb_int8(weight, torch.device("cpu"))
    assert weight.CB.data_ptr() == weight.data_ptr() and weight.SCB.shape == (32,)


def test_numba_names_a_record_in_a_symbol_by_its_layout():
    def first(rows):
        return rows[0].values[0]

    rows = np.zeros(1, [("values", np.float32, (77,))])
    (compiled := numba.njit(first))(rows)
    (symbol,) = (overload.fndesc.mangled_name for overload in compiled.overloads.values())
    assert "values" in symbol and "77" in symbol


def test_numba_tells_the_processors_features():
    assert {feature[0] for feature in processor_features().split(",")} <= {"+", "-"}
