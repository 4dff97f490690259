"""text-generation-webui's and KoboldAI's routes, with the fields that SillyTavern sends."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import settle, wait_until
from tests.support.servers import client_of


@pytest.fixture
def client(app):
    return client_of(app, with_page=False)


def test_text_and_tokens(client):
    encoded = client.post("/v1/internal/encode", json={"text": "a b c"}).json()
    assert encoded["length"] == client.post("/v1/internal/token-count", json={"text": "a b c"}).json()["length"] == 3
    assert client.post("/v1/internal/decode", json=encoded).json() == {"text": "a b c"}
    assert client.post("/api/extra/tokencount", json={"prompt": "a b c"}).json() == {
        "value": 3,
        "ids": encoded["tokens"],
    }
    prompt = client.post("/v1/internal/chat-prompt", json={"messages": [{"role": "user", "content": "Hi"}]})
    assert prompt.json() == {"prompt": "<user> Hi <end>\n<assistant>"}
    assert "no such route" in client.post("/v1/embeddings").json()["error"]["message"]


def test_only_models_and_loras_in_the_folders_can_be_loaded(client, app, model, tmp_path):
    (tmp_path / "models" / "other").symlink_to(GPTQ_SAMPLES / "2bit-64g")
    (tmp_path / "loras" / "pirate").mkdir()
    (tmp_path / "loras" / "pirate" / "adapter_config.json").write_text("{}")
    assert {"tiny", "other"} <= set(client.get("/v1/internal/model/list").json()["model_names"])
    for name in (str(GPTQ_SAMPLES / "3bit-128g"), "../models/other", "nobody/has-this", "http://127.0.0.1:9"):
        assert client.post("/v1/internal/model/load", json={"model_name": name}).status_code == 400
    assert client.post("/v1/internal/lora/load", json={"lora_names": [str(tmp_path)]}).status_code == 400

    wanted = {"model_name": "other", "args": {"cache_type": "q8_0", "draft_model": str(tmp_path), "n_batch": 9}}
    assert client.post("/v1/internal/model/load", json=wanted).json() == "OK"
    assert [(spec.name, spec.memory_options.cache_bits, spec.draft) for spec in model.specs[1:]] == [("other", 8, None)]
    client.post("/v1/internal/lora/load", json=client.get("/v1/internal/lora/list").json())
    assert client.get("/v1/internal/model/info").json()["lora_names"] == ["pirate"]
    client.post("/v1/internal/lora/unload")
    client.post("/v1/internal/model/unload")
    assert not model.adapters and model.closed and client.get("/api/v1/model").json() == {"result": "ReadOnly"}


def test_unloading_waits_for_the_reply_under_way(client, app, model):
    model.script = ["One", gate := threading.Event(), " two"]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, "/v1/completions", json={"prompt": "a"})
        wait_until(lambda: model.tokens_made)
        pool.submit(client.post, "/v1/internal/model/unload")
        wait_until(lambda: len(app.models.queue) == 2)
        gate.set()
    assert answer.result().json()["choices"][0]["text"] == "One two" and model.closed


def test_an_idle_model_is_unloaded_and_the_next_request_brings_it_back(start_app, model):
    with start_app("--idle-timeout", "0.2s") as app:
        client = client_of(app, with_page=False)
        wait_until(lambda: model.closed)
        app.models.load("/no/such/model")
        assert settle(app).problem and client.get("/api/v1/model").json() == {"result": "tiny"}
        assert client.post("/v1/completions", json={"prompt": "a"}).json()["choices"][0]["text"] == "Very well."


def test_kobolds_fields_are_ours_under_other_names(client, model):
    body = {
        "prompt": "word " * 99 + "end",
        "memory": "Always this. ",
        "max_context_length": 50,
        "max_length": 10,
        "rep_pen": 1.1,
        "sampler_order": [6, 0, 1, 3, 4, 2, 5],
        "sampler_seed": 4,
        "stop_sequence": ["."],
        "tfs": 1,
    }
    assert client.post("/api/v1/generate", json=body).json() == {
        "results": [{"text": "Very well", "finish_reason": "stop"}]
    }
    (request,) = model.requests
    assert (len(request.ids), request.max_new_tokens, request.seed, request.sampling.repetition_penalty) == (
        40,
        10,
        4,
        1.1,
    )
    assert model.last_prompt.startswith("Always this. word") and model.last_prompt.endswith("end")
    assert request.sampling.sampler_priority.index("temperature") > request.sampling.sampler_priority.index("min_p")

    events = client.post("/api/extra/generate/stream", json={"prompt": "a"}).text.split("\n\n")[:-1]
    assert (
        "".join(json.loads(event.removeprefix("event: message\ndata: "))["token"] for event in events) == "Very well."
    )


@pytest.mark.parametrize(
    ("fields", "is_banned"),
    [
        ({"ban_eos_token": True, "use_default_badwordsids": False}, True),
        ({"use_default_badwordsids": False, "ignore_eos": True}, True),
        ({"ban_eos_token": False, "use_default_badwordsids": True}, False),
        ({"use_default_badwordsids": True, "ban_eos_token": None}, True),
    ],
)
def test_an_explicit_ban_of_the_end_token_wins_over_kobolds(fields, is_banned, client, model):
    assert client.post("/api/v1/generate", json={"prompt": "a", **fields}).status_code == 200
    assert model.requests[0].sampling.ban_eos_token is is_banned


def test_the_ends_of_other_programs_sliders_are_accepted(client, model):
    client.post("/api/v1/generate", json={"prompt": "a", "rep_pen": 3, "rep_pen_range": -1, "sampler_order": [5, 2, 6]})
    sampling = model.requests[0].sampling
    assert (sampling.repetition_penalty, sampling.repetition_penalty_range) == (3, 0)
    assert sampling.sampler_priority[:4] == ("temperature", "top_p", "min_p", "repetition_penalty")


def test_kobolds_abort_ends_the_request_that_it_names(client, model):
    model.script = ["One", threading.Event()]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, "/api/v1/generate", json={"prompt": "a", "genkey": "mine"})
        wait_until(lambda: model.tokens_made)
        client.post("/api/extra/abort", json={"genkey": "another"})
        assert not answer.done()
        client.post("/api/extra/abort", json={"genkey": "mine"})
    assert answer.result().json()["results"][0]["text"] == "One"


def test_a_load_that_fails_keeps_the_model_and_its_settings(client, app, monkeypatch):
    monkeypatch.setattr("modules.runtime.specs.free_memory", lambda *_: {"cpu": -(1 << 40), "disk": 0})
    answer = client.post("/v1/internal/model/load", json={"model_name": "tiny", "args": {"cache_8bit": True}})
    assert "does not fit" in answer.json()["error"]["message"]
    assert app.models.status.model and app.settings.for_model("tiny").cache_type == 16


@pytest.mark.parametrize(("route", "text"), [("/api/v1/generate", '"One"'), ("/v1/completions", '"One two"')])
def test_an_abort_without_a_key_ends_only_kobolds_requests(client, model, route, text):
    model.script = ["One", gate := threading.Event(), " two"]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, route, json={"prompt": "a"})
        wait_until(lambda: model.tokens_made)
        client.post("/api/extra/abort")
        gate.set()
    assert text in answer.result().text


def test_scoring_that_is_stopped_is_an_error(client, model):
    model.script = [threading.Event()]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, "/v1/completions", json={"prompt": "a b", "echo": True, "logprobs": 1})
        wait_until(lambda: model.requests)
        client.post("/v1/internal/stop-generation")
    assert answer.result().status_code == 409 and answer.result().headers["x-should-retry"] == "false"
