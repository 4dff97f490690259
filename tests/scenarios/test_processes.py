"""Real workers: switching, crashing and ending leave nothing behind, and memory stays flat."""

import json
import os
import socket
import subprocess
import sys
from itertools import cycle, islice

import httpx2
import psutil
import pytest

from benchmarks.common import peak_bytes
from modules.contracts.errors import WorkerFault
from modules.runtime import watchdog
from modules.runtime.process import WorkerProcess
from tests.support.files import ROOT, hub_folder
from tests.support.gguf_models import save_tiny_gemma
from tests.support.scripted import messages_of, say, settle, texts_of, wait_until
from tests.support.scripted_weights import save_scripted_folder, save_scripted_gguf
from tests.support.servers import running
from tests.support.torch_models import copy_sample, save_tiny

STORY = "Tell me a very long story about a lighthouse."
MB = 1 << 20


def alive(processes):
    return [one for one in processes if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]


def start_a_long_reply(app):
    app.settings.update(temperature=0)
    chat = app.chats.send(None, STORY)
    wait_until(lambda: texts_of(app, chat)[-1])
    return chat


@pytest.mark.parametrize("switches", [3, pytest.param(30, marks=pytest.mark.soak)])
def test_switching_leaves_no_process_and_no_memory_behind(switches, start_app, smol, smol_gguf, request):
    me = psutil.Process()
    earlier, seen = set(me.children(recursive=True)), set()
    kinds = [
        ("hf", smol, "as-saved"),
        ("bnb", smol, "bnb-4-bit"),
        ("gguf", smol_gguf, "as-saved"),
        ("native-gguf", smol_gguf, "as-saved"),
        ("gptq", request.getfixturevalue("smol_gptq") if switches > 3 else None, "as-saved"),
    ]
    with start_app("--threads", "1", load=False, launch=WorkerProcess) as app:
        before = me.memory_info().rss
        for number, (loader, path, precision) in enumerate(islice(cycle(kinds), switches)):
            app.settings.update_model(
                str(path), precision=precision, engine="llama.cpp" if loader == "gguf" else "auto"
            )
            app.models.load(str(path))
            assert settle(app).model.loader == loader
            assert not alive(seen)
            seen |= set(me.children(recursive=True)) - earlier
            chat = start_a_long_reply(app)
            if number % 3 == 1:  # the others are switched away from in mid-reply
                app.chats.stop(chat)
        app.models.unload()
        growth = me.memory_info().rss - before
        print(f"{switches} switches, {len(seen)} processes, server grew by {growth / MB:.1f} MB")
        assert len(seen) > switches and not alive(seen)
        assert growth < 50 * MB
        assert all(texts_of(app, chat.id)[-1] for chat in app.chats.store.chats())


def test_a_killed_worker_costs_one_reply_and_takes_llama_cpp_with_it(start_app, smol_gguf):
    earlier = set(psutil.Process().children())
    with start_app("--threads", "1", "--model", str(smol_gguf), "--loader", "llama.cpp", launch=WorkerProcess) as app:
        chat = start_a_long_reply(app)
        (worker,) = set(psutil.Process().children()) - earlier
        (llama,) = worker.children()
        worker.kill()
        app.chats.wait(chat)
        assert texts_of(app, chat)[-1] and "lack of memory" in messages_of(app, chat)[-1].problem
        wait_until(lambda: not alive([llama]))

        app.settings.update(max_new_tokens=3)
        assert texts_of(app, say(app, chat, "Go on."))[-1]
        assert "started again with room for" in app.models.status.problem


def test_a_worker_that_hangs_is_replaced(start_app, smol, monkeypatch):
    monkeypatch.setattr(watchdog, "IDLE_SECONDS", 0.5)
    earlier = set(psutil.Process().children())
    with start_app("--model", str(smol), launch=WorkerProcess) as app:
        chat = start_a_long_reply(app)
        (worker,) = set(psutil.Process().children()) - earlier
        worker.suspend()
        app.chats.wait(chat)
        assert texts_of(app, chat)[-1] and "stopped responding" in messages_of(app, chat)[-1].problem

        app.settings.update(max_new_tokens=3)
        assert texts_of(app, say(app, chat, "Go on."))[-1] and not alive([worker])


def test_a_worker_that_stops_while_idle_is_replaced(start_app, tmp_path, monkeypatch):
    save_tiny_gemma(tmp_path / "models" / "gemma.gguf")
    earlier = set(psutil.Process().children())
    with start_app("--model", "gemma.gguf", "--loader", "llama.cpp", launch=WorkerProcess) as app:
        monkeypatch.setattr(watchdog, "IDLE_SECONDS", 2)
        (worker,) = set(psutil.Process().children()) - earlier
        worker.suspend()
        with pytest.raises(WorkerFault, match="stopped responding"):
            app.models.require().process.encode("More than a pipe holds. " * 10_000)
        monkeypatch.undo()
        assert app.models.require().process.encode("Hi") and not alive([worker])


def test_a_bad_model_is_refused_while_the_working_one_runs_on(start_app, tmp_path):
    models = tmp_path / "models"
    save_tiny_gemma(models / "gemma.gguf")
    os.truncate(copy_sample("4bit-128g", models / "cut") / "tokenizer.json", 900)
    copy_sample("4bit-128g", models / "deeper", num_hidden_layers=9)
    copy_sample("4bit-128g", models / "unknown", model_type="lighthouse")
    with (
        start_app("--model", "gemma.gguf", "--loader", "llama.cpp", launch=WorkerProcess) as app,
        socket.socket() as silent,
    ):
        silent.bind(("127.0.0.1", 0))
        working = app.models.require()
        causes = {
            "cut": "tokenizer",
            "deeper": "do not match",
            "unknown": "cannot chat with",
            f"http://127.0.0.1:{silent.getsockname()[1]}": "does not answer",
        }
        for name, cause in causes.items():
            app.models.load(name)
            assert cause in settle(app).problem and app.models.status.model is working
        assert working.process.encode("Hi")


