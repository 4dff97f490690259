import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from modules.contracts.sampling import Sampling
from modules.engine.sampling import Sampler, distribution


@given(
    seed=st.integers(0, 1000),
    penalty=st.sampled_from([1, 0.8, 1.3]),
    temperature=st.sampled_from([1.0, 0.3, 2.5]),
    top_k=st.sampled_from([0, 1, 40, 5000]),
    top_p=st.sampled_from([1.0, 0.0, 0.5, 0.95]),
    min_p=st.sampled_from([0.0, 0.05, 1.0]),
)
def test_the_distribution_is_that_of_transformers_processors(seed, penalty, temperature, top_k, top_p, min_p):
    random = np.random.default_rng(seed)
    logits = (random.normal(size=1000) * 3).astype(np.float32)
    history = random.integers(1000, size=300).tolist()
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(float(penalty)),
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k or 1000),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    expected = processors(torch.tensor([history[-100:]]), torch.tensor(logits)[None].double()).softmax(-1)[0]

    tokens, probabilities = distribution(logits, history, Sampling(penalty, 100, temperature, top_k, top_p, min_p))
    ours = np.zeros(1000)
    ours[tokens] = probabilities
    assert ours == pytest.approx(expected.numpy(), abs=1e-5)


def test_tokens_are_drawn_in_proportion():
    sampler, logits = Sampler(Sampling(), 0, None), np.log(np.array([0.1, 0.6, 0.3], np.float32))
    draws = [sampler.pick(logits, [0]) for _ in range(5000)]
    assert np.bincount(draws) / 5000 == pytest.approx([0.1, 0.6, 0.3], abs=0.02)


def test_temperature_zero_takes_the_best_token_after_the_penalty():
    logits = np.array([1.0, 2.0, 1.9], np.float32)
    assert Sampler(Sampling(repetition_penalty=1.2, temperature=0), 0, None).pick(logits, [1]) == 2
