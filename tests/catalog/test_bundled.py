"""A model's template and sampling values, from its files to the plan and the requests."""

import json
import re
from dataclasses import replace

import pytest

from modules.catalog.describe import describe
from modules.catalog.fit_report import check_fit
from modules.catalog.footprint import footprint_of
from modules.catalog.planner import plan_for
from modules.config.schema import MODEL_PRESET, Settings
from modules.contracts.plan import CPU, MemoryOptions
from modules.contracts.sampling import Sampling
from tests.support.scripted import say
from tests.support.scripted_weights import save_scripted_folder, save_scripted_gguf
from tests.support.servers import client_of

SCRIPT = (["<s>", "</s>"], ["Three", "</s>"])
COOL, WARM = Sampling(temperature=0.6, top_k=20), Sampling(temperature=1.2, top_p=0.95)


@pytest.fixture
def models(tmp_path, start_app):
    folder = save_scripted_folder(tmp_path / "models" / "cool", "<think>", *SCRIPT)
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20, "top_p": 7}', "utf-8-sig")
    metadata = {"general.sampling.temp": 1.2, "general.sampling.top_p": 0.95}
    save_scripted_gguf(tmp_path / "models" / "warm.gguf", "<think>", *SCRIPT, metadata)
    folder = save_scripted_folder(tmp_path / "models" / "plain", "Speak:", *SCRIPT)
    (folder / "generation_config.json").write_text('{"temperature": 1.0, "top_p": 1.0}')
    return tmp_path / "models"


def sampling_with(app, model, name):
    app.models.switch_to(name)
    say(app, None, "Hello")
    return model.requests[-1].sampling


def test_the_samplers_follow_the_model_in_chats_and_in_the_api(models, app, model):
    assert [sampling_with(app, model, name) for name in ("cool", "warm.gguf")] == [COOL, WARM]
    assert app.settings.current.preset == MODEL_PRESET and app.presets.differences(MODEL_PRESET) == []
    client_of(app).post("/v1/chat/completions", json={"model": "cool", "messages": [{"role": "user", "content": "a"}]})
    assert model.requests[-1].sampling == COOL
    assert sampling_with(app, model, "plain") == Settings().sampling


def test_a_moved_sampler_holds_the_others_too_until_the_preset_is_chosen_again(models, start_app, model):
    with start_app() as app:
        app.models.switch_to("cool")
        app.settings.update(min_p=0.2)
        assert app.presets.differences(app.settings.current.preset) == ["min_p"]
    with start_app() as app:
        assert sampling_with(app, model, "warm.gguf") == replace(COOL, min_p=0.2)
        app.presets.apply(MODEL_PRESET)
        assert sampling_with(app, model, "warm.gguf") == WARM
    with start_app() as app:
        assert sampling_with(app, model, "cool") == COOL
        app.presets.apply("Balanced")
        assert sampling_with(app, model, "warm.gguf") == Settings().sampling


@pytest.mark.parametrize("saved", [{"top_k": 3}, {"preset": "Mine"}])
def test_what_a_user_has_saved_stays_in_force(saved, models, start_app, model, tmp_path):
    (tmp_path / "settings.yaml").write_text(json.dumps(saved))
    with start_app() as app:
        assert sampling_with(app, model, "cool") == Settings(**saved).sampling


@pytest.mark.parametrize("file", ["chat_template.jinja", "chat_template.json", "tokenizer_config.json"])
def test_only_a_model_that_may_think_is_planned_with_room_for_it(file, models, app):
    if file.endswith(".json"):
        (models / "cool" / "chat_template.jinja").unlink()
        (models / "cool" / file).write_text('{"chat_template": "<think>"}')
    app.settings.update(max_prompt_tokens=1000, max_new_tokens=100, max_reasoning_tokens=10)
    for name, tokens in {"cool": 1110, "warm.gguf": 1110, "plain": 1100}.items():
        assert app.models.fit_report(name).plan.context_tokens == tokens
        assert app.models.switch_to(name).spec.memory_options.reserve_tokens == tokens


@pytest.mark.parametrize(("prompt", "reasoning"), [(8000, 1000), (8000, 4000), (300, 8000)])
def test_the_advised_limits_fit(prompt, reasoning, models):
    model = footprint_of(describe(models / "cool"), "as-saved")
    free = {CPU: plan_for(model, MemoryOptions(3000), {CPU: 1 << 40}).usage[CPU].total, "disk": 0}
    advice = check_fit(model, None, MemoryOptions(prompt + 500 + reasoning), free, 500, reasoning).advice
    limits = {"prompt": prompt, "reasoning": reasoning}
    advised = {name: int(size.replace(",", "")) for name, size in re.findall(r"(\w+) size to ([\d,]+)", advice)}
    assert advised and all(size < limits[name] for name, size in advised.items())
    assert plan_for(model, MemoryOptions(sum((limits | advised).values()) + 500), free).fits