GREEDY_MODEL = """
import torch
from transformers import LlamaForCausalLM

class Greedy(LlamaForCausalLM):
    steps = 0

    def forward(self, input_ids, cache=None, use_cache=None, logits_to_keep=0):
        self.steps = self.steps + 1 if input_ids.shape[1] == 1 else 0
        if self.steps == 5 and cache.layers[0]._capacity > 600:
            torch.empty(1 << 60, dtype=torch.uint8)
        return super().forward(input_ids, cache=cache, use_cache=use_cache, logits_to_keep=logits_to_keep)
"""


def test_running_out_of_memory_at_token_five_leaves_a_saved_chat_and_a_smaller_plan(start_app, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = save_tiny(tmp_path / "models" / "greedy", "llama", eos_token_id=None)
    (folder / "own.py").write_text(GREEDY_MODEL)
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModelForCausalLM": "own.Greedy"}}
    (folder / "config.json").write_text(json.dumps(config))

    (tmp_path / "settings.yaml").write_text("models: {greedy: {speculate: false}}")
    with start_app("--model", "greedy", "--trust-remote-code", launch=WorkerProcess) as app:
        app.settings.update(max_new_tokens=12, seed=1)
        assert app.models.require().info.context_tokens == 1024
        chat = say(app, None, "Hi")
        question, reply = messages_of(app, chat)
        assert question.content == "Hi" and reply.content and "ran out of memory" in reply.problem
        assert messages_of(app, say(app, chat, "Again"))[-1].ending == "length"
        assert app.models.require().info.context_tokens == 512


@pytest.mark.soak
def test_a_model_larger_than_memory_chats_from_the_disk_with_the_same_text(tmp_path):
    body = {"messages": [{"role": "user", "content": STORY * 30}], "temperature": 0, "max_tokens": 12}
    texts = []
    for flags in (["--cpu-memory", "2GiB", "--disk"], []):
        model = hub_folder("HuggingFaceTB/SmolLM2-1.7B-Instruct")
        with running(tmp_path, "--model", model, "--max-prompt-tokens", "512", *flags) as program:
            answer = httpx2.post(f"{program.url}/v1/chat/completions", json=body, timeout=600).json()
            texts.append(answer["choices"][0]["message"]["content"])
            server = psutil.Process(program.process.pid)
            peak = sum(peak_bytes(one.pid) for one in (server, *server.children()))
            print(f"{flags}: server and worker peaked at {peak // MB} MiB; {program.log.splitlines()[-1]}")
            assert (peak < 2048 * MB) == bool(flags)
    assert texts[0] == texts[1]


def test_llama_cpp_is_private_and_ends_when_the_server_is_killed(tmp_path, smol_gguf):
    with running(tmp_path, "--model", smol_gguf, "--loader", "llama.cpp") as program:
        program.wait_for_model()
        server = psutil.Process(program.process.pid)
        family = server.children(recursive=True)
        listening = [c.laddr for one in (server, *family) for c in one.net_connections() if c.status == "LISTEN"]
        assert [address.ip for address in listening] == ["127.0.0.1"] * 2
        assert httpx2.post(f"http://127.0.0.1:{listening[1].port}/completion", json={"prompt": "a"}).status_code == 401
        assert not any("torch" in mapped.path for mapped in server.memory_maps())
        server.kill()
        wait_until(lambda: not alive(family), seconds=10)


@pytest.mark.parametrize(
    ("limit", "value", "endless"),
    [
        ("TEMPLATE_SECONDS", 1, "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"),
        ("TEMPLATE_BYTES", 100 * MB, "{% for a in range(1000) %}{{ 'x' * (999999 + a) }}{% endfor %}"),
    ],
    ids=["time", "memory"],
)
@pytest.mark.parametrize("name", ["endless", "endless.gguf"])
def test_a_template_that_never_ends_is_cut_off(start_app, tmp_path, monkeypatch, limit, value, endless, name):
    monkeypatch.setattr(watchdog, limit, value)
    template = f"{{% if add_generation_prompt %}}{endless}{{% endif %}}"
    save = save_scripted_gguf if name.endswith(".gguf") else save_scripted_folder
    save(tmp_path / "models" / name, template, ["<s>", "</s>"], ["</s>"])
    with start_app("--model", name, "--loader", "llama.cpp", load=False, launch=WorkerProcess) as app:
        assert "did not finish" in settle(app).problem


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--listen-port", str(taken.getsockname()[1]), "--user-data-dir", tmp_path]
        result = subprocess.run([sys.executable, "server.py", *flags], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and "--listen-port" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.soak
def test_memory_is_flat_over_three_hundred_turns(start_app, smol):
    me, sizes, chat = psutil.Process(), [], None
    baseline = me.memory_info().rss  # the tests themselves would hide growth
    with start_app("--model", str(smol), "--max-prompt-tokens", "1024", launch=WorkerProcess) as app:
        app.settings.update(max_new_tokens=24)
        for turn in range(300):
            chat = say(app, chat, f"Tell me about lighthouse number {turn}, and {'what it saw, ' * (turn % 7)}please.")
            stored = app.chats.store.chat(chat)
            if app.chats.prompt_for(stored, app.models.require()).dropped_messages:
                sizes.append(sum(one.memory_info().rss for one in (me, *me.children())) - baseline)
    print(f"full for {len(sizes)} turns: {sizes[0] // MB} MB at first, {max(sizes) // MB} MB at most")
    assert len(sizes) > 250 and max(sizes) < 1.03 * sizes[0]
