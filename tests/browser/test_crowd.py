import json
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from benchmarks.common import peak_bytes
from modules.main import main
from tests.support.servers import running


@pytest.mark.soak
def test_32_clients_during_a_chat_and_a_model_switch(tmp_path, smol, smol_gguf, capsys, open_tab):
    (tmp_path / "models").mkdir()
    for name, folder in (("plain", smol), ("packed.gguf", smol_gguf)):
        (tmp_path / "models" / name).symlink_to(folder)
    flags = ["--model", "plain", "--quantize", "4", "--ctx-size", "1024"]
    planned = 0
    for name in ("plain", "packed.gguf"):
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
        if number == 250:
            httpx2.post(f"{url}/v1/internal/model/load", json={"model_name": "packed.gguf"}, timeout=900)
        answer = httpx2.post(f"{url}/{route}", json=body | more, timeout=900)
        if answer.is_error:
            return answer.json()["error"]["code"]
        text = "".join(
            json.loads(piece) for piece in re.findall(r'"(?:content|text|token)": ?("(?:\\.|[^"])*")', answer.text)
        )
        if number % 50 == 0:
            peaks.extend(peak_bytes(worker.pid) for worker in psutil.Process(program.process.pid).children())
        return "whole" if text == f'"answer {number}"' else answer.text

    (tmp_path / "settings.yaml").write_text("max_new_tokens: 6")
    peaks, turns = [], 0
    with running(tmp_path, *flags) as program, ThreadPoolExecutor(32) as pool:
        program.wait_for_model()
        tab, asked = open_tab(url := program.url), [pool.submit(ask, number) for number in range(500)]
        while not asked[-1].done():
            tab.say(f"Hello {(turns := turns + 1)}")
            expect(tab.messages.last).not_to_have_text(re.compile("^(Hello [0-9]+)?$"))
        expect(tab.page.locator(".alert:visible")).to_have_count(0)
        outcomes = Counter(answer.result() for answer in asked)
        loaded = httpx2.get(f"{url}/v1/internal/model/info").json()["model_name"]
    print(f"{outcomes}; {turns} turns in the browser; the worker peaked at {max(peaks) / planned:.2f} of the plan")
    assert outcomes.keys() == {"whole", "context_length_exceeded"} and loaded == "packed.gguf"
    assert turns > 5 and max(peaks) <= planned
