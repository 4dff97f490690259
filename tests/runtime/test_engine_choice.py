"""Which engine runs a GGUF file, and what the Model tab says of it."""

import os
import sys

import gguf
import numpy as np
import pytest

from modules.contracts.errors import BadModel
from modules.contracts.models import NATIVE_GGUF
from modules.contracts.plan import CPU
from tests.support.gguf_models import save_gguf

ONES = np.ones(256, np.float32)
IQ2_XXS = (np.zeros((256, 66), np.uint8), gguf.GGMLQuantizationType.IQ2_XXS)
UNSUPPORTED = {
    "family olmo": {"keys": {"general.architecture": "olmo"}},
    "lacks expert_used_count": {"keys": {"llama.expert_count": 8}},
    "attention.scale": {"keys": {"llama.attention.scale": 0.5}},
    "prism.hadamard.version": {"keys": {"prism.hadamard.version": 1}},
    "rope.dimension_count": {"keys": {"llama.rope.dimension_count": 32}},
    "longrope": {"keys": {"llama.rope.scaling.type": "longrope"}},
    "yarn_beta_fast": {"keys": {"llama.rope.scaling.yarn_beta_fast": 16.0}},
    "head_count_kv": {"keys": {"llama.attention.head_count_kv": [2, 1]}},
    "lacks attention.layer_norm": {"keys": {"llama.attention.layer_norm_rms_epsilon": None}},
    "has the tensor blk.0.attn_norm.bias": {"tensors": {"blk.0.attn_norm.bias": ONES}},
    "lacks the tensor blk.1.ffn_up": {"tensors": {"blk.1.ffn_up.weight": None}},
    "output_norm.weight has an unexpected size": {"tensors": {"output_norm.weight": ONES[:128]}},
    "IQ2_XXS": {"tensors": {"blk.1.ffn_up.weight": IQ2_XXS}},
    "falcon": {"keys": {"tokenizer.ggml.pre": "falcon"}},
    "gpt2 (default)": {"keys": {"tokenizer.ggml.pre": None}},
    "normalizer.nfc": {"keys": {"tokenizer.ggml.normalizer.nfc": True}},
    "eos_token_id": {"keys": {"tokenizer.ggml.eos_token_id": 9999}},
}


@pytest.fixture
def file(start_app, tmp_path, monkeypatch):
    """On a computer without a GPU."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    save_gguf(file := tmp_path / "models" / "m.gguf", keys={"general.name": "M", "quantize.imatrix.file": "m.dat"})
    return file


def chosen(app):
    report = app.models.fit_report("m.gguf")
    assert app.models.switch_to("m.gguf", afresh=True).loader == report.loader
    return report.loader, report.engine


def test_a_known_file_runs_on_our_engine_and_is_priced_for_it_unless_the_setting_says_otherwise(app, file):
    assert chosen(app) == (NATIVE_GGUF, "It runs on Longtalk's own engine, on the CPU.")
    ours = app.models.fit_report("m.gguf").plan.usage[CPU]
    assert ours.weights == sum(tensor.n_bytes for tensor in gguf.GGUFReader(file).tensors)

    app.settings.update_model("m.gguf", engine="llama.cpp")
    assert chosen(app) == ("gguf", "It runs on llama.cpp, because that is chosen as its engine.")
    assert app.models.fit_report("m.gguf").plan.usage[CPU].runtime < ours.runtime / 2


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_whatever_is_not_understood_stays_on_llama_cpp(cause, app, file):
    save_gguf(file, **UNSUPPORTED[cause])
    loader, sentence = chosen(app)
    assert loader == "gguf" and cause in sentence
    app.settings.update_model("m.gguf", engine="longtalk")
    with pytest.raises(BadModel) as refusal:
        app.models.fit_report("m.gguf")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("flags", "loader"),
    [
        ("--loader llama.cpp", "gguf"),
        ("--loader exllama", NATIVE_GGUF),
        ("--disk", NATIVE_GGUF),
        ("--cpu-memory 600MiB", "gguf"),
        ("--cpu-memory 600MiB --disk", "gguf"),
    ],
)
def test_flags(flags, loader, start_app, file):
    with start_app(*flags.split(), load=False) as app:
        assert chosen(app)[0] == loader


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
@pytest.mark.parametrize(
    ("script", "flags", "engine", "loader"),
    [
        ("echo 'Available devices:\n  Vulkan0: Radeon (8192 MiB, 8000 MiB free)'", "", "auto", "gguf"),
        ("echo 'Available devices:\n  Vulkan0: Radeon (8192 MiB, 8000 MiB free)'", "--cpu", "auto", NATIVE_GGUF),
        ("echo 'Available devices:\n  Vulkan0: Radeon (8192 MiB, 8000 MiB free)'", "", "longtalk", NATIVE_GGUF),
        ("echo 'Available devices:\n  BLAS: OpenBLAS (0 MiB, 0 MiB free)'", "", "auto", NATIVE_GGUF),
        ("exit 1", "", "auto", "gguf"),
    ],
)
def test_a_llama_server_that_can_use_a_gpu_keeps_the_file(script, flags, engine, loader, start_app, file, tmp_path):
    (program := tmp_path / "bin" / "llama-server").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    with start_app(*flags.split(), load=False) as app:
        app.settings.update_model("m.gguf", engine=engine)
        assert chosen(app)[0] == loader


def test_a_draft_model_needs_our_engine(app, file):
    save_gguf(file.with_name("draft.gguf"), num_hidden_layers=1)
    app.settings.update_model("m.gguf", draft_model="draft.gguf")
    assert app.models.switch_to("m.gguf").spec.draft.loader == NATIVE_GGUF
    app.settings.update_model("m.gguf", engine="llama.cpp")
    with pytest.raises(BadModel, match="takes no draft model"):
        app.models.fit_report("m.gguf")


def test_a_small_model_of_the_same_family_becomes_the_draft_unless_the_user_wants_none(app, file):
    save_gguf(file, num_hidden_layers=14)
    for name, blocks, family in (("small", 1, "llama"), ("half", 7, "llama"), ("stranger", 1, "qwen2")):
        save_gguf(file.with_name(f"{name}.gguf"), num_hidden_layers=blocks, family=family)
    assert app.models.fit_report("m.gguf").drafts == ("small.gguf",)
    spec = app.models.switch_to("m.gguf").spec
    assert spec.draft.name == "small.gguf" and spec.is_draft_optional
    app.settings.update_model("m.gguf", draft_model="none")
    assert app.models.switch_to("m.gguf", afresh=True).spec.draft is None


def test_a_file_that_lacks_its_last_bytes_is_refused(app, file):
    os.truncate(file, file.stat().st_size - 100)
    with pytest.raises(BadModel, match=r"m\.gguf is cut short or damaged \(its last \d+ bytes are missing\)"):
        app.models.fit_report("m.gguf")
