"""What the worker takes from libraries' insides is still there, and still does what it is taken for."""

import numba
import numpy as np
import torch
from transformers import AutoModelForCausalLM, modeling_utils

from modules.engine.internals import safetensors_backend, unused_tensor_patterns
from modules.engine.model.weight_names import Names, needs_no_conversion
from modules.kernels.cpu.jit import processor_features
from tests.support.torch_models import save_tiny


def test_from_pretrained_opens_files_with_the_chosen_backend(tmp_path, monkeypatch):
    backends, stock = [], modeling_utils.safe_open

    def spy(*file, **how):
        backends.append(how["backend"])
        return stock(*file, **how)

    monkeypatch.setattr(modeling_utils, "safe_open", spy)
    with safetensors_backend("pread"):
        AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, "llama"), dtype=torch.float32)
    assert set(backends) == {"pread"} and modeling_utils.safe_open is spy


def test_old_names_are_translated_and_unused_tensors_known(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, "mixtral", num_key_value_heads=4))
    assert Names(model).of_layer("model.layers.0.block_sparse_moe.gate") == "model.layers.0.mlp.gate"
    assert needs_no_conversion("mixtral")

    gpt2 = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "gpt2", "gpt2"))
    assert any("attn" in pattern for pattern in unused_tensor_patterns(gpt2))


def test_numba_names_a_record_in_a_symbol_by_its_layout():
    def first(rows):
        return rows[0].values[0]

    rows = np.zeros(1, [("values", np.float32, (77,))])
    (compiled := numba.njit(first))(rows)
    (symbol,) = (overload.fndesc.mangled_name for overload in compiled.overloads.values())
    assert "values" in symbol and "77" in symbol


def test_numba_tells_the_processors_features():
    assert {feature[0] for feature in processor_features().split(",")} <= {"+", "-"}
