"""With the official client over a real socket, and a scripted model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from modules.contracts.errors import BadModel
from modules.contracts.models import ModelInfo
from modules.web.api import dispatcher, generations
from modules.web.api.messages import ChatMessage, with_parts
from tests.support.files import GPTQ_SAMPLES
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
    with serving(app, with_page=False) as address:
        yield address


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def test_the_loaded_model_is_listed(client, url, app):
    assert client.models.list().data[0].id == client.models.retrieve("tiny").id == "tiny"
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


def test_the_api_has_the_whole_context_of_the_loaded_model(client, model):
    client.chat.completions.create(model="any", messages=[{"role": "user", "content": "word " * 8000}])
    assert len(model.requests[-1].ids) > 8000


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
        "suffix is not supported": {"prompt": "a", "suffix": "b"},
        "best_of": {"prompt": "a", "best_of": 2},
        "no preset named": {"prompt": "a", "preset": "Nothing"},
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


def test_naming_a_model_loads_it_and_any_other_name_means_the_loaded_one(client, model, tmp_path):
    (tmp_path / "models" / "other").symlink_to(GPTQ_SAMPLES / "2bit-64g")
    assert {"tiny", "other"} <= {entry.id for entry in client.models.list()}
    outside = str(GPTQ_SAMPLES / "3bit-128g")
    for name in ("gpt-4o", "nobody/has-this", outside, "../models/other", "http://127.0.0.1:9", ""):
        assert client.chat.completions.create(model=name, messages=HELLO).model == "tiny"
    assert client.chat.completions.create(model="other", messages=HELLO).model == "other"
    assert [spec.name for spec in model.specs] == ["tiny", "other"]


def test_a_named_model_that_cannot_load_is_not_answered_for_by_another(client, tmp_path):
    (tmp_path / "models" / "broken.gguf").write_bytes(b"GGUF")
    with pytest.raises(openai.InternalServerError, match="broken"):
        client.chat.completions.create(model="broken.gguf", messages=HELLO)
    assert client.chat.completions.create(model="any", messages=HELLO).model == "tiny"


def test_choices_have_seeds_of_their_own_and_share_a_prompt(client, model):
    answer = client.chat.completions.create(model="any", messages=HELLO, n=3, seed=5, logit_bias={"7": -100})
    assert [choice.index for choice in answer.choices] == [0, 1, 2]
    assert [(request.seed, request.logit_bias) for request in model.requests] == [(5 + n, {7: -100}) for n in range(3)]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(model.requests[0].ids), 9)


def both_ways(client, **request):
    """The whole message, which the streamed one must equal."""
    whole = client.chat.completions.create(model="any", **request).choices[0]
    with client.chat.completions.stream(model="any", **request) as stream:
        for _ in stream:
            pass
        streamed = stream.current_completion_snapshot.choices[0]

    def essence(choice):
        calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
        return (
            choice.message.content or "",
            getattr(choice.message, "reasoning_content", ""),
            calls,
            choice.finish_reason,
        )

    assert essence(streamed) == essence(whole)
    return essence(whole)


@pytest.mark.parametrize(
    ("reply", "reasoning", "answer"),
    [
        ("<think>\nHm, <b>.\n</think>\n\nYes.", "Hm, <b>.", "Yes."),
        ("<think>Hm </th", "Hm </th", ""),
        ("<th", "", "<th"),
    ],
)
def test_reasoning_is_kept_apart_however_the_tags_are_split(client, model, reply, reasoning, answer):
    model.script = list(reply)
    assert both_ways(client, messages=HELLO)[:2] == (answer, reasoning)


WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": WEATHER}]
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        (f"Let me see.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}", "Let me see.", 2),
        (f"<tool_call>[{CALL}]</tool_call>", "", 1),
        (CALL.replace("arguments", "parameters"), "", 1),
        (f"```json\n{CALL}\n```", "", 1),
        ('{"name": "Oslo"}', None, 0),
        ("Is 1 <tool ? <tool_call>{", None, 0),
    ],
)
def test_calls_are_found_in_each_familys_form_and_anything_else_stays_text(client, model, reply, text, calls):
    model.script = list(reply)
    found = [("weather", '{"city": "Oslo"}')] * calls
    expected = (reply if text is None else text, "", found, "tool_calls" if calls else "stop")
    assert both_ways(client, messages=HELLO, tools=TOOLS) == expected


def test_tools_and_their_results_reach_the_model(client, model):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    ]
    client.chat.completions.create(model="any", messages=messages, tools=TOOLS)
    assert all(part in model.last_prompt for part in ("<tools>", CALL, "<user> <tool_response>\nRain"))
    client.chat.completions.create(model="any", messages=HELLO, tools=TOOLS, tool_choice="none")
    assert "weather" not in model.last_prompt

    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    with pytest.raises(openai.BadRequestError, match="image_url is not supported"):
        client.chat.completions.create(model="any", messages=picture)


def test_the_response_says_how_much_was_dropped(client, model):
    assert "truncation" not in client.chat.completions.create(model="any", messages=LONG_CHAT).model_extra
    extra = {"truncation_length": 100}
    answer = client.chat.completions.create(model="any", messages=LONG_CHAT, max_tokens=30, extra_body=extra)
    assert answer.usage.prompt_tokens <= 70
    assert answer.truncation == {"dropped_messages": 100 - model.last_prompt.count("turn ")}
    answer = client.completions.create(model="any", prompt="word " * 199 + "end", max_tokens=30, extra_body=extra)
    assert answer.truncation == {"dropped_tokens": 130}


def test_a_preset_and_a_character_can_be_named_and_a_reply_continued(client, model):
    extra = {"preset": "precise", "character": "Quill", "user_name": "Ada", "continue_": True}
    messages = [*HELLO, {"role": "assistant", "content": "Well, I"}]
    client.chat.completions.create(model="any", messages=messages, top_p=0.5, extra_body=extra)
    assert (model.requests[0].sampling.temperature, model.requests[0].sampling.top_p) == (0.3, 0.5)
    assert all(name in model.last_prompt.partition("<user>")[0] for name in ("Quill", "Ada"))
    assert model.last_prompt.endswith("<assistant>Well, I")


def test_a_truncated_chat_is_prefilled_with_its_reply(client, model, monkeypatch):
    monkeypatch.setattr(generations, "IDLE_SECONDS", 0)
    client.chat.completions.create(model="any", messages=HELLO)
    client.chat.completions.create(model="any", messages=HELLO, extra_body={"max_prompt_tokens": 100})
    (ids,) = wait_until(lambda: model.read_ahead)
    assert model.decode(ids).endswith("<assistant> Very well. <end>\n<user>")


def test_requests_wait_in_a_bounded_line_and_stop_ends_only_the_one_being_written(client, url, app, model, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_WAITING", 2)
    model.script = ["One", gate := threading.Event(), " two"]
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(client.completions.create, model="any", prompt="a") for _ in range(2)]
        wait_until(lambda: len(app.models.queue) == 2 and model.tokens_made)
        with pytest.raises(openai.RateLimitError, match="waiting"):
            client.completions.create(model="any", prompt="a")
        httpx2.post(f"{url}/v1/internal/stop-generation").raise_for_status()
        wait_until(lambda: len(model.requests) == 2)
        gate.set()
    assert sorted(answer.result().choices[0].text for answer in answers) == ["One", "One two"]


def test_a_continued_reply_keeps_its_question_where_both_fit(client, app, model):
    app.settings.update(max_prompt_tokens=200)
    messages = [
        {"role": "user", "content": "word " * 185},
        {"role": "assistant", "content": "Supercalifragilistic things are"},
    ]
    client.chat.completions.create(model="any", messages=messages, extra_body={"continue_": True})
    assert model.last_prompt.count("word") == 185


def test_what_a_character_adds_does_not_push_turns_out_unasked(client, app):
    app.settings.update(max_prompt_tokens=450)
    with pytest.raises(openai.BadRequestError, match="what the character"):
        client.chat.completions.create(model="any", messages=LONG_CHAT, extra_body={"character": "Quill"})


def test_the_chat_goes_before_the_requests_that_wait(client, app, model):
    model.script = [gate := threading.Event(), "Yes"]
    with ThreadPoolExecutor() as pool:
        for count in (1, 2):
            pool.submit(client.completions.create, model="any", prompt=f"request{count}")
            wait_until(lambda count=count: len(app.models.queue) == count)
        app.chats.send(None, "chat")
        wait_until(lambda: len(app.models.queue) == 3)
        gate.set()
    assert ["chat" in model.decode(request.ids) for request in model.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("beginning", "reasoning", "answer"),
    [
        ("<think>Hm", "Very well.", ""),
        ("<think>Hm</think>", None, "Very well."),
        ("<think></think>", None, "Very well."),
    ],
)
def test_a_reply_goes_on_within_its_reasoning_only_if_that_is_open(client, model, beginning, reasoning, answer):
    messages = [*HELLO, {"role": "assistant", "content": beginning}]
    reply = client.chat.completions.create(model="any", messages=messages, extra_body={"continue_": True})
    message = reply.choices[0].message
    assert (getattr(message, "reasoning_content", None), message.content) == (reasoning, answer)
    assert ("</think>" in model.last_prompt) == bool(answer)


@pytest.mark.parametrize("name", ["", 'say "hi"', "get()", "a\nb"])
def test_a_tool_that_no_call_could_name_is_refused(client, name):
    with pytest.raises(openai.BadRequestError, match="use letters, digits"):
        client.chat.completions.create(model="any", messages=HELLO, tools=[{"function": {"name": name}}])


def test_results_answer_the_calls_that_they_name_or_else_the_first():
    calls = [{"id": key, "function": {"name": name}} for key, name in zip("aabc", "wxyz", strict=True)]
    results = [ChatMessage(role="tool", tool_call_id=key) for key in ("b", "a", None, "a", "d")]
    _, *answers = with_parts([ChatMessage(role="assistant", tool_calls=calls), *results])
    assert [answer.results[0].name for answer in answers] == ["y", "w", "x", "z", ""]
