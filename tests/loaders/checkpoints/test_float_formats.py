"""FP8 and MXFP4 checkpoints, against transformers on the weights that they stand for."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.contracts.errors import BadModel
from modules.engine.placement import Device
from modules.kernels.torch_ops import TorchOps
from tests.support.configurations import OWN_FAMILIES
from tests.support.steps import row_errors
from tests.support.torch_models import load, logits_of, relative_error, save_tiny, transformers_logits

IDS = list(range(5, 45))
WEIGHTS = "model.safetensors"


def quantized_copy(folder, declared, convert):
    """`convert` gives a tensor's stored form and its value, which replaces it in `folder`; or None to leave it."""
    stored, plain = {}, load_file(folder / WEIGHTS, backend="pread")
    for name, tensor in dict(plain).items():
        forms, plain[name] = convert(name, tensor) or ({name: tensor}, tensor)
        stored |= forms
    copy = shutil.copytree(folder, folder.with_name("quantized"))
    save_file(plain, folder / WEIGHTS)
    save_file(stored, copy / WEIGHTS)
    config = json.loads((copy / "config.json").read_text()) | {"quantization_config": declared}
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def fp8(suffix, block):
    def convert(name, weight):
        if not name.endswith("proj.weight"):
            return None
        rows, columns = (torch.arange(size) // (step or size) for size, step in zip(weight.shape, block, strict=True))
        scales = 0.002 * (1 + 3 * torch.rand(rows[-1] + 1, columns[-1] + 1))
        codes = (weight / (each := scales[rows][:, columns])).to(torch.float8_e4m3fn)
        extra = {name.replace("weight", "activation_scale"): torch.ones(())}
        value = (codes.float() * each).bfloat16()
        return {name: codes, name + suffix: scales.squeeze() if scales.numel() == 1 else scales, **extra}, value

    return convert


def mxfp4(name, weight):
    if not name.endswith("_proj"):
        return None
    experts, inputs, outputs = weight.shape
    codes = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    exponents = torch.randint(120, 123, codes.shape[:-1], dtype=torch.uint8)
    return {f"{name}_blocks": codes, f"{name}_scales": exponents}, convert_moe_packed_tensors(codes, exponents)


@pytest.mark.parametrize(
    ("declared", "convert"),
    [
        ({"quant_method": "fp8"}, fp8("_scale_inv", (128, 128))),
        ({"quant_method": "fp8"}, fp8("_scale_inv", (None, None))),
        ({"quant_method": "compressed-tensors", "format": "float-quantized"}, fp8("_scale", (1, None))),
    ],
    ids=["blocks", "whole", "outputs"],
)
def test_fp8(declared, convert, tmp_path):
    folder = save_tiny(tmp_path / "m", "llama", torch.bfloat16, hidden_size=192, intermediate_size=320)
    copy, expected = quantized_copy(folder, declared, convert), transformers_logits(folder, IDS)
    assert "8-bit FP8" in str(describe(copy))
    assert relative_error(logits_of(load(copy)[1], IDS), expected) < 2e-3
    at_8_bits = load(copy, precision="8-bit", cache_folder=tmp_path / "cache")[1]
    assert relative_error(logits_of(at_8_bits, IDS), expected) < 0.06


def test_an_fp8_weight_without_its_scales_is_refused(tmp_path):
    def unscaled(name, weight):
        return ({name: weight.to(torch.float8_e4m3fn)}, weight) if "up_proj" in name else None

    with pytest.raises(BadModel, match=r"up_proj\.weight as F8_E4M3"):
        describe(quantized_copy(save_tiny(tmp_path / "m", "llama"), {"quant_method": "fp8"}, unscaled))


def test_mxfp4_keeps_its_values_and_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "fastest_ops", lambda _: TorchOps)
    folder = save_tiny(tmp_path / "m", "gpt_oss", torch.bfloat16, **OWN_FAMILIES["gpt_oss"])
    copy = quantized_copy(folder, {"quant_method": "mxfp4"}, mxfp4)
    _, backend = load(copy)
    assert row_errors(logits_of(backend, IDS), transformers_logits(folder, IDS)).max() < 2e-3

    stacks = backend.runner.model.weights.stacks
    held = sum(weight.nbytes for name, stack in stacks.items() if ".experts." in name for weight in stack)
    stored = load_file(copy / WEIGHTS, backend="pread")
    assert held == sum(tensor.nbytes for name, tensor in stored.items() if name.endswith(("_blocks", "_scales")))
    assert held <= sum(footprint_of(describe(copy), "as-saved").expert_bytes) < 1.2 * held


def test_mxfp4_for_another_size_is_refused(tmp_path):
    folder = save_tiny(tmp_path / "m", "gpt_oss", torch.bfloat16, **OWN_FAMILIES["gpt_oss"])
    copy = quantized_copy(folder, {"quant_method": "mxfp4"}, lambda name, weight: mxfp4(name, weight[..., :32]))
    with pytest.raises(BadModel, match=r"_proj_blocks is missing or has another size"):
        load(copy)
