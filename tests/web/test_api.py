"""With the official client over a real socket, and a scripted model."""

import threading

import httpx2
import openai
import pytest

from modules.contracts.errors import BadModel
from modules.contracts.models import ModelInfo
from tests.support.scripted import wait_until
from tests.support.servers import serving

HELLO = [{"role": "user", "content": "Hello"}]
LONG_CHAT = [
    {"role": "system", "content": "Be brief."},
    *({"role": role, "content": f"turn {turn}."} for turn in range(50) for role in ("user", "assistant")),
    *HELLO,
]


@pytest.fixture
def url(app):
    with serving(app) as address:
        yield address


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def test_the_loaded_model_is_listed(client, url, app):
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert httpx2.get(f"{url}/v1/internal/model/info").json()["model_name"] == "tiny"
    app.models.unload()
    assert httpx2.get(f"{url}/v1/internal/model/info").json()["model_name"] == "None"
    with pytest.raises(openai.InternalServerError, match="No model is loaded") as refusal:
        client.chat.completions.create(model="any", messages=HELLO)
    assert refusal.value.status_code == 503


def test_streamed_and_whole_answers_agree(client, model):
    whole = client.chat.completions.create(model="any", messages=HELLO, max_tokens=2)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("Very well", "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(model.requests[0].ids), 2)

    with client.chat.completions.stream(model="any", messages=HELLO, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert (streamed.choices[0].message.role, streamed.choices[0].message.content) == ("assistant", "Very well.")
    assert (streamed.choices[0].finish_reason, streamed.usage.completion_tokens) == ("stop", 3)


def test_a_request_overrides_the_saved_samplers_that_it_names(client, app, model):
    app.settings.update(temperature=0.2, top_k=9)
    parts = [{"role": "developer", "content": [{"type": "text", "text": "Rules"}]}, *HELLO]
    extra = {"min_p": 0.3, "top_k": None, "never_heard_of_it": 1}
    answer = client.chat.completions.create(
        model="any", messages=parts, top_p=0.4, seed=7, stop="ell", extra_body=extra
    )
    sampling = model.requests[0].sampling
    assert (sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p) == (0.2, 9, 0.4, 0.3)
    assert model.requests[0].seed == 7 and model.last_prompt.startswith("<system> Rules")
    assert answer.choices[0].message.content == "Very w"


def test_completions_take_text_ids_and_batches(client, model):
    ids = model.encode("Once upon")
    for prompt, count in (("Once upon", 1), (ids, 1), ([ids, ids], 2), (["Once upon"] * 3, 3)):
        answer = client.completions.create(model="any", prompt=prompt, echo=True)
        assert [(choice.index, choice.text) for choice in answer.choices] == list(
            enumerate(["Once uponVery well."] * count)
        )
    chunks = client.completions.create(model="any", prompt=ids, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "Very well."
    assert all(request.ids == ids for request in model.requests)


def test_a_prompt_over_the_limit_is_refused_unless_the_request_asks_for_fitting(client, app, model):
    app.settings.update(max_prompt_tokens=100)
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match="limit is 100") as refusal:
            client.chat.completions.create(model="any", messages=LONG_CHAT, stream=stream)
        assert refusal.value.code == "context_length_exceeded"
    assert not model.requests

    for asked, most in ((50, 50), (5000, 100)):
        client.chat.completions.create(model="any", messages=LONG_CHAT, extra_body={"max_prompt_tokens": asked})
        assert most // 2 < len(model.requests[-1].ids) <= most
        assert "Be brief." in model.last_prompt and "Hello" in model.last_prompt

    client.completions.create(model="any", prompt="word " * 500 + "end", extra_body={"max_prompt_tokens": 20})
    assert len(model.requests[-1].ids) == 20 and model.last_prompt.endswith("end")


def test_prompt_and_reply_never_exceed_the_models_context(client, model):
    model.info = ModelInfo(50, "a script", has_template=True)
    with pytest.raises(openai.BadRequestError, match="holds 50"):
        client.chat.completions.create(model="any", messages=HELLO, max_tokens=49)
    client.chat.completions.create(model="any", messages=HELLO)
    assert len(model.requests[0].ids) + model.requests[0].max_new_tokens == 50


def test_bad_requests_are_refused_in_openais_shape(url, model):
    bodies = {
        "temperature": {"prompt": "a", "temperature": "1+1"},
        "max_tokens": {"prompt": "a", "max_tokens": -1},
        "n is not supported": {"prompt": "a", "n": 2},
        "prompt": {},
        "token ids": {"prompt": [-1]},
        "some text": {"prompt": []},
        "JSON object": [],
        "characters": {"prompt": "a" * 2_000_000},
    }
    for words, body in bodies.items():
        answer = httpx2.post(f"{url}/v1/completions", json=body)
        assert answer.status_code == 400 and words in answer.json()["error"]["message"]
    for content, status in ((b"{", 400), (b'{"prompt": "\\ud83d"}', 400), (b" " * (33 << 20), 413)):
        answer = httpx2.post(f"{url}/v1/completions", content=content, headers={"content-type": "application/json"})
        assert answer.status_code == status and answer.json()["error"]["message"]
    assert not model.requests


def test_a_failure_in_mid_stream_reaches_the_client(client, model):
    model.script = ["Half", BadModel("There is not enough memory.")]
    with pytest.raises(openai.APIError, match="not enough memory"):
        list(client.chat.completions.create(model="any", messages=HELLO, stream=True))


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_hangs_up_ends_its_reply(stream, url, model, caplog):
    model.script = ["One", threading.Event()]
    caplog.set_level("INFO")
    with pytest.raises(httpx2.ReadTimeout):
        httpx2.post(f"{url}/v1/completions", json={"prompt": "a", "stream": stream}, timeout=0.5)
    wait_until(lambda: "1 tokens" in caplog.text)
