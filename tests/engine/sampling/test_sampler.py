import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from modules.contracts.errors import BadInput
from modules.contracts.sampling import USUAL_ORDER, Sampling
from modules.engine.sampling.banned_words import BannedWords
from modules.engine.sampling.noise import GROUPS
from modules.engine.sampling.sampler import Sampler

PIECES = ["<end>", "\n", " the", " Cat", " c", "at", " scatter", " dog", " sat", " name:", " category", "<turn>"]
END, NEWLINE, THE, CAT, C, AT, SCATTER, DOG, SAT, NAME, CATEGORY, TURN = range(len(PIECES))


class Pieces:
    end_ids = frozenset({END})

    def decode(self, ids):
        return "".join(PIECES[token] if token < len(PIECES) else f" w{token}" for token in ids)

    def decode_visible(self, ids):
        return self.decode([token for token in ids if token not in (END, TURN)])


def sampler_for(seed=0, **values):
    return Sampler(Sampling(**values), seed, Pieces())


def chances(sampler, logits, history=(THE,)):
    candidates = sampler.candidates(logits, history)
    dense = np.zeros(len(logits))
    dense[candidates.tokens] = candidates.probabilities
    return dense


def logits_for(probabilities):
    logits = np.full(len(PIECES), -np.inf, np.float32)
    logits[[*probabilities]] = np.log([*probabilities.values()])
    return logits


def penalties(sampler, history):
    """How far each token's logit falls."""
    fallen = -sampler.candidates(np.zeros(len(PIECES), np.float32), history).logits
    return {token: pytest.approx(amount) for token, amount in enumerate(fallen.tolist()) if amount}


def either(off, low, high):
    return st.just(off) | st.floats(low, high)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1 << 20),
    spread=st.sampled_from([0.5, 3]),
    order=st.just(USUAL_ORDER) | st.permutations(USUAL_ORDER),
    sampling=st.builds(
        Sampling,
        repetition_penalty=either(1, 0.5, 2),
        repetition_penalty_range=st.just(100),
        temperature=either(1, 0.1, 5),
        top_k=st.just(0) | st.integers(1, 3000),
        top_p=either(1, 0, 0.99),
        min_p=either(0, 0, 0.99),
        typical_p=either(1, 0.01, 0.99),
        custom_token_bans=st.lists(st.integers(0, 2500), max_size=3).map(tuple),
    ),
)
def test_in_any_order_the_distribution_is_that_of_transformers_processors(seed, spread, order, sampling):
    random = np.random.default_rng(seed)
    logits = (random.normal(size=2000) * spread).astype(np.float32)
    logits.flags.writeable = False
    history = random.integers(2000, size=300).tolist()
    theirs = {
        "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty)),
        "temperature": transformers.TemperatureLogitsWarper(float(sampling.temperature)),
        "top_k": transformers.TopKLogitsWarper(sampling.top_k or 2000),
        "top_p": sampling.top_p < 1 and transformers.TopPLogitsWarper(sampling.top_p),
        "typical_p": sampling.typical_p < 1 and transformers.TypicalLogitsWarper(sampling.typical_p),
        "min_p": transformers.MinPLogitsWarper(sampling.min_p),
    }
    bans = transformers.SuppressTokensLogitsProcessor(sampling.custom_token_bans)
    processors = transformers.LogitsProcessorList([bans, *filter(None, map(theirs.get, order))])
    expected = processors(torch.tensor([history[-100:]]), torch.tensor(logits)[None].double()).softmax(-1)[0]

    ours = chances(Sampler(replace(sampling, sampler_priority=tuple(order)), 0, Pieces()), logits, history)
    assert ours == pytest.approx(expected.numpy(), abs=1e-5)


@pytest.mark.parametrize("values", [{"min_p": 0.05}, {}, {"typical_p": 0.5, "top_p": 1}, {"mirostat_mode": 1}])
def test_the_whole_vocabulary_is_never_sorted(values, monkeypatch):
    sizes = []
    for module, name in [(np, "sort"), (np, "argsort"), (torch, "sort")]:
        sort = getattr(module, name)
        monkeypatch.setattr(module, name, lambda a, sort=sort, **k: sizes.append(a.shape[-1]) or sort(a, **k))
    logits = (np.random.default_rng(0).normal(size=50_000) * 3).astype(np.float32)
    sampler_for(**{"temperature": 0.7, "top_p": 0.95} | values).pick(logits, [THE])
    assert 0 < max(sizes) < 1000


def test_tokens_are_drawn_in_proportion():
    sampler, logits = sampler_for(), logits_for({THE: 0.1, CAT: 0.6, DOG: 0.3})
    draws = np.bincount([sampler.pick(logits, [THE] * length) for length in range(5000)]) / 5000
    assert draws == pytest.approx([0, 0, 0.1, 0.6, 0, 0, 0, 0.3], abs=0.02)


@pytest.mark.parametrize("temperature", [0, 1e-60])
def test_temperature_zero_takes_the_best_token_after_the_penalty(temperature):
    logits = np.array([1.0, 2.0, 1.9], np.float32)
    assert sampler_for(repetition_penalty=1.2, temperature=temperature).pick(logits, [1]) == 2


