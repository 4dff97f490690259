import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from modules.contracts.errors import BadInput, BadModel, GpuOutOfMemory, NoModel, WorkerFault
from modules.contracts.models import Progress, Rope
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import ScriptedModel, messages_of, say, settle, texts_of, wait_until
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
    quantized, plain = model.specs
    assert (quantized.loader, quantized.precision, quantized.rope) == ("gptq", "as-saved", Rope(alpha=2))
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


def test_a_gpu_that_runs_out_gets_fewer_layers_even_during_the_load(start_app, model, monkeypatch, tmp_path):
    save_tiny(tmp_path / "models" / "plain", "llama", num_hidden_layers=8)
    monkeypatch.setattr("modules.catalog.memory._torch_has_cuda", lambda: True)
    monkeypatch.setattr("modules.catalog.memory._gpus", lambda: {"cuda:0": 8 << 30})
    model.load_script = [GpuOutOfMemory("The GPU ran out of VRAM.")]
    with start_app("--model", "plain", load=False) as app:
        assert "keeps happening" in settle(app).problem
    first, second, _ = (spec.plan.layers.get("cuda:0", 0) for spec in model.specs)
    assert first == 8 and second < 8


class Workers(list):
    """A scripted model for each launch, which loads as the next of `scripts` says."""

    def __init__(self, *scripts):
        self.scripts = list(scripts)

    def __call__(self, on_death):
        self.append(worker := ScriptedModel())
        worker.load_script = self.scripts.pop(0) if self.scripts else []
        return worker.launch(on_death)


@pytest.fixture
def other(tmp_path):
    (tmp_path / "models").mkdir(exist_ok=True)
    (tmp_path / "models" / "other").symlink_to(GPTQ_SAMPLES / "2bit-64g")
    for name in ("pirate", "poet"):
        (tmp_path / "loras" / name).mkdir(parents=True)
    return "other"


def test_a_failed_switch_brings_the_earlier_model_back_with_its_loras(start_app, other):
    with start_app(launch=(workers := Workers([], [BadModel("It is broken.")]))) as app:
        app.models.set_loras("tiny", {"pirate": 0.5})
        app.models.load(other)
        status = settle(app)
        assert (status.name, status.loras, status.problem) == ("tiny", {"pirate": 0.5}, "It is broken.")
        assert [worker.closed for worker in workers] == [True, True, False]
        assert [adapter.weight for adapter in workers[-1].adapters] == [0.5]
        assert texts_of(app, say(app, None, "Hi")) == ["Hi", "Very well."]


def test_a_model_comes_back_without_the_setting_that_failed(start_app):
    with start_app(launch=(workers := Workers([], [BadModel("It is broken.")]))) as app:
        app.settings.update_model("tiny", rope_freq_base=5e5)
        with pytest.raises(NoModel, match="broken"):
            app.models.switch_to("tiny", afresh=True)
        assert app.models.status.model and [worker.specs[0].rope for worker in workers] == [Rope(), Rope(5e5), Rope()]


def test_cancel_during_a_switch_brings_the_earlier_model_back_even_if_clicked_twice(start_app, other):
    gate = threading.Event()
    with start_app(launch=Workers([], [Progress("Reading"), threading.Event()], [gate])) as app:
        app.models.load(other)
        wait_until(lambda: app.models.status.progress == Progress("Reading"))
        app.models.cancel_loading()
        app.models.cancel_loading()
        gate.set()
        assert (settle(app).name, app.models.status.problem) == ("tiny", None)


def test_both_causes_are_named_when_the_earlier_model_fails_too(start_app, other):
    with start_app(launch=(workers := Workers([], [BadModel("It is broken.")], [BadModel("It has gone.")]))) as app:
        app.models.load(other)
        assert (settle(app).model, app.models.status.problem, len(workers)) == (None, "It is broken. It has gone.", 3)


def test_an_unloaded_model_does_not_come_back(start_app, other):
    with start_app(launch=Workers([], [BadModel("It is broken.")])) as app:
        app.models.unload()
        app.models.load(other)
        assert settle(app).model is None


def test_a_missing_lora_costs_no_other_and_stays_saved(start_app, other, model, tmp_path):
    (tmp_path / "settings.yaml").write_text("models: {tiny: {loras: {ghost: 0.3, pirate: 0.5}}}")
    with start_app() as app:
        assert app.models.status.loras == {"pirate": 0.5} and "ghost" in app.models.status.problem
        app.models.set_loras("tiny", {"pirate": 0.7, "poet": 1})
        assert {adapter.name: adapter.weight for adapter in model.adapters} == {"pirate": 0.7, "poet": 1}
        assert app.settings.for_model("tiny").loras == {"ghost": 0.3, "pirate": 0.7, "poet": 1}
        assert "ghost" in app.models.status.problem

        app.models.set_loras("tiny", {"poet": 1}, forget=["ghost"])
        assert app.settings.for_model("tiny").loras == {"poet": 1} and not app.models.status.problem


@pytest.mark.parametrize("weight", [5, None, float("nan"), float("-inf")])
def test_a_weight_that_cannot_be_saved_is_not_applied(start_app, other, model, weight):
    with start_app() as app:
        app.models.set_loras("tiny", {"pirate": 2})
        with pytest.raises(BadInput):
            app.models.set_loras("tiny", {"pirate": weight})
        assert model.adapters[0].weight == app.models.status.loras["pirate"] == 2


def test_a_lora_for_another_model_is_refused_and_the_earlier_ones_stay(start_app, other, model, monkeypatch):
    def set_adapters(adapters):
        if any(adapter.name == "poet" for adapter in adapters):
            raise BadModel("The LoRA poet was made for another model.")
        model.adapters = adapters

    monkeypatch.setattr(model, "set_adapters", set_adapters)
    with start_app() as app:
        app.models.set_loras("tiny", {"pirate": 2})
        with pytest.raises(BadModel, match="poet was made for another model"):
            app.models.set_loras("tiny", {"pirate": 1, "poet": 1})
        in_effect = {adapter.name: adapter.weight for adapter in model.adapters}
        assert in_effect == app.models.status.loras == app.settings.for_model("tiny").loras == {"pirate": 2}
