"""Many requests at once: who goes first, who gives way, and that none of it changes a reply."""

import random
import threading
from dataclasses import replace

import pytest
import torch

from modules.contracts import plan
from modules.contracts.errors import BadInput
from modules.contracts.generation import Done, Priority, Request, ScoredPrompt, Started, Token
from modules.contracts.models import Adapter
from modules.contracts.plan import Plan
from modules.contracts.sampling import Sampling
from tests.engine.model.test_lora import dense, save_lora
from tests.support.configurations import OWN_FAMILIES
from tests.support.torch_models import chat, events_of, load, save_tiny

ENDLESS = Sampling(temperature=0.8, ban_eos_token=True)
END = 1  # of a turn


def loaded(folder, family="llama", context_tokens=1024, **options):
    settings = OWN_FAMILIES.get(family, {})
    if not (folder / "config.json").exists():
        save_tiny(folder, family, torch.float16, **settings)
    layout = Plan(context_tokens, ("cpu",) * settings.get("num_hidden_layers", 2), "cpu", {}, {})
    return load(folder, plan=layout, **options)[1]


class Client:
    def __init__(self, backend, ids, new_tokens=20, priority=Priority.API, sampling=ENDLESS, **options):
        self.request = Request(ids, new_tokens, sampling, priority=priority, top_logprobs=0, **options)
        self.events, self.cancel = [], threading.Event()
        backend.submit(self.request, self.cancel, self.events.append)

    @property
    def tokens(self):
        return [event for event in self.events if isinstance(event, Token)]

    def alone(self, backend):
        backend.runner.blocks.clear()
        return list(backend.generate(self.request, threading.Event()))[1:]


def run(backend, until=lambda: False, has_news=lambda: False):
    """Returns the number of steps."""
    steps = 0
    while not until() and backend.step(has_news):
        steps += 1
    return steps


def test_eight_replies_take_hardly_more_steps_than_one(tmp_path):
    backend = loaded(tmp_path, speculate=False)
    clients = [Client(backend, chat(seed, 10), 50) for seed in range(8)]
    assert run(backend) < 50 + 8
    assert all(len(client.tokens) == 50 for client in clients)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_choices_share_one_prefill_and_its_pages(tmp_path, family):
    backend = loaded(tmp_path, family, speculate=False)
    clients = [Client(backend, chat(0, 700), 30, seed=seed) for seed in range(4)]
    run(backend, until=lambda: clients[-1].tokens)
    assert all(client.events[0].cached_tokens >= 684 for client in clients[1:])
    assert len(clients[0].tokens) < 10  # so all four are running, in a cache that holds one and a half


def test_a_short_request_overtakes_a_long_prefill_in_the_middle_of_a_chunk(tmp_path):
    backend = loaded(tmp_path, "qwen3_5_text")
    long = Client(backend, chat(0, 900))
    backend.step(lambda: False)
    looks = iter([False, False, True])
    backend.step(lambda: next(looks))
    short = Client(backend, chat(1, 10))
    assert run(backend, until=lambda: short.tokens) == 1 and not long.tokens
    run(backend)
    assert long.events[1:] == long.alone(backend)


def test_the_page_takes_the_room_of_an_api_request_which_then_goes_on(tmp_path):
    backend = loaded(tmp_path, context_tokens=512)
    api = Client(backend, chat(0, 400), 60)
    run(backend, until=lambda: api.tokens)
    written, waiting, page = (
        len(api.tokens),
        Client(backend, chat(2, 300)),
        Client(backend, chat(1, 400), 20, Priority.PAGE),
    )
    run(backend, until=lambda: Done("length") in page.events)
    assert len(api.tokens) == written and not waiting.events
    run(backend)
    assert all(client.events[1:] == client.alone(backend) for client in (api, waiting, page))


def test_background_work_runs_only_while_nothing_else_does(tmp_path):
    backend = loaded(tmp_path)
    background = Client(backend, chat(0, 50), 60, Priority.BACKGROUND)
    run(backend, until=lambda: background.tokens)
    written, api = len(background.tokens), Client(backend, chat(1, 50))
    run(backend, until=lambda: Done("length") in api.events)
    assert len(background.tokens) == written
    run(backend)
    assert background.events[1:] == background.alone(backend)


def test_one_requests_failure_is_its_own(tmp_path):
    backend = loaded(tmp_path)
    good = Client(backend, chat(0, 20))
    bad = Client(backend, chat(1, 20), sampling=Sampling(custom_token_bans=tuple(range(320))))
    run(backend)
    assert isinstance(bad.events[-1], BadInput) and good.events[1:] == good.alone(backend)


