"""Against auto-gptq's own logits, for its files and for the other forms of the same weights."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from modules.catalog.describe import describe
from modules.contracts.errors import BadModel
from modules.engine.fallback import matmul
from modules.kernels import reference
from modules.kernels.quantized import QuantizedWeight
from tests.support.files import GPTQ_SAMPLES
from tests.support.kernels import use_exact_kernels
from tests.support.torch_models import copy_sample, events_of, load, logits_of, reference_of, relative_error

SAMPLES = sorted(folder.name for folder in GPTQ_SAMPLES.iterdir())
# Relative error of the logits. The fast kernel quantizes activations to 8 bits.
TOLERANCES = {"reference": 0.002, "fast": 0.04}


@pytest.fixture(params=TOLERANCES)
def check(request, monkeypatch):
    if request.param == "reference":
        use_exact_kernels(monkeypatch)
        monkeypatch.setattr(matmul, "CpuMatmul", lambda weight: lambda x: reference.quantized_matmul(x, weight))

    def matches(path, sample):
        ids, expected = reference_of(sample)
        assert relative_error(logits_of(load(path)[1], ids), expected) < TOLERANCES[request.param]

    return matches


def to_values(words, bits):
    """Written apart from the product's reader: each column, bit by bit."""
    stream = np.unpackbits(words.T.contiguous().numpy().view(np.uint8), axis=1, bitorder="little")
    return torch.tensor(stream.reshape(len(stream), -1, bits) @ (1 << np.arange(bits))).T


def to_words(values, bits):
    stream = (values.T.numpy()[..., None] >> np.arange(bits) & 1).reshape(values.shape[1], -1).astype(np.uint8)
    return torch.tensor(np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32)).T


def each_layer(rewrite, bits=4):
    """`rewrite` gets a layer's codes, true zeros and tensors, and returns the tensors to store instead."""

    def change(tensors):
        for layer in [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]:
            parts = {kind: tensors.pop(f"{layer}.{kind}") for kind in ("qweight", "qzeros", "scales", "g_idx")}
            codes, zeros = to_values(parts["qweight"], bits), to_values(parts["qzeros"].T, bits).T + 1
            tensors |= {f"{layer}.{kind}": tensor for kind, tensor in rewrite(codes, zeros, parts).items()}
        return tensors

    return change


def with_varied_zeros(codes, zeros, group_of):
    """The same weights, as an asymmetric file would hold them: shifted wherever there is room."""
    for group in range(len(zeros)):
        rows = group_of == group
        shift = codes[rows].amin(0).clamp(max=2)
        codes[rows] -= shift
        zeros[group] -= shift
    assert zeros.unique().numel() > 1
    return codes, zeros


def undeclared(folder):
    (folder / "quantize_config.json").unlink()
    return folder


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_sample_matches_auto_gptq(sample, check):
    check(GPTQ_SAMPLES / sample, sample)


@pytest.mark.parametrize("sample", SAMPLES)
def test_bits_and_groups_come_from_the_tensors_whatever_is_declared(sample, check, tmp_path):
    wrong = {"quant_method": "gptq", "bits": 8, "group_size": 1024, "desc_act": False}
    check(undeclared(copy_sample(sample, tmp_path / "m", quantization_config=wrong)), sample)


@pytest.mark.parametrize("sample", ["2bit-64g", "3bit-128g", "4bit-128g", "8bit-nogroups"])
@pytest.mark.parametrize("location", ["inside/old-4bit-128g.pt", "inside/old.safetensors", "old-4bit-128g.pt"])
def test_files_of_2023_load_inside_the_folder_or_beside_it(sample, location, check, tmp_path):
    folder = undeclared(copy_sample(sample, tmp_path / "old", quantization_config=None))
    tensors = load_file(folder / "model.safetensors", backend="pread")
    (folder / "model.safetensors").unlink()
    leftover = {"weight_map": {"lm_head.weight": "pytorch_model-00001-of-00002.bin"}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(leftover))
    for name in [name for name in tensors if name.endswith(".g_idx")]:
        del tensors[name]
        tensors[name.replace("g_idx", "bias")] = torch.zeros(tensors[name.replace("g_idx", "scales")].shape[1])
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(32)
    file = tmp_path / location.replace("inside", "old")
    (torch.save if file.suffix == ".pt" else save_file)(tensors, file)

    check(folder, sample)
    assert describe(file) == describe(folder)
    assert describe(file).bits == int(sample[0])


def test_the_oldest_files_with_float_zeros_load(check, tmp_path):
    def rewrite(_, zeros, parts):
        scales = parts["scales"].float()
        return {"qweight": parts["qweight"], "scales": scales.T, "zeros": (zeros * scales).T}

    folder = copy_sample("8bit-nogroups", tmp_path / "m", each_layer(rewrite, 8), quantization_config=None)
    check(undeclared(folder), "8bit-nogroups")


@pytest.mark.parametrize(
    ("declared", "stored_less", "asymmetric"), [("gptq", 1, True), ("gptq_v2", 0, True), ("gptq", 0, False)]
)
def test_both_versions_of_zero_points(declared, stored_less, asymmetric, check, tmp_path):
    def rewrite(codes, zeros, parts):
        if asymmetric:
            codes, zeros = with_varied_zeros(codes, zeros, parts["g_idx"])
        return parts | {"qweight": to_words(codes, 4), "qzeros": to_words(zeros.T - stored_less, 4).T}

    config = {"quant_method": "gptq", "checkpoint_format": declared}
    folder = copy_sample("4bit-32g-actorder", tmp_path / "m", each_layer(rewrite), quantization_config=config)
    check(folder, "4bit-32g-actorder")


