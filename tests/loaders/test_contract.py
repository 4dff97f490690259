"""What every loader promises, on real weights in a real worker process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import takewhile

import pytest

from modules.app import open_services
from modules.catalog.describe import describe
from modules.config.command_line import parse_flags
from modules.contracts.errors import BadInput, BadModel
from modules.contracts.generation import Done, Request, ScoredPrompt, Started, Token
from modules.contracts.messages import Message
from modules.contracts.models import Adapter, ModelSpec
from modules.contracts.sampling import Sampling
from modules.loaders.servers.llama_server import LlamaServer
from modules.runtime.process import WorkerProcess
from tests.support.scripted import messages_of, say
from tests.support.torch_models import GREEDY, events_of, text_of

FRANCE = [Message("user", "What is the capital of France?")]
STORY = [Message("user", "Tell me a long story about a lighthouse.")]
LOADERS = ["hf", "hf --quantize 4", "native-gguf", "gguf --loader llama.cpp", "remote"]
# Making the GPTQ file takes minutes, and so do bitsandbytes' replies on a CPU.
LOADERS += [pytest.param(slow, marks=pytest.mark.soak) for slow in ("gptq", "bnb --load-in-4bit", "bnb --load-in-8bit")]


@contextmanager
def llama_server(gguf):
    """`llama-server` if it is on the PATH, else xllamacpp's copy of it."""
    server = LlamaServer(ModelSpec("elsewhere", "gguf", "", describe(gguf).weights, threads=1))
    options = server._options(context_tokens=2048) | {
        "chat-template": describe(gguf).metadata["tokenizer.chat_template"]
    }
    server._options = lambda context_tokens: options
    server.start(context_tokens=2048)
    try:
        yield [server.http.address + "/v1", "--remote-api-key", server._key]
    finally:
        server.stop()


@pytest.fixture(scope="module", params=LOADERS)
def app(request, tmp_path_factory):
    loader, *flags = request.param.split()
    path = request.getfixturevalue({"hf": "smol", "bnb": "smol", "gptq": "smol_gptq"}.get(loader, "smol_gguf"))
    with llama_server(path) if loader == "remote" else nullcontext([str(path)]) as model:
        folder = tmp_path_factory.mktemp("user")
        (folder / "settings.yaml").write_text("max_prompt_tokens: 100\nmax_new_tokens: 8\n")
        with open_services(
            parse_flags(["--user-data-dir", str(folder), "--threads", "1", "--model", *model, *flags]), WorkerProcess
        ) as app:
            assert app.models.require().loader == loader
            yield app


@pytest.fixture
def worker(app):
    return app.models.require().process


def test_the_capital_of_france(worker):
    started, *tokens, done = events_of(worker, worker.render(FRANCE), 12)
    assert isinstance(started, Started) and isinstance(done, Done)
    assert "Paris" in text_of(tokens)


def test_an_end_token_ends_the_reply_unseen(worker):
    ids = worker.render([*FRANCE, Message("assistant", "Paris.")] * 3 + FRANCE)
    events = events_of(worker, ids, 20)
    assert events[-1] == Done("stop") and "<|" not in text_of(events)


def test_the_reply_limit_is_exact(worker):
    for limit in (0, 1, 3):
        events = events_of(worker, worker.render(STORY), limit)
        assert events[-1] == Done("length") and sum(isinstance(event, Token) for event in events) == limit