def test_a_model_in_transformers_takes_turns_token_by_token(tmp_path):
    backend = loaded(tmp_path, "gpt2", speculate=False)
    clients = [Client(backend, chat(0, 40) + chat(seed, 30), sampling=Sampling(temperature=0)) for seed in (1, 2, 3)]
    run(backend, until=lambda: clients[-1].tokens)
    assert Done("length") not in clients[0].events and clients[-1].events[0] == Started(40)
    run(backend)
    for client in clients:
        assert [token.id for token in client.tokens] == [token.id for token in client.alone(backend)[:-1]]


@pytest.mark.parametrize("family", ["qwen3_5_text", "lfm2", "gemma3_text"])
def test_lore_typing_regenerate_and_edits_cost_only_the_changed_end(tmp_path, family, monkeypatch):
    monkeypatch.setattr(plan, "REWIND_TOKENS", 300)
    backend, history = loaded(tmp_path, family), [*chat(0, 100), END]

    def prefilled(question, lore_seed):
        ids = [*history, *chat(lore_seed, 40), END, *question, END, 7, 8]
        events = events_of(backend, ids, 50, ENDLESS, stable_tokens=len(history))
        return len(ids) - events[0].cached_tokens, [event.id for event in events[1:-1]]

    for turn in range(6):
        question = chat(100 + turn, 20)
        count, reply = prefilled(question, 200 + turn)
        # The last turn has moved up, before the new lore. A sliding window may go back to the start of its page.
        assert count <= (74 + 64 + 31 * (family == "gemma3_text") if turn else 165)
        answered = [*history, *question, END, 7, 8, *reply, END]
        for typed in range(10, 130, 10):
            assert backend.prefill(answered + chat(300, typed), threading.Event())
        assert prefilled(question, 200 + turn)[0] <= 2
        assert prefilled(chat(400 + turn, 20), 200 + turn)[0] <= 23
        history = answered


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "qwen3_5_moe_text"])
def test_in_any_crowd_each_request_gets_the_text_that_it_gets_alone(tmp_path, family, monkeypatch):
    monkeypatch.setattr(plan, "REWIND_TOKENS", 600)
    backend = loaded(tmp_path / "model", family, context_tokens=768, reserve_tokens=256)
    quiet, choose = loaded(tmp_path / "model", family, speculate=False), random.Random(family)
    save_lora(dense(tmp_path / "model"), tmp_path / "lora", target_modules=["q_proj", "v_proj"])
    loras = [[], [Adapter("one", tmp_path / "lora")]]
    clients, adapters = [], loras[0]
    for _ in range(90):
        if choose.random() < 0.04:
            backend.set_adapters(adapters := choose.choice(loras))
        if choose.random() < 0.2:
            backend.submit_prefill(chat(choose.randrange(4), 300), threading.Event(), False, lambda _: None)
        ids = chat(choose.randrange(4), choose.randrange(1, 500)) + [5, 9, 7] * choose.randrange(8)
        client = Client(
            backend,
            ids,
            choose.randrange(1, 90),
            choose.choices(list(Priority), [2, 6, 1])[0],
            replace(ENDLESS, temperature=choose.choice([0, 0.8]), repetition_penalty=choose.choice([0.5, 1])),
            seed=choose.randrange(3),
            reserve_tokens=choose.choice([256] * 5 + [600]),
            score_prompt=len(ids) < 100,
        )
        clients.append((client, adapters))
        if choose.random() < 0.15:
            choose.choice(clients[-6:])[0].cancel.set()
        for _ in range(choose.choice([0, 1, 5, 60])):
            backend.step(lambda: choose.random() < 0.05)
        assert backend.runner.blocks.capacity <= 768
    run(backend)

    assert sum(client.events[-1] == Done("length") for client, _ in clients) > 55
    assert any(isinstance(event, ScoredPrompt) for client, _ in clients for event in client.events)
    for client, adapters in clients:
        quiet.set_adapters(adapters)
        *events, done = (event for event in client.events if not isinstance(event, Started))
        expected = client.alone(quiet)
        assert events == expected[: len(events)] if done == Done("cancelled") else [*events, done] == expected
    blocks = backend.runner.blocks
    blocks.clear()
    assert not (blocks.full.pages or blocks.sliding.pages)
