"""A damaged model is refused in a sentence, or is read as a whole layer or plan."""

import io
import json
from contextlib import suppress

import gguf
import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from modules.contracts.errors import BadModel
from modules.kernels.reference import dequantize
from modules.loaders.checkpoints.gptq_layouts import WrongShape, read_layer
from tests.support.damage import with_odd_bytes, with_odd_values
from tests.support.files import GPTQ_SAMPLES
from tests.support.torch_models import copy_sample

seeded = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
CONFIG = json.loads((GPTQ_SAMPLES / "4bit-128g" / "config.json").read_bytes())
DAMAGE = [
    lambda tensor: None,
    lambda tensor: tensor[:0],
    lambda tensor: tensor[:-1],
    lambda tensor: tensor[..., :-1],
    lambda tensor: tensor[..., ::8],
    lambda tensor: tensor.flatten(),
    lambda tensor: tensor.flatten()[0],
    lambda tensor: tensor[None],
    lambda tensor: tensor.transpose(0, -1),
    lambda tensor: torch.cat([tensor, tensor]),
    lambda tensor: tensor.float(),
    lambda tensor: tensor.long(),
    lambda tensor: tensor * 0,
    lambda tensor: tensor - 1,
    lambda tensor: tensor + 1000,
]


@pytest.mark.parametrize("sample", ["3bit-128g", "4bit-32g-actorder"])
@seeded
@given(damage=st.dictionaries(st.sampled_from(["qweight", "qzeros", "scales", "g_idx"]), st.sampled_from(DAMAGE)))
def test_odd_tensors(sample, damage):
    stored, layer = load_file(GPTQ_SAMPLES / sample / "model.safetensors"), "model.layers.0.mlp.down_proj."
    whole = {name.removeprefix(layer): tensor for name, tensor in stored.items() if name.startswith(layer)}
    inputs, outputs = len(whole["g_idx"]), whole["scales"].shape[1]
    changed = whole | {kind: spoil(whole[kind]) for kind, spoil in damage.items()}
    tensors = {kind: tensor for kind, tensor in changed.items() if tensor is not None}
    with suppress(WrongShape):
        (part,) = read_layer(tensors, inputs, outputs, zeros_less_one=True).split([outputs])
        assert dequantize(part.pack()).shape == (outputs, inputs)


def plan_or_refuse(app, name):
    with suppress(BadModel):
        assert app.models.fit_report(name).as_text()


@pytest.fixture
def folder(tmp_path, app):
    return copy_sample("4bit-128g", tmp_path / "models" / "damaged")


@seeded
@given(config=with_odd_values(CONFIG))
@example(config=CONFIG | {"num_hidden_layers": 2**31})
@example(config=CONFIG | {"num_hidden_layers": -1, "max_position_embeddings": 10**30})
def test_an_odd_config(app, folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    plan_or_refuse(app, "damaged")


@pytest.mark.parametrize("name", ["model.safetensors", "model.pt", "model.gguf"])
@seeded
@given(data=st.data())
def test_odd_headers(app, folder, name, data):
    whole = (GPTQ_SAMPLES / "4bit-128g" / "model.safetensors").read_bytes()
    if name == "model.pt":
        torch.save({"layers.0.q_proj.weight": torch.ones(4, 4)}, pickled := io.BytesIO())
        whole = pickled.getvalue()
    elif name == "model.gguf":
        whole = small_gguf(folder / "whole.gguf")
    (folder / name).write_bytes(data.draw(with_odd_bytes(whole, within=250)))
    plan_or_refuse(app, f"damaged/{name}")


def small_gguf(file):
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(2)
    writer.add_head_count(2)
    writer.add_token_list(["a", "b"])
    writer.add_tensor("token_embd.weight", torch.ones(2, 32).numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return file.read_bytes()
