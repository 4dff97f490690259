import shutil

import pytest

from modules.config.presets import BUILT_IN, Presets
from modules.config.schema import Settings
from modules.contracts.errors import BadInput, StorageError
from modules.contracts.sampling import Sampling
from tests.config.test_store import CHANGED, open_store
from tests.support.files import shared


@pytest.fixture
def settings(tmp_path):
    return open_store(tmp_path / "settings.yaml")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "presets").mkdir()
    return tmp_path / "presets"


@pytest.fixture
def presets(tmp_path, settings):
    return Presets(tmp_path / "presets", settings)


def test_a_new_user_starts_on_a_preset(presets, settings):
    assert presets.differences(settings.current.preset) == []


def test_a_preset_sets_every_sampler_but_leaves_the_bans_and_the_rest(presets, settings):
    settings.update(**CHANGED)
    presets.apply("Always the same")
    bans = {"banned_words": ("a shiver", "猫"), "custom_token_bans": (5, 70), "ban_eos_token": True}
    assert settings.current.sampling == Sampling(temperature=0, **bans)
    assert (settings.current.preset, settings.current.max_prompt_tokens) == ("Always the same", 300)
    settings.update(top_k=3)
    assert presets.differences("Always the same") == ["top_k"]


def test_saved_values_come_back_and_deleting_leaves_them_in_force(presets, settings):
    settings.update(**CHANGED)
    presets.save_current(" Nuit d'été 1.5 ")
    presets.apply("Precise")
    presets.apply("Nuit d'été 1.5")
    presets.delete("Nuit d'été 1.5")
    assert settings.current == Settings(**CHANGED, preset="")
    assert presets.names() == [*BUILT_IN]


def test_a_file_hides_a_built_in_preset_until_it_is_deleted(presets):
    assert presets.save("PRECISE", {"temperature": 2}) == "Precise"
    assert presets.names() == [*BUILT_IN] and presets.read("Precise")["temperature"] == 2
    presets.delete("Precise")
    assert presets.read("Precise")["temperature"] == 0.3
    with pytest.raises(BadInput, match="not a preset that you saved"):
        presets.delete("Precise")


def test_a_dropped_file_appears_and_keeps_its_comments_when_it_is_saved_over(presets, folder):
    text = "# Mine\ndo_sample: false\ntop_k: 4\nmin_p:\ntfs: 0.9\n"
    (folder / "Mine.YML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert {"temperature": 0, "top_k": 4, "min_p": 0}.items() <= presets.read("Mine").items()
    presets.save("mine", {})
    assert presets.read("Mine") == presets.read("Always the same") | {"temperature": 1}
    assert {"# Mine", "tfs: 0.9"} <= set((folder / "Mine.YML").read_text().splitlines())


@pytest.mark.parametrize(
    ("text", "words"), [("top_k: 1\ntemperature: 1+1\n", "Temperature should be"), ("a: 1\nb: [\n", "line")]
)
def test_a_bad_file_is_named_and_changes_nothing(presets, settings, folder, text, words):
    (folder / "Bad.yaml").write_text(text)
    with pytest.raises(StorageError, match=rf"Bad\.yaml.*{words}"):
        presets.apply("Bad")
    assert settings.current == Settings()


@pytest.mark.parametrize("name", ["", " ", "../settings", "a/b", "a\\b", "C:x", ".hidden", "nul", "a\0", "x" * 121])
def test_a_name_that_a_file_cannot_have_is_refused(presets, tmp_path, name):
    with pytest.raises(BadInput, match="Give the preset a name"):
        presets.save(name, {"top_k": 1})
    assert not list(tmp_path.iterdir())


def test_text_generation_webuis_presets_work_as_they_are(presets, settings, folder):
    for sample in shared("samples/presets").glob("*.yaml"):
        shutil.copyfile(sample, folder / sample.name)
        presets.apply(sample.stem)
    presets.apply("textgen_mirostat")
    assert settings.current.sampling == Sampling(mirostat_mode=2, mirostat_tau=8)
