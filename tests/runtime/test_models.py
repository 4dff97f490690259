import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from modules.contracts.errors import BadModel, CardOutOfMemory, NoModel, WorkerFault
from modules.contracts.models import Progress, Rope
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import messages_of, say, settle, texts_of, wait_until
from tests.support.torch_models import save_tiny


def test_a_model_that_is_not_there_leaves_the_loaded_one_running(app):
    app.models.load("nonesuch")
    assert "no model named nonesuch" in settle(app).problem
    assert texts_of(app, say(app, None, "Hi")) == ["Hi", "Very well."]


def test_a_failed_load_frees_the_worker_and_the_next_load_works(start_app, model):
    model.load_script = [BadModel("There is not enough memory.")]
    with start_app(load=False) as app:
        app.models.load("tiny")
        with pytest.raises(NoModel, match="not enough memory"):
            app.models.require()
        assert model.closed

        model.load_script = []
        app.models.load("tiny")
        assert settle(app).model.name == "tiny" and app.models.status.problem is None


def test_a_message_sent_during_a_load_waits_for_it(start_app, model):
    model.load_script = [Progress("Reading", 0.5), gate := threading.Event()]
    with start_app(load=False) as app, ThreadPoolExecutor() as pool:
        app.models.load("tiny")
        wait_until(lambda: app.models.status.progress == Progress("Reading", 0.5))
        sent = pool.submit(say, app, None, "Hi")
        gate.set()
        assert texts_of(app, sent.result()) == ["Hi", "Very well."]


def test_a_load_can_be_cancelled(start_app, model):
    model.load_script = [Progress("Reading"), threading.Event()]
    with start_app(load=False) as app:
        app.models.load("tiny")
        wait_until(lambda: app.models.status.progress == Progress("Reading"))
        app.models.cancel_loading()
        wait_until(lambda: model.closed)
        assert not (app.models.status.model or app.models.status.loading or app.models.status.problem)


def test_unloading_in_mid_reply_keeps_what_was_written(app, model):
    model.script = ["Half", threading.Event()]
    chat = app.chats.send(None, "Hi")
    wait_until(lambda: texts_of(app, chat)[-1])
    app.models.unload()
    app.chats.wait(chat)
    assert (texts_of(app, chat), messages_of(app, chat)[-1].problem) == (["Hi", "Half"], "The model was unloaded.")


def test_the_last_model_loads_at_start_unless_it_was_unloaded(start_app):
    with start_app():
        pass
    with start_app(load=False) as app:
        assert app.models.require().name == "tiny"
        app.models.unload()
    with start_app(load=False) as app:
        assert not app.models.status.loading and not app.models.status.model


def test_settings_are_remembered_by_exact_name_and_not_inherited(start_app, model, tmp_path):
    name = "m (v1)+.x"
    save_tiny(tmp_path / "models" / name, "llama")
    save_tiny(tmp_path / "models" / "other", "llama")
    (tmp_path / "loras" / "pirate").mkdir(parents=True)
    with start_app(load=False) as app:
        app.settings.update_model(name, precision="bnb-8-bit", rope_freq_base=5e5, loras={"pirate": 0.5})

    with start_app("--model", str(tmp_path / "models" / name), load=False) as app:
        assert settle(app).loras == {"pirate": 0.5}
        app.models.load("other")
        assert settle(app).loras == {}
    assert [(spec.loader, spec.rope) for spec in model.specs] == [("bnb", Rope(5e5)), ("hf", Rope())]


def test_precision_flags_hold_for_the_run_and_rope_flags_for_their_model(start_app, model, tmp_path):
    save_tiny(tmp_path / "models" / "plain", "llama")
    with start_app("--quantize", "4", "--alpha_value", "2") as app:
        app.models.load("plain")
        settle(app)
    packed, plain = model.specs
    assert (packed.loader, packed.precision, packed.rope) == ("gptq", "as-saved", Rope(alpha=2))
    assert (plain.loader, plain.precision, plain.rope) == ("hf", "4-bit", Rope())
    assert not (tmp_path / "settings.yaml").exists()


def test_a_missing_lora_is_named_and_the_model_still_loads(start_app):
    with start_app("--lora", "ghost:0.5") as app:
        assert "no LoRA named ghost" in app.models.status.problem
        with pytest.raises(BadModel, match="phantom"):
            app.models.set_loras("tiny", {"phantom": 1.0})
        assert "tiny" not in app.settings.current.models


def test_the_menu_loads_the_numbered_model(start_app, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nowhere")
    answers = iter(["nonsense", "99", "1"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))
    with start_app("--model-menu", "--model-dir", str(GPTQ_SAMPLES), load=False) as app:
        assert app.models.require().name == "2bit-64g"
    assert "1. 2bit-64g (1.1 million parameters, 2-bit GPTQ, 632 kB)" in capsys.readouterr().out


def test_a_model_that_cannot_fit_is_refused_before_any_worker_starts(start_app, model):
    with start_app("--model", "tiny", "--cpu-memory", "300MiB", load=False) as app:
        assert "does not fit" in settle(app).problem
    assert not model.specs


def test_a_fault_that_repeats_is_not_retried_for_ever(app, model):
    for _ in range(3):
        model.die(WorkerFault("The model stopped unexpectedly."))
        status = settle(app)
    assert len(model.specs) == 3 and status.model is None and "keeps happening" in status.problem
    app.models.load("tiny")
    assert settle(app).model and not app.models.status.problem


def test_a_card_that_runs_out_gets_fewer_layers_even_during_the_load(start_app, model, monkeypatch, tmp_path):
    save_tiny(tmp_path / "models" / "plain", "llama", num_hidden_layers=8)
    monkeypatch.setattr("modules.catalog.memory._torch_has_cuda", lambda: True)
    monkeypatch.setattr("modules.catalog.memory._cards", lambda: {"cuda:0": 8 << 30})
    model.load_script = [CardOutOfMemory("The graphics card ran out of memory.")]
    with start_app("--model", "plain", load=False) as app:
        assert "keeps happening" in settle(app).problem
    first, second, _ = (spec.plan.layers.get("cuda:0", 0) for spec in model.specs)
    assert first == 8 and second < 8
