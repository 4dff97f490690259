import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
)

from modules.catalog.describe import describe
from modules.contracts.errors import BadModel
from modules.contracts.generation import Done, Token
from modules.contracts.messages import Message
from tests.support.files import hub_folder
from tests.support.torch_models import (
    SMALL,
    events_of,
    load,
    logits_of,
    relative_error,
    save_tiny,
    text_of,
    transformers_logits,
)

IDS = list(range(5, 45))


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_weights_give_transformers_logits_and_greedy_text(name):
    folder = hub_folder(name)
    tokenizer, backend = load(folder)
    ids = tokenizer.encode("The keeper climbed the stairs of the lighthouse, as he did every night. " * 20)
    assert relative_error(logits_of(backend, ids), transformers_logits(folder, ids)) < 1e-3

    oracle = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = oracle.generate(torch.tensor([ids[:9]]), max_new_tokens=20, do_sample=False)[0, 9:]
    assert text_of(events_of(backend, ids[:9], 20)) == AutoTokenizer.from_pretrained(folder).decode(expected)


@pytest.mark.soak
def test_a_real_gptq_model_gives_auto_gptqs_logits(smol_gptq):
    reference = load_file(smol_gptq / "reference.safetensors")
    logits = logits_of(load(smol_gptq)[1], reference["input_ids"][0].tolist())
    assert relative_error(logits, reference["logits"][0]) < 0.04


@pytest.mark.parametrize("bits", [4, 8])
def test_bitsandbytes_matches_transformers_at_load_and_as_saved(bits, tmp_path):
    folder = save_tiny(tmp_path / "plain", "llama", torch.float16)
    wanted = BitsAndBytesConfig(load_in_4bit=bits == 4, load_in_8bit=bits == 8, bnb_4bit_quant_type="nf4")
    oracle = AutoModelForCausalLM.from_pretrained(folder, quantization_config=wanted, device_map="cpu")
    oracle.save_pretrained(tmp_path / "saved")
    for file in folder.glob("tokenizer*"):
        shutil.copy(file, tmp_path / "saved")
    # The CPU computes in 32 bits here, and 8-bit activations magnify any other rounding.
    oracle = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=wanted, device_map="cpu", dtype=torch.float32
    )
    with torch.no_grad():
        expected = oracle(torch.tensor([IDS])).logits[0].float()

    assert (describe(tmp_path / "saved").loader, describe(tmp_path / "saved").bits) == ("bnb", bits)
    for _, backend in (load(folder, "bnb", precision=f"bnb-{bits}-bit"), load(tmp_path / "saved")):
        assert relative_error(logits_of(backend, IDS), expected) < 0.02


def test_bitsandbytes_takes_a_width_that_is_no_multiple_of_its_block(tmp_path):
    folder = save_tiny(tmp_path, "llama", torch.float16, intermediate_size=80)
    _, backend = load(folder, "bnb", precision="bnb-4-bit")
    assert relative_error(logits_of(backend, IDS), transformers_logits(folder, IDS)) < 0.4


def test_files_that_were_saved_in_notepad_give_the_same_model(tmp_path):
    folder, results = save_tiny(tmp_path, "llama"), []
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}\n:")
    for _ in range(2):
        tokenizer, backend = load(folder)
        results.append(events_of(backend, ids := tokenizer.render([Message("user", "Hi")])) + ids)
        for file in [*folder.glob("*config.json"), folder / "chat_template.jinja"]:
            file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert results[0] == results[1]


@pytest.mark.parametrize(("loader", "precision"), [("hf", "as-saved"), ("bnb", "bnb-4-bit")])
def test_a_shard_index_that_was_saved_in_notepad_gives_the_same_model(loader, precision, tmp_path):
    folder = save_tiny(tmp_path, "llama")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    expected = logits_of(load(folder, loader, precision=precision)[1], IDS)

    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert torch.equal(logits_of(load(folder, loader, precision=precision)[1], IDS), expected)


def test_every_declared_end_token_ends_a_reply(tmp_path):
    folder = save_tiny(tmp_path, "llama")
    _, backend = load(folder)
    third = events_of(backend, IDS, 6)[3].id
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, third]}))

    events = events_of(load(folder)[1], IDS, 6)
    assert events[-1] == Done("stop")
    assert sum(isinstance(event, Token) for event in events) == 2


def test_weights_are_never_made_up(tmp_path):
    folder = save_tiny(tmp_path, "llama")
    config = json.loads((folder / "config.json").read_text())
    for change in ({"num_hidden_layers": 3}, {"intermediate_size": 64}, {"num_hidden_layers": 1}):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(BadModel, match=r"do not match its config\.json"):
            load(folder)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "renamed-fp16.safetensors"])
def test_other_names_for_ordinary_weights(name, tmp_path):
    folder = save_tiny(tmp_path, "llama")
    expected = transformers_logits(folder, IDS)
    if name.endswith(".bin"):
        torch.save(load_file(folder / "model.safetensors"), folder / name)
        (folder / "model.safetensors").unlink()
    else:
        (folder / "model.safetensors").rename(folder / name)
    assert relative_error(logits_of(load(folder)[1], IDS), expected) < 2e-3


def test_a_models_own_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = save_tiny(tmp_path / "m", "llama"), tmp_path / "ran"
    code = f"from transformers import LlamaForCausalLM\nopen({str(mark)!r}, 'w')\nclass Own(LlamaForCausalLM): pass\n"
    (folder / "own.py").write_text(code)
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModelForCausalLM": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))

    load(folder)
    assert not mark.exists()
    _, backend = load(folder, trust_remote_code=True)
    assert mark.exists()
    assert type(backend.runner.model.module).__name__ == "Own"


def test_a_template_cannot_reach_into_python(tmp_path):
    folder = save_tiny(tmp_path, "llama")
    (folder / "chat_template.jinja").write_text("{{ ''.__class__.__mro__ }}")
    tokenizer, _ = load(folder)
    with pytest.raises(Exception, match="unsafe"):
        tokenizer.render([Message("user", "hi")])


@pytest.mark.parametrize("family", ["gemma3", "mistral3"])
def test_a_model_that_also_takes_pictures_chats(family, tmp_path):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = SMALL | {"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 24}
    config = AutoConfig.for_model(family, text_config=text, vision_config=vision | {"image_size": 224})
    oracle = AutoModelForImageTextToText.from_config(config).eval()
    oracle.save_pretrained(save_tiny(tmp_path, "llama"))
    with torch.no_grad():
        assert relative_error(logits_of(load(tmp_path)[1], IDS), oracle(torch.tensor([IDS])).logits[0]) < 2e-3


def test_a_wrong_value_in_the_config_is_named(tmp_path):
    file = save_tiny(tmp_path, "llama") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hidden_act": None}))
    with pytest.raises(BadModel, match=r"config\.json .* wrong value .*hidden_act"):
        load(tmp_path)
