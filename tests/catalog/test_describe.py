import os

import pytest
import torch
from safetensors.torch import load_file, save_file

from modules.catalog.describe import describe, in_words
from modules.catalog.library import Library
from modules.config.paths import Paths
from modules.contracts.errors import BadModel
from tests.support.files import GPTQ_SAMPLES, SMOL
from tests.support.torch_models import copy_sample, save_tiny

WEIGHTS = "model.safetensors"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


class Harmless:
    pass


def as_pickle(folder, extra=None, **options):
    tensors = load_file(folder / WEIGHTS, backend="pread")
    (folder / WEIGHTS).unlink()
    torch.save(tensors | (extra or {}), folder / "m.pt", **options)
    return folder / "m.pt"


FAULTS = {
    "cut short or damaged": lambda folder: os.truncate(folder / WEIGHTS, 500_000),
    r"m\.pt is cut short": lambda folder: os.truncate(as_pickle(folder), 500_000),
    "safetensors is cut short": lambda folder: os.truncate(folder / WEIGHTS, 0),
    "Git LFS pointer": lambda folder: (folder / WEIGHTS).write_text(LFS_POINTER),
    "model-00002-of-00002.safetensors is missing": lambda folder: (folder / WEIGHTS).rename(
        folder / "model-00001-of-00002.safetensors"
    ),
    "no weights": lambda folder: (folder / WEIGHTS).unlink(),
    "no tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
    "no config.json": lambda folder: (folder / "config.json").unlink(),
    "not valid JSON": lambda folder: (folder / "config.json").write_text("{"),
    "quantised as exl2": lambda folder: (folder / "config.json").write_text(
        '{"quantization_config": {"quant_method": "exl2"}}'
    ),
    "Harmless.*could run code": lambda folder: as_pickle(folder, {"x": Harmless()}),
    "generation_config.json is not valid": lambda folder: (folder / "generation_config.json").write_text(""),
    "GGML": lambda folder: (folder / WEIGHTS).write_bytes(b"tjgg" + bytes(99)),
    "is a LoRA": lambda folder: (folder / WEIGHTS).rename(folder / "adapter_config.json"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_model_gets_one_sentence_with_cause_and_remedy(words, tmp_path):
    folder = copy_sample("4bit-128g", tmp_path / "m")
    FAULTS[words](folder)
    with pytest.raises(BadModel, match=f"{words}.*; ") as refusal:
        describe(folder)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_described_without_being_loaded(zipped, tmp_path):
    folder = copy_sample("3bit-128g", tmp_path / "m")
    as_pickle(folder, _use_new_zipfile_serialization=zipped)
    assert str(describe(folder)).startswith("1.1 million parameters, 3-bit GPTQ, 7")


def test_real_models_in_plain_words(smol, smol_gguf):
    assert str(describe(smol)) == "135 million parameters, 16-bit, 269 MB"
    assert str(describe(smol_gguf)) == "135 million parameters, 16-bit GGUF, 271 MB"


@pytest.mark.parametrize("kept_bytes", [0, 3, 5000, 3_000_000])
def test_a_gguf_file_that_is_cut_short(kept_bytes, smol_gguf, tmp_path):
    with smol_gguf.open("rb") as whole:
        (tmp_path / "m.gguf").write_bytes(whole.read(kept_bytes))
    with pytest.raises(BadModel, match="cut short"):
        describe(tmp_path / "m.gguf")


def test_numbers_in_words():
    sizes = [in_words(size, (" kB", " MB", " GB")) for size in (7_260_000_000, 13_015_000_000, 2_000_000, 640)]
    assert sizes == ["7.3 GB", "13 GB", "2 MB", "0.6 kB"]


def test_the_library_lists_each_model_once_by_a_name_that_finds_it(tmp_path, smol):
    models = tmp_path / "models"
    copy_sample("4bit-128g", models / "owner" / "name")
    as_pickle(copy_sample("4bit-128g", models / "llama-7b-hf")).rename(models / "llama-7b-4bit-128g.pt")
    (models / "many").mkdir()
    for file in ("a.gguf", "many/b-00001-of-00002.gguf", "many/b-00002-of-00002.gguf", "many/mmproj.gguf", "notes.txt"):
        (models / file).touch()
    library = Library(Paths(tmp_path), lambda: [GPTQ_SAMPLES, tmp_path / "unplugged"])

    listed = library.models()
    assert {name for name, path in listed.items() if models in path.parents} == {
        "owner/name",
        "llama-7b-hf",
        "a.gguf",
        "many/b-00001-of-00002.gguf",
    }
    assert listed["3bit-128g"] == GPTQ_SAMPLES / "3bit-128g"
    assert listed[SMOL] == smol
    assert all(library.find(name) == path and library.own_name(name) == name for name, path in listed.items())
    assert library.own_name(f"https://huggingface.co/{SMOL}") == SMOL
    assert library.find("x" * 5000) is None


def test_a_path_is_not_mistaken_for_a_model_of_the_same_name(tmp_path):
    for folder in ("models", "more"):
        copy_sample("4bit-128g", tmp_path / folder / "llama")
    library = Library(Paths(tmp_path), lambda: [tmp_path / "more"])
    assert library.find(library.own_name(str(tmp_path / "more" / "llama"))) == tmp_path / "more" / "llama"


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8])
@pytest.mark.parametrize("pickled", [False, True])
def test_weights_of_a_type_that_is_not_understood_are_refused(tmp_path, dtype, pickled):
    folder, name = save_tiny(tmp_path / "m", "llama"), "model.layers.1.mlp.up_proj.weight"
    tensors = load_file(folder / WEIGHTS, backend="pread")
    save_file(tensors | {name: tensors[name].to(dtype), f"{name}_scale": torch.ones(1)}, folder / WEIGHTS)
    (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    if pickled:
        as_pickle(folder)
    with pytest.raises(BadModel, match=f"stores {name} as (F8_E|float8_e|[IU]8).*; use a"):
        describe(folder)