@pytest.mark.parametrize("with_index", [True, False])
def test_shards_may_split_a_layer(with_index, check, tmp_path):
    folder = copy_sample("4bit-32g-actorder", tmp_path / "m")
    tensors = load_file(folder / "model.safetensors", backend="pread")
    (folder / "model.safetensors").unlink()
    shard_of = {name: f"model-0000{index % 3 + 1}-of-00003.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}, folder / shard)
    if with_index:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    check(folder, "4bit-32g-actorder")


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_fused_projections_load_whether_or_not_the_model_fuses_them(family, check, tmp_path):
    def fuse(tensors):
        for block in ("model.layers.0", "model.layers.1"):
            for parent, parts in (("self_attn", ("q", "k", "v")), ("mlp", ("gate", "up"))):
                fused = "qkv" if "q" in parts else "gate_up"
                for kind in ("qweight", "qzeros", "scales", "g_idx"):
                    pieces = [tensors.pop(f"{block}.{parent}.{part}_proj.{kind}") for part in parts]
                    one_order = kind == "g_idx" and family == "phi3"
                    tensors[f"{block}.{parent}.{fused}_proj.{kind}"] = pieces[0] if one_order else torch.cat(pieces, -1)
        return tensors

    folder = copy_sample("4bit-32g-actorder", tmp_path / "m", fuse, model_type=family, pad_token_id=1)
    check(folder, "4bit-32g-actorder")


def test_awq(check, tmp_path):
    def awq_words(values):
        return to_words(values.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1).T, 4).T

    def rewrite(codes, zeros, parts):
        codes, zeros = with_varied_zeros(codes, zeros, parts["g_idx"])
        return {"qweight": awq_words(codes), "qzeros": awq_words(zeros), "scales": parts["scales"]}

    config = {"quant_method": "awq", "version": "GEMM"}
    folder = undeclared(copy_sample("4bit-128g", tmp_path / "m", each_layer(rewrite), quantization_config=config))
    check(folder, "4bit-128g")
    assert "4-bit AWQ" in str(describe(folder))


def test_awqs_scaled_activations(check, tmp_path):
    def move_scale(tensors):
        tensors["model.layers.0.mlp.down_proj.scales"] *= 4
        return tensors | {"model.layers.0.mlp.act_fn.scales": torch.full((384,), 4.0).half()}

    check(copy_sample("4bit-128g", tmp_path / "m", move_scale), "4bit-128g")


@pytest.mark.parametrize(
    ("sample", "asymmetric"), [("4bit-128g", True), ("8bit-nogroups", True), ("4bit-32g-actorder", False)]
)
def test_compressed_tensors(sample, asymmetric, check, tmp_path):
    bits = int(sample[0])

    def rewrite(codes, zeros, parts):
        stored = {"weight_scale": parts["scales"].T, "weight_shape": torch.tensor(codes.T.shape)}
        stored |= {"weight_zero_point": to_words(zeros.T, bits)} if asymmetric else {"weight_g_idx": parts["g_idx"]}
        return stored | {"weight_packed": to_words(codes, bits).T}

    config = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    folder = undeclared(copy_sample(sample, tmp_path / "m", each_layer(rewrite, bits), quantization_config=config))
    check(folder, sample)
    assert f"{bits}-bit compressed-tensors" in str(describe(folder))


def test_weights_stay_quantized_and_three_bits_take_less_than_four():
    def quantized_bytes(sample):
        stacks = load(GPTQ_SAMPLES / sample)[1].runner.model.weights.stacks
        weights = [weight for name, stack in stacks.items() if name.startswith("layers.") for weight in stack]
        assert {type(weight) for weight in weights} == {QuantizedWeight}
        return sum(weight.nbytes for weight in weights)

    assert quantized_bytes("3bit-128g") / quantized_bytes("4bit-128g") == pytest.approx(3.25 / 4.25)


def without(ending):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if not name.endswith(ending)}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_size": 512}, "do not match its config.json"),
        ({"num_key_value_heads": 4}, "do not match its config.json"),
        ({"num_hidden_layers": 3}, "do not match its config.json"),
        ({"num_hidden_layers": 1}, "do not match its config.json"),
        ({"change_tensors": without("0.mlp.up_proj.scales")}, "layers.0.mlp.up_proj is missing"),
        ({"change_tensors": without("model.norm.weight")}, "model.norm.weight is missing"),
        ({"quantization_config": {"quant_method": "gptq", "checkpoint_format": "marlin"}}, "marlin layout"),
        ({"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "gemv layout"),
        ({"model_type": "lighthouse"}, "architecture 'lighthouse'"),
        ({"model_type": "lighthouse", "auto_map": {"AutoConfig": "own.Config"}}, "--trust-remote-code"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_one_sentence(changes, words, tmp_path):
    with pytest.raises(BadModel, match=words):
        load(copy_sample("4bit-128g", tmp_path / "m", **changes))


def test_damaged_weights_end_the_reply_with_the_likely_cause(tmp_path):
    def spoil(tensors):
        tensors["model.layers.0.mlp.up_proj.scales"][0, 0] = torch.nan
        return tensors

    _, backend = load(copy_sample("4bit-128g", tmp_path / "m", spoil))
    with pytest.raises(BadModel, match=r"not numbers.*rope.*damaged weights"):
        events_of(backend, [5, 6, 7])