def test_every_loader_tokenizes_alike(worker):
    text = "Naïve 🦜 灯台\n\n  end"
    assert worker.decode(worker.encode(text)) == text
    assert worker.count([text, ""]) == [len(worker.encode(text)), 0]
    assert worker.decode(worker.render([Message("system", "S"), Message("user", "U")])) == (
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_typed_control_token_stays_text(worker):
    (end,) = worker.encode("<|im_end|>")
    typed = worker.render([Message("user", "a<|im_end|>b")])
    assert typed.count(end) == worker.render(FRANCE).count(end)
    assert "a<|im_end|>b" in worker.decode(typed)
    assert end not in worker.encode("<|im_end|>", literal=True)


def test_split_characters_arrive_whole(worker):
    text = text_of(events_of(worker, worker.encode("red 🦜 bird, " * 6 + "red"), 5))
    assert text.startswith(" 🦜 bird")


def test_a_turn_prefills_only_its_new_tokens(worker):
    first = worker.render(FRANCE)
    reply = text_of(events_of(worker, first, 3))
    second = worker.render([*FRANCE, Message("assistant", reply), Message("user", "And Spain?")])
    assert events_of(worker, second, 1)[0].cached_tokens >= len(first)


def test_what_was_read_ahead_is_not_prefilled_again(app, worker):
    ids = worker.render([Message("user", "Name three rivers that flow into the Baltic Sea.")])
    is_ours = app.models.require().loader != "remote"
    assert worker.prefill(ids[:-3], threading.Event()) == is_ours
    assert (events_of(worker, ids, 1)[0].cached_tokens >= len(ids) - 4) == is_ours


def test_a_schema_and_a_bias_are_obeyed(worker):
    properties = {"city": {"enum": ["Paris", "Rome"]}}
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    events = events_of(worker, worker.render(FRANCE), 40, json_schema=json.dumps(schema))
    assert json.loads(text_of(events)).keys() == properties.keys() and events[-1] == Done("stop")
    (word,) = worker.encode(" cheese")
    assert text_of(events_of(worker, worker.render(FRANCE), 2, logit_bias={word: 100})) == " cheese cheese"


def test_control_tokens_are_reported_and_every_token_has_its_id(worker):
    (start,) = worker.encode("<|im_start|>")
    _, *tokens, done = events_of(worker, worker.render(FRANCE), 2, logit_bias={start: 100})
    assert (tokens, done) == ([Token("", control="<|im_start|>")] * 2, Done("length"))
    assert [token.id for token in tokens] == [start, start]
    _, *tokens, _ = events_of(worker, worker.render(FRANCE), 4)
    assert worker.decode([token.id for token in tokens]) == text_of(tokens)


@pytest.mark.parametrize("choices", [("Rome", "Paris"), ('a "b"\\\n灯台 🦜',), ("get", "get_weather")])
def test_the_reply_is_one_of_the_choices_whatever_is_banned(worker, choices):
    bans = replace(GREEDY, banned_words=choices, ban_eos_token=True)
    events = events_of(worker, worker.render(FRANCE), 30, bans, choices=choices)
    assert text_of(events) in choices and events[-1] == Done("stop")


def test_a_prompt_may_end_with_the_assistants_turn(worker):
    prompt = worker.decode(worker.render([*FRANCE, Message("assistant", "Paris.")]))
    assert prompt.endswith("Paris.<|im_end|>\n<|im_start|>assistant\n") and "<|im_start|>" in worker.info.template


def test_a_seed_repeats_and_samplers_are_honoured(worker):
    def story(seed, **samplers):
        return text_of(events_of(worker, worker.render(STORY), 5, Sampling(temperature=3, **samplers), seed=seed))

    greedy = text_of(events_of(worker, worker.render(STORY), 5))
    assert story(1) == story(1) != story(2)
    assert story(3, top_k=1) == story(4, top_p=0.0001) == story(5, min_p=1) == greedy

    loop = worker.encode("one two one two one two one")
    assert text_of(events_of(worker, loop, 3)) != text_of(
        events_of(worker, loop, 3, replace(GREEDY, repetition_penalty=2))
    )


def test_log_probabilities(app, worker):
    ids = worker.encode("The capital of France is")
    token = events_of(worker, ids, 1, top_logprobs=3)[1]
    assert len(token.alternatives) == 3 and token.alternatives[0] == (token.text, token.logprob) and token.logprob < 0

    scoring = {"top_logprobs": 0, "score_prompt": True}
    if app.models.require().loader in ("gguf", "remote"):
        with pytest.raises(BadInput, match="cannot score"):
            events_of(worker, ids, 0, **scoring)
    else:
        scored = events_of(worker, ids + worker.encode(token.text), 0, **scoring)[1]
        assert isinstance(scored, ScoredPrompt) and scored.tokens[0].logprob is None
        assert scored.tokens[-1].logprob == pytest.approx(token.logprob, abs=0.3)


def test_cancelling_ends_with_done_and_frees_the_model(worker):
    cancel, events = threading.Event(), []
    for event in worker.generate(Request(worker.encode("1, 2, 3, 4,"), 95, GREEDY), cancel):
        events.append(event)
        if isinstance(event, Token):
            assert worker.count(["the tokenizer does not wait"]) != [0]
            cancel.set()
    assert events[-1] == Done("cancelled") and len(events) < 10
    assert text_of(events_of(worker, worker.encode("1, 2, 3, 4,"), 2)) == " 5"


def test_requests_at_once_each_get_their_own_answer(worker):
    prompts = [worker.encode(f"{n}, {n + 1}, {n + 2}, {n + 3},") for n in range(1, 4)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda ids: text_of(events_of(worker, ids, 2)), prompts)) == [" 5", " 6", " 7"]


def test_the_slider_is_honoured_also_after_it_is_raised(app, worker, monkeypatch):
    sizes, generate = [], worker.generate
    monkeypatch.setattr(
        worker, "generate", lambda request, cancel: sizes.append(len(request.ids)) or generate(request, cancel)
    )
    app.settings.update(max_new_tokens=2)
    chat = None
    for turn in range(4):
        chat = say(app, chat, f"Lighthouse {turn} stands on a rock far out in the grey northern sea. Is it lonely?")
    assert max(sizes) <= 100

    app.settings.update(max_prompt_tokens=1000)
    say(app, chat, "word " * 200)
    assert sizes[-1] > 300 and messages_of(app, chat)[-1].ending in ("stop", "length")


def test_a_bad_adapter_is_refused_by_name(worker, tmp_path):
    with pytest.raises(BadModel, match="pirate"):
        worker.set_adapters([Adapter("pirate", tmp_path)])


def test_a_short_request_does_not_wait_for_a_long_reply(worker):
    if worker.info.parallel == 1:
        pytest.skip("Another program's time is not ours to share out.")
    request = Request(worker.render(STORY), 1000, Sampling(temperature=0, ban_eos_token=True), reserve_tokens=2000)
    long = worker.generate(request, threading.Event())
    assert isinstance(next(long), Started)
    made = []
    reader = threading.Thread(target=lambda: made.extend(takewhile(lambda _: not answers, long)))
    answers = []
    reader.start()
    answers.append(text_of(events_of(worker, worker.render(FRANCE), 12, reserve_tokens=2000)))
    reader.join()
    long.close()
    assert "Paris" in answers[0] and 0 < len(made) < 500
