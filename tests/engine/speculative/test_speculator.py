"""Speculative decoding changes how many steps a reply takes, and nothing else."""

from collections import Counter
from unittest.mock import Mock

import pytest
import torch

from modules.contracts.errors import BadModel
from modules.contracts.models import Rope
from modules.contracts.sampling import Sampling
from modules.engine import model_runner
from modules.engine.speculative.acceptance_rate import AcceptanceRate
from modules.engine.speculative.speculator import STEP_SIZES, Speculator
from modules.engine.step_costs import StepCosts
from tests.support.configurations import OWN_FAMILIES
from tests.support.torch_models import GREEDY, events_of, load, logits_of, save_tiny, spec_of, text_of

PROMPT = [5, 9, 7, 3] * 12


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Every step seems to take as long as any other, so that the machine's load decides nothing."""
    ticks = iter(range(10**9))
    monkeypatch.setattr(model_runner, "perf_counter", lambda: next(ticks))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"), "llama", torch.float16)


def steps_of(backend):
    """The number of tokens in each step from now on."""
    steps, step = [], backend.runner.model.step
    backend.runner.model.step = lambda spans, stop: steps.append(len(spans[0].tokens)) or step(spans, stop)
    return steps


def test_a_real_model_quotes_in_few_steps_and_writes_the_same_text(smol):
    (tokenizer, speculative), (_, plain) = load(smol), load(smol, speculate=False)
    passage = "The keeper climbed the ninety stairs at dusk, trimmed the wick, and wrote the weather in a green book. "
    ids, steps = tokenizer.encode(passage * 2 + "The keeper"), steps_of(speculative)
    text = text_of(events_of(speculative, ids, 24))
    assert text == text_of(events_of(plain, ids, 24)) and "trimmed the wick" in text
    assert len(steps) <= 5


@pytest.mark.parametrize("sampling", [GREEDY, Sampling(temperature=0.3, top_k=3, repetition_penalty=0.7)])
def test_every_seed_gives_the_text_that_it_gives_without_speculation(tiny, sampling):
    (_, speculative), (_, plain) = load(tiny), load(tiny, speculate=False)
    steps = steps_of(speculative)
    for seed in range(10):
        ours, expected = (
            events_of(one, PROMPT, 40, sampling, seed=seed, top_logprobs=1) for one in (speculative, plain)
        )
        assert [event.text for event in ours[1:-1]] == [event.text for event in expected[1:-1]]
        assert ours[-1] == expected[-1]
    assert sum(size > 1 for size in steps) > 10


def test_tokens_are_drawn_as_often_as_the_model_says_although_its_favourites_are_proposed(tiny):
    _, backend = load(tiny, draft=spec_of(tiny))
    sampling, runs, steps = Sampling(temperature=0.5, top_k=3), 800, steps_of(backend)
    backend._draft.costs.of = lambda tokens: 0.01
    seen = Counter()
    for seed in range(runs):
        backend._draft.acceptance = AcceptanceRate(1)  # never give up speculating
        _, first, second, *_ = events_of(backend, PROMPT, 3, sampling, seed=seed, top_logprobs=0)
        seen[round(first.logprob, 2), round(second.logprob, 2)] += 1
    assert steps.count(2) >= runs

    def choices(ids):
        best = logits_of(backend, ids)[-1].log_softmax(0).topk(sampling.top_k)
        chances = (best.values / sampling.temperature).softmax(0)
        return zip(best.indices.tolist(), best.values.tolist(), chances.tolist(), strict=True)

    expected = Counter()
    for token, logprob, chance in choices(PROMPT):
        for _, later_logprob, later_chance in choices([*PROMPT, token]):
            expected[round(logprob, 2), round(later_logprob, 2)] += runs * chance * later_chance
    assert seen.keys() <= expected.keys()
    assert sum((seen[pair] - count) ** 2 / count for pair, count in expected.items()) < 26.1  # chi-square at 0.1%


def test_a_draft_model_saves_steps_where_the_text_is_new(tiny):
    (_, drafted), (_, plain) = load(tiny, draft=spec_of(tiny)), load(tiny, speculate=False)
    drafted._draft.costs.of = lambda tokens: 0.01
    steps = steps_of(drafted)
    assert text_of(events_of(drafted, [4, 8], 40)) == text_of(events_of(plain, [4, 8], 40))
    assert len(steps) < 15


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "qwen3_5_text"])
def test_a_seed_gives_one_text_with_any_draft_or_none(family, tmp_path):
    folder = save_tiny(tmp_path, family, torch.float16, **OWN_FAMILIES[family])
    _, drafted = load(folder, draft=spec_of(folder, rope=Rope(freq_base=300)))
    _, plain = load(folder, speculate=False)
    drafted._draft.costs.of, drafted.runner.costs.of = lambda tokens: 0.01, lambda tokens: 1
    spans, step = [], drafted.runner.model.step
    drafted.runner.model.step = lambda batch, stop: spans.extend(batch) or step(batch, stop)
    for seed in range(4):
        options = {"sampling": Sampling(temperature=0.7, ban_eos_token=True), "seed": seed, "top_logprobs": 0}
        assert (
            events_of(drafted, PROMPT[seed:], 90, **options)[1:] == events_of(plain, PROMPT[seed:], 90, **options)[1:]
        )
    # Of 320 tokens that are about as likely, a draft without the target's noise would guess hardly any.
    assert len(spans) < 4 * 90 * 0.7
    assert any(span.parents for span in spans) != drafted.runner.blocks.is_recurrent


def test_a_draft_model_of_another_family_is_refused(tiny, smol):
    with pytest.raises(BadModel, match="another tokenizer"):
        load(tiny, draft=spec_of(smol))


def seconds_to_write(text, prompt, token_cost):
    """In steps of one token, on a machine where each further token in a step costs `token_cost`."""
    costs = StepCosts()
    for size in STEP_SIZES * 2:
        costs.note(size, 1 + token_cost * (size - 1))
    runner = Mock(costs=costs, blocks=Mock(is_recurrent=False))
    speculator, written, seconds = Speculator(prompt, runner, draft=None, sampler=None), 0, 0.0
    while written < len(text):
        proposals = speculator.propose(min(31, left := len(text) - written - 1), left, rows=1, alone=None).tokens
        seconds += costs.of(1 + len(proposals))
        for proposal in [*proposals, None]:
            speculator.add(token := text[written])
            written += 1
            if token != proposal:
                break
    return seconds


@pytest.mark.parametrize("token_cost", [0.05, 0.2, 0.6, 1.5])
@pytest.mark.parametrize("words", [4, 12, 300])
def test_text_that_cannot_be_predicted_loses_under_three_percent(words, token_cost):
    ids = torch.randint(words, (2400,), generator=torch.Generator().manual_seed(0)).tolist()
    assert seconds_to_write(ids[2000:], ids[:2000], token_cost) < 1.03 * 400


def test_a_quotation_is_decoded_almost_as_fast_as_it_is_prefilled():
    ids = torch.randint(5000, (400,), generator=torch.Generator().manual_seed(0)).tolist()
    assert seconds_to_write(ids, ids, token_cost=0.15) < 400 * 0.15 * 1.5
