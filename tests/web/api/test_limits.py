"""No one request takes the server away."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import urlsplit

import httpx2
import pytest

from modules.contracts.generation import Priority
from modules.contracts.models import ModelInfo
from modules.web.api import relay
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import wait_until
from tests.support.servers import client_of, serving

HI = {"role": "user", "content": "hi"}
HUGE = "lighthouse " * 600_000


@pytest.fixture
def client(app):
    return client_of(app, with_page=False)


@pytest.fixture
def url(app):
    with serving(app, with_page=False) as address:
        yield address


def send_without_reading(url, path, body):
    connection, content = socket.socket(), json.dumps(body)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", urlsplit(url).port))
    headers = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
    return connection


def test_a_requests_choices_are_written_at_once_and_a_hang_up_ends_them_all(app, model, url):
    model.info, model.script = replace(model.info, parallel=3), ["One", threading.Event()]
    with send_without_reading(url, "/v1/completions", {"prompt": "hi", "n": 5, "stream": True}):
        wait_until(lambda: model.tokens_made == 3)
    wait_until(lambda: not len(app.models.queue))
    assert [request.priority for request in model.requests] == [Priority.API] * 3
    assert not any(request.saved_cache for request in model.requests)


def chain(links, order=list, reference="#/$defs/d{}", name=None):
    parts = {f"d{n}": {"$ref": reference.format(n + 1)} for n in range(links)} | {f"d{links}": {"type": "null"}}
    parts = {key: part | ({name: key} if name else {}) for key, part in order(parts.items())}
    return {"$defs": parts, "$ref": reference.format(0)}


@pytest.mark.parametrize(
    "schema",
    [chain(1600), chain(1600, reversed), chain(1600, list, "#d{}", "$anchor"), chain(1600, list, "d{}", "$id")],
)
def test_a_long_chain_of_refs_never_reaches_the_model(client, model, schema):
    tool = {"function": {"name": "f", "parameters": schema}}
    for asked in ({"json_schema": schema}, {"tools": [tool], "tool_choice": "required"}):
        answer = client.post("/v1/chat/completions", json={"messages": [HI], **asked})
        assert answer.status_code == 400 and "120 levels" in answer.text
    assert not model.requests


def test_recursive_and_wide_schemas_pass_and_may_end_despite_ignore_eos(client, model):
    wide = {"$defs": {f"d{n}": {"items": {"$ref": "#"}} for n in range(2000)}}
    wide["anyOf"] = [{"$ref": f"#/$defs/{name}"} for name in wide["$defs"]]
    for schema in (chain(50), wide):
        answer = client.post("/v1/completions", json={"prompt": "a", "json_schema": schema, "ignore_eos": True})
        assert answer.status_code == 200 and not model.requests[-1].sampling.ban_eos_token


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/completions", {"prompt": HUGE + "end"}, 200),
        ("/api/v1/generate", {"prompt": HUGE + "end", "memory": "Remember. "}, 200),
        ("/api/v1/generate", {"prompt": "end", "memory": HUGE}, 200),
        ("/v1/chat/completions", {"messages": [HI | {"content": HUGE}, HI | {"content": "end"}]}, 200),
        ("/v1/chat/completions", {"messages": [{"role": "system", "content": HUGE}, HI]}, 400),
    ],
    ids=["text", "kobold", "memory", "old message", "system"],
)
def test_a_huge_prompt_is_not_tokenized_whole(client, model, path, body, status):
    model.info = ModelInfo(4096, "a script", has_template=True)
    assert client.post(path, json=body | {"max_prompt_tokens": 512}).status_code == status
    assert model.characters_tokenized < len(HUGE) // 10
    if status == 200:
        assert "end" in model.last_prompt.split()[-3:] and len(model.requests[-1].ids) <= 512
        assert model.last_prompt.startswith("Remember.") == (body.get("memory") == "Remember. ")


@pytest.mark.parametrize("nothing", ["", "<think>Hm.</think>"])
def test_an_empty_turn_is_not_too_long(client, nothing):
    answer = client.post("/v1/chat/completions", json={"messages": [{"role": "assistant", "content": nothing}, HI]})
    assert answer.status_code == 200 and "truncation" not in answer.json()


def test_prompts_times_n_is_bounded(client):
    answer = client.post("/v1/completions", json={"prompt": ["a"] * 100, "n": 128})
    assert answer.status_code == 400 and "1,024" in answer.text


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_ends_every_generation(url, app, model, stream):
    model.script = ["One", threading.Event()]
    with send_without_reading(url, "/v1/completions", {"prompt": ["a"] * 8, "n": 128, "stream": stream}):
        wait_until(lambda: model.tokens_made)
    wait_until(lambda: not len(app.models.queue))
    assert len(model.requests) == 1


def test_a_stream_that_is_not_read_gives_the_model_back(url, app, model, monkeypatch):
    monkeypatch.setattr(relay, "UNREAD_SECONDS", 0.2)
    model.script = ["word " * 2000] * 10_000
    with send_without_reading(url, "/v1/completions", {"prompt": "a", "max_tokens": 10_000, "stream": True}):
        wait_until(lambda: model.tokens_made and not len(app.models.queue))
    assert model.tokens_made < 3000


def test_calls_that_wait_for_a_load_leave_the_server_its_threads(url, app, model, tmp_path):
    (tmp_path / "models" / "other").symlink_to(GPTQ_SAMPLES / "2bit-64g")
    model.load_script = [gate := threading.Event()]
    with httpx2.Client(base_url=f"{url}/v1/internal", timeout=60) as http, ThreadPoolExecutor(90) as pool:
        try:
            calls = [pool.submit(http.post, "/model/load", json={"model_name": "other"}) for _ in range(45)]
            wait_until(lambda: len(app.models.queue) == 45 and not app.models.status.model)
            calls += [pool.submit(http.post, "/token-count", json={"text": "a"}) for _ in range(45)]
            assert http.get("/model/info").json()["loading"] == "other"
        finally:
            gate.set()
        assert {call.result().status_code for call in calls} == {200}