def test_presence_and_frequency_count_the_reply_and_not_the_prompt():
    sampler = sampler_for(presence_penalty=0.5, frequency_penalty=0.25)
    for token in (THE, CAT, THE):
        sampler.pick(logits_for({token: 1}), [DOG])
    assert penalties(sampler, [DOG, THE, CAT, THE]) == {THE: 1, CAT: 0.75}


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([THE, CAT, SAT, DOG, THE], {}),
        ([THE, CAT, SAT, DOG, THE, CAT], {SAT: 0.8}),
        ([DOG, THE, CAT, SAT, THE, CAT, AT, DOG, THE, CAT], {SAT: 0.8 * 1.75, AT: 0.8}),
        ([DOG] * 6, {DOG: 0.8 * 1.75**3}),
        ([DOG, NAME, THE, CAT, SAT, DOG, NAME, THE, CAT], {SAT: 0.8}),
        ([THE, CAT, NEWLINE, THE, CAT, END, THE, CAT, TURN, THE, CAT], {}),
        ([THE, CAT, SAT, *[DOG] * 20, THE, CAT], {}),
    ],
    ids=["too short", "free length", "longest wins", "overlapping", "breaker", "endings are free", "out of range"],
)
def test_dry_penalises_the_token_that_would_carry_on_a_repeat(history, expected):
    assert penalties(sampler_for(dry_multiplier=0.8, repetition_penalty_range=20), history) == expected


def test_dry_at_its_strongest_on_a_long_loop_stays_finite():
    sampler = sampler_for(dry_multiplier=5, dry_base=4, dry_allowed_length=1, temperature=1e-5)
    assert sampler.pick(logits_for({DOG: 1}), [DOG] * 1000) == DOG


def test_top_n_sigma_keeps_the_same_tokens_at_any_temperature_and_ignores_banned_ones():
    logits = np.array([9, 8, 5, 4, 0, -2, 100], np.float32)  # the first six deviate by 3.96
    for heat in (0.5, 5):
        sampler = sampler_for(
            top_n_sigma=1.1, temperature=heat, custom_token_bans=(6,), sampler_priority=USUAL_ORDER[::-1]
        )
        assert sampler.candidates(logits, [THE]).tokens.tolist() == [0, 1, 2]


def test_tokens_whose_noise_is_drawn_as_a_group_are_drawn_in_proportion_too():
    tokens, logits = [7, 7 + GROUPS, 7 + 5 * GROUPS, 8], np.full(6 * GROUPS, -np.inf, np.float32)
    logits[tokens] = np.log([0.1, 0.2, 0.3, 0.4])
    draws = np.bincount([sampler_for(seed).pick(logits, [THE]) for seed in range(4000)]) / 4000
    assert draws[tokens] == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.025)


def test_xtc_leaves_only_the_least_likely_of_the_obvious_tokens_as_often_as_it_is_told():
    logits = logits_for({THE: 0.5, CAT: 0.3, DOG: 0.15, SAT: 0.05})
    assert chances(sampler_for(xtc_probability=1), logits)[[THE, CAT, DOG, SAT]] == pytest.approx([0, 0, 0.75, 0.25])
    sampler = sampler_for(xtc_probability=0.3)
    draws = np.bincount([sampler.pick(logits, [THE] * length) for length in range(3000)]) / 3000
    assert draws[[THE, DOG]] == pytest.approx([0.7 * 0.5, 0.7 * 0.15 + 0.3 * 0.75], abs=0.03)


@pytest.mark.parametrize("best", [END, NEWLINE])
def test_xtc_lets_lines_and_replies_end(best):
    assert chances(sampler_for(xtc_probability=1), logits_for({best: 0.6, CAT: 0.4}))[best] == pytest.approx(0.6)


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("tau", [2, 5])
def test_mirostat_holds_the_surprise_at_its_target(mode, tau):
    zipf = (-1.1 * np.log(np.arange(1, 3001))).astype(np.float32)
    sampler, bits = sampler_for(mirostat_mode=mode, mirostat_tau=tau), []
    for _ in range(400):
        bits.append(-math.log2(chances(sampler, zipf)[sampler.pick(zipf, [THE])]))
    assert np.mean(bits[100:]) == pytest.approx(tau, abs=0.2)


@pytest.mark.parametrize("mode", [1, 2])
def test_mirostat_survives_a_text_that_never_surprises(mode):
    sampler, logits = sampler_for(mirostat_mode=mode, mirostat_tau=20, mirostat_eta=1), np.float32([0, -30, -31])
    assert {sampler.pick(logits, [THE]) for _ in range(200)} == {0}


def test_the_end_token_can_be_banned_and_banning_everything_is_an_error():
    logits = logits_for({END: 0.9, DOG: 0.1})
    assert sampler_for(temperature=0, ban_eos_token=True).pick(logits, [THE]) == DOG
    with pytest.raises(BadInput, match="ban fewer"):
        sampler_for(ban_eos_token=True, banned_words=("dog",)).pick(logits, [THE])


@pytest.mark.parametrize(
    ("history", "token", "allowed"),
    [
        ([THE], CAT, False),
        ([THE, C], AT, False),
        ([THE], SCATTER, True),
        ([THE], CATEGORY, True),
        ([THE, CAT], SAT, True),
        ([THE, DOG], SAT, False),
        ([DOG, NEWLINE], SAT, True),
    ],
)
def test_a_banned_word_cannot_be_written_in_any_spelling(history, token, allowed):
    sampler = sampler_for(temperature=0, banned_words=("cat", " Dog sat ", " "))
    assert sampler.pick(logits_for({token: 0.9, NAME: 0.1}), history) == (token if allowed else NAME)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("can't help", "I can\u2019t help"),
        ("paris", "ofParis"),
        ("red cat", "red-cat"),
        ("猫", "黑猫"),
        ("ёж", "Ёж"),
        ("(a+", "x(a+"),
        ("—", "so—"),
    ],
)
def test_banned_words_in_other_scripts_and_with_signs(phrase, text):
    words = BannedWords([phrase])
    assert words.completed(text[:-1], text) and not words.completed(text, text + " more")
