"""The official client, a real server and a real model."""

import json
import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import psutil
import pydantic
import pytest
from websockets.sync.client import connect

from benchmarks.common import peak_bytes
from modules.main import main
from tests.support.servers import running

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
FORCING = """
params = {"token": -1}

def logits_processor_modifier(processors, input_ids):
    def force(ids, scores):
        scores[0, params["token"]] += 1000
        return scores
    if input_ids[0, 0] == params["token"]:
        processors.append(force)
"""


class Place(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    is_capital: bool


class Trip(pydantic.BaseModel):
    to: Place


def test_the_openai_package_on_the_api_port(tmp_path, smol, install):
    install("forcing", FORCING.replace("-1", "100"))
    flags = ["--model", smol, "--nowebui", "--api-port", "0", "--api-key", "k", "--extensions", "forcing"]
    with (
        running(tmp_path, *flags) as program,
        openai.OpenAI(base_url=f"{program.url}/v1", api_key="k", timeout=300) as client,
    ):
        ask = {"model": "gpt-4o", "messages": FRANCE, "temperature": 0, "max_tokens": 60}
        assert "Paris" in client.chat.completions.parse(**ask, response_format=Place).choices[0].message.parsed.city

        with client.chat.completions.stream(
            **ask, tools=[openai.pydantic_function_tool(Trip)], tool_choice="required"
        ) as stream:
            (call,) = stream.get_final_completion().choices[0].message.tool_calls
        assert isinstance(call.function.parsed_arguments.to, Place)

        with pytest.raises(openai.BadRequestError, match="schema"):
            client.chat.completions.create(**ask, extra_body={"json_schema": {"type": "nothing"}})
        ended = client.post("/internal/chat-prompt", body=ask, cast_to=object)["prompt"] + "Paris."
        scored = client.completions.create(
            model="", prompt=ended, max_tokens=1, echo=True, logprobs=1, logit_bias={"2": 100}
        )
        assert scored.choices[0].logprobs.tokens[-2:] == [".", ""]  # scorers leave out the last entry
        forced = client.completions.create(model="", prompt=[100], max_tokens=3, echo=True).choices[0].text
        assert forced == forced[: len(forced) // 4] * 4


@pytest.mark.soak
def test_32_clients_during_a_chat_and_a_model_switch(tmp_path, smol, smol_gptq, capsys):
    (tmp_path / "models").mkdir()
    for name, folder in (("plain", smol), ("packed", smol_gptq)):
        (tmp_path / "models" / name).symlink_to(folder)
    flags = ["--model", "plain", "--quantize", "4", "--ctx-size", "1024"]
    planned = 0
    for name in ("plain", "packed"):
        main(["--user-data-dir", str(tmp_path), *flags, "--model", name, "--plan", "--json"])
        planned = max(planned, sum(json.loads(capsys.readouterr().out)["bytes"]["cpu"].values()))

    def ask(number):
        """The schema allows one answer, the request's own number, so a mix-up would show."""
        choose = random.Random(number)
        body = {"json_schema": {"const": f"answer {number}"}, "max_tokens": 20}
        prompt = f"Request {number}. " + "Some words. " * choose.choice([0, 1, 8, 2000])
        route, more = choose.choice(
            [
                (
                    "v1/chat/completions",
                    {"messages": [{"role": "user", "content": prompt}], "stream": choose.random() < 0.5},
                ),
                ("v1/completions", {"prompt": prompt, "stream": choose.random() < 0.5}),
                ("api/extra/generate/stream", {"prompt": prompt, "max_context_length": 50}),
            ]
        )
        answer = httpx2.post(f"{url}/{route}", json=body | more | {"model": {250: "packed"}.get(number)}, timeout=900)
        if answer.is_error:
            return answer.json()["error"]["code"]
        text = "".join(
            json.loads(piece) for piece in re.findall(r'"(?:content|text|token)": ?("(?:\\.|[^"])*")', answer.text)
        )
        if number % 50 == 0:
            peaks.extend(peak_bytes(worker.pid) for worker in psutil.Process(program.process.pid).children())
        return "whole" if text == f'"answer {number}"' else answer.text

    def chat():
        with connect(url.replace("http", "ws") + "/live", max_size=None) as socket:
            socket.send(json.dumps({"do": "open", "chat": None}))
            while not done.is_set():
                socket.send(json.dumps({"do": "send", "chat": None, "text": "Hello"}))
                while not re.search("Reached the maximum|class=.?.alert|Regenerate", update := socket.recv(900)):
                    pass
                replies.append(update)

    (tmp_path / "settings.yaml").write_text("max_new_tokens: 6")
    done, peaks, replies = threading.Event(), [], []
    with running(tmp_path, *flags) as program, ThreadPoolExecutor(33) as pool:
        program.wait_for_model()
        url = program.url
        chatting = pool.submit(chat)
        outcomes = Counter(pool.map(ask, range(500)))
        done.set()
        chatting.result()
        loaded = httpx2.get(f"{url}/v1/internal/model/info").json()["model_name"]
    print(f"{outcomes}; {len(replies)} chat replies; the worker peaked at {max(peaks) / planned:.2f} of the plan")
    assert outcomes.keys() == {"whole", "context_length_exceeded"} and loaded == "packed"
    assert len(replies) > 5 and max(peaks) <= planned
