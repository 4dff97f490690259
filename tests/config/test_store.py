import argparse
import os

import pytest

from modules.config.command_line import parse_flags
from modules.config.flag_parser import build_parser
from modules.config.model_settings import ModelSettings
from modules.config.paths import inside
from modules.config.schema import Settings
from modules.config.store import SettingsStore
from modules.contracts.errors import BadInput
from modules.contracts.sampling import USUAL_ORDER
from modules.contracts.signal import Signal
from tests.support.files import ROOT, shared

CHANGED = {
    "temperature": 0,
    "top_p": 0.5,
    "top_k": 7,
    "min_p": 0,
    "repetition_penalty": 1.25,
    "repetition_penalty_range": 0,
    "presence_penalty": -0.5,
    "frequency_penalty": 0.25,
    "dry_multiplier": 0.8,
    "dry_base": 2,
    "dry_allowed_length": 3,
    "dry_sequence_breakers": ["\n", "#"],
    "xtc_probability": 0.5,
    "xtc_threshold": 0.2,
    "typical_p": 0.9,
    "top_n_sigma": 1.5,
    "mirostat_mode": 2,
    "mirostat_tau": 3,
    "mirostat_eta": 0.2,
    "sampler_priority": [*USUAL_ORDER[:-2], "xtc", "min_p"],
    "banned_words": ["a shiver", "猫"],
    "custom_token_bans": [5, 70],
    "ban_eos_token": True,
    "max_prompt_tokens": 300,
    "max_new_tokens": 1,
    "max_reasoning_tokens": 0,
    "history_step": 0,
    "lore_share": 0.5,
    "read_ahead": False,
    "write_ahead": False,
    "saved_cache_gb": 1.5,
    "character_prompt": "Be {{char}}.",
    "chat_mode": "transcript",
    "user_name": "Zoë",
    "user_persona": "A sailor.",
    "system_prompt": "",
    "stop_strings": ["\nYou:", " no ", "1", "yes: #"],
    "seed": 0,
    "theme": "dark",
    "model_folders": ["D:\\new models\\模型"],
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "settings.yaml"


def open_store(file, *flags):
    store = SettingsStore(file, Signal())
    store.override(parse_flags(flags).overrides(None))
    return store


def test_every_setting_survives_a_restart(file):
    assert CHANGED.keys() == Settings.controls().keys()
    store = open_store(file)
    for key, value in CHANGED.items():
        assert value != getattr(store.current, key)
        store.update(**{key: value})
    assert open_store(file).current == Settings(**CHANGED)


@pytest.mark.parametrize("text", ["a\n\n  b \n", "null", "- x: [", "'\"", "\t\x85\u2028\x00", "🦜 " * 500, "a\r\nb"])
def test_any_text_comes_back_exactly(file, text):
    file.write_text("system_prompt: |\n  old\n")
    open_store(file).update(system_prompt=text)
    assert open_store(file).current.system_prompt == text


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_comments_and_unknown_keys_are_kept(file, encoding, newline):
    text = "# Mine, né à Nice\nmax_prompt_tokens: 500 # small GPU\n\nstrange: {a: 'b'}\n"
    file.write_text(text, encoding=encoding, newline=newline)
    store = open_store(file)
    assert store.current.max_prompt_tokens == 500
    store.update(max_prompt_tokens=300)
    assert file.read_text(encoding="utf-8") == text.replace("500", "300")


def test_a_file_of_comments_alone_keeps_them(file):
    file.write_text("# One\n\n# Two")
    store = open_store(file)
    store.update(top_k=1)
    store.update(top_k=2)
    assert file.read_text() == "# One\n\n# Two\ntop_k: 2\n"


def test_an_edit_by_hand_is_seen_and_not_overwritten(file):
    store = open_store(file)
    store.update(top_k=1)
    file.write_text("top_k: 44\n")
    assert store.current.top_k == 44
    store.update(seed=5)
    assert file.read_text() == "top_k: 44\nseed: 5\n"


def test_a_flag_wins_for_its_run_and_is_not_saved(file):
    file.write_text("max_prompt_tokens: 500\n")
    store = open_store(file, "--max-prompt-tokens", "200", "--load-in-4bit")
    store.update(seed=5)
    assert (store.current.max_prompt_tokens, store.for_model("m").precision) == (200, "bnb-4-bit")
    assert file.read_text() == "max_prompt_tokens: 500\nseed: 5\n"


def test_a_change_by_the_user_wins_over_the_flag(file):
    store = open_store(file, "--max-prompt-tokens", "200", "--load-in-4bit")
    store.update(max_prompt_tokens=900)
    store.update_model("m", precision="as-saved")
    assert (store.current.max_prompt_tokens, store.for_model("m").precision) == (900, "as-saved")
    assert store.for_model("other").precision == "bnb-4-bit"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"seed: 1\ntop_k: [1\n\nmin_p: 0\n", "line 2"),
        (b"seed: 1\nsystem_prompt: 'open\nmin_p: 0\n", "line 2"),
        (b"seed: 1\n\ttop_k: 1\n", "line 2"),
        (b"seed: 1\ntop_k: 1\nseed: 2\n", "line 3"),
        (b"seed: 1\ntemperature: 1+1\n", "line 2: temperature should be a valid number"),
        (b"seed: 1\n\nmax_prompt_tokens: -5\n", "line 3: max_prompt_tokens should be greater"),
        (b"models:\n  m:\n    precision: 5\n", "line 3: models.m.precision"),
        (b"seed: 1\nsystem_prompt: caf\xe9\n", "line 2: the file must be saved as UTF-8"),
        ("seed: 1".encode("utf-16"), "line 1: the file must be saved as UTF-8"),
        (b"seed: 1\n\x00\x00", "line 2"),
        (b"- a list\n", "line 1"),
        (b"seed: !!python/object/apply:os.getpid []\n", "line 1"),
        (b"a: " + b"[" * 2000, "line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_line_and_never_overwritten(file, content, words):
    file.write_bytes(content)
    store = open_store(file)
    store.update(top_p=0.5)
    assert f"settings.yaml, {words}" in store.problem
    assert file.read_bytes() == content
    assert store.current.top_p == 0.5


def test_one_bad_value_spares_the_others_and_changes_are_saved_once_it_is_mended(file):
    file.write_text("max_prompt_tokens: 300\ntop_k: many\n")
    store = open_store(file)
    store.update(seed=5)
    assert store.current.max_prompt_tokens == 300
    file.write_text("max_prompt_tokens: 300\n")
    assert store.current.seed == 5
    assert store.problem is None
    assert open_store(file).current.seed == 5


def test_a_failed_write_leaves_the_old_file_whole(file, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text("seed: 1\n")
    monkeypatch.setattr(os, "fsync", full_disk)
    store = open_store(file)
    store.update(seed=2)
    assert "No space left" in store.problem and store.current.seed == 2
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "seed: 1\n"


@pytest.mark.parametrize("change", [{"temperature": "1+1"}, {"top_p": float("nan")}, {"seed": None}, {"nope": 1}])
def test_a_bad_value_is_refused(file, change):
    with pytest.raises(BadInput):
        open_store(file).update(**change)
    assert not file.exists()


def test_another_programs_settings_file_opens_and_keeps_its_keys(file):
    for sample in shared("samples/settings").glob("*settings*.yaml"):
        file.write_bytes(sample.read_bytes())
        store = open_store(file)
        store.update(max_prompt_tokens=300)
        assert store.problem is None
        assert set(sample.read_text().split()) <= set(file.read_text().split())


def test_lists_are_read_as_other_programs_write_them(file):
    file.write_text(
        "custom_token_bans: '5, 70,'\n"
        """dry_sequence_breakers: '"\\n", "\\"", ","'\n"""
        "sampler_priority: |\n  min_p\n  tfs\n  temperature\n  min_p\n  mirostat\n"
    )
    settings = open_store(file).current
    assert (settings.custom_token_bans, settings.dry_sequence_breakers) == ([5, 70], ["\n", '"', ","])
    assert settings.sampler_priority[5:10] == ["min_p", "top_k", "top_p", "typical_p", "temperature"]


def test_a_misspelt_sampler_in_the_order_is_named(file):
    file.write_text("seed: 1\nsampler_priority: [top_k, temprature]\n")
    assert "line 2: sampler_priority has no sampler named temprature; choose" in open_store(file).problem


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/etc", "C:\\x", "C:x", "..\\x", "\\\\host\\share", "", "a\0"])
def test_a_name_cannot_lead_out_of_its_folder(tmp_path, name):
    with pytest.raises(BadInput):
        inside(tmp_path, name)


def test_lora_flags_take_a_weight():
    assert parse_flags(["--lora", "a", "b:0.5", "C:\\loras\\c"]).lora == [("a", 1), ("b", 0.5), ("C:\\loras\\c", 1)]


def test_the_manual_lists_every_setting_and_flag():
    manual = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    flags = [action.option_strings[0] for action in build_parser()._actions[1:] if action.help != argparse.SUPPRESS]
    for name in [*Settings.model_fields, *ModelSettings.model_fields, *flags]:
        assert f"`{name}" in manual
