import re

import pytest

from modules.catalog.describe import describe
from modules.contracts.generation import Done, Request, Started, Token
from modules.contracts.messages import Message
from modules.contracts.models import ModelSpec
from modules.contracts.sampling import USUAL_ORDER, Sampling
from modules.loaders.chat_template import ChatTemplate
from modules.loaders.servers.banned_word_retry import Piece, avoiding_banned_words
from modules.loaders.servers.llama_client import LlamaClient
from modules.loaders.servers.llama_server import LlamaServer
from tests.support.torch_models import events_of, text_of

BACKWARDS = USUAL_ORDER[::-1]


@pytest.fixture(scope="module")
def llama(smol_gguf):
    server = LlamaServer(ModelSpec("smol", "gguf", "", describe(smol_gguf).weights))
    server.start(context_tokens=256)
    yield LlamaClient(server.http, 256, "", ChatTemplate(describe(smol_gguf).metadata["tokenizer.chat_template"]))
    server.stop()


def carry_on(llama, tokens, **samplers):
    prompt = llama.encode("red cat, blue cat, " * 4 + "red")
    return events_of(llama, prompt, tokens, Sampling(**{"temperature": 0} | samplers), seed=1)


@pytest.mark.parametrize(
    "samplers",
    [{"top_n_sigma": 0.01}, {"mirostat_mode": 2, "mirostat_tau": 0}, {"min_p": 0.5, "sampler_priority": BACKWARDS}],
    ids=lambda samplers: next(iter(samplers)),
)
def test_a_cut_keeps_a_high_temperature_on_course(llama, samplers):
    assert text_of(carry_on(llama, 2, temperature=5, **samplers)) == " cat,"


@pytest.mark.parametrize(
    "samplers",
    [
        {"temperature": 5, "min_p": 0.5},
        {"dry_multiplier": 5, "dry_sequence_breakers": ()},
        {"frequency_penalty": 2},
        {"xtc_probability": 1, "xtc_threshold": 0.0001, "sampler_priority": BACKWARDS},
    ],
    ids=lambda samplers: next(iter(samplers)),
)
def test_other_samplers_lead_off_it(llama, samplers):
    assert text_of(carry_on(llama, 2, **samplers)) != " cat,"


def test_a_banned_phrase_is_written_around(llama):
    started, *tokens, done = carry_on(llama, 6, banned_words=("RED cat",))
    assert (type(started), [type(token) for token in tokens], done) == (Started, [Token] * 6, Done("length"))
    assert not re.search(r"red cat\b", "red" + text_of(tokens))


def test_a_token_is_banned_only_where_it_would_complete_the_phrase():
    words, ranked = ["red", " cat", " dog"], {0: [1, 2], 1: [0], 2: [1]}

    def stream(request):
        token = request.ids[-1]
        for _ in range(request.max_new_tokens):
            token = next(each for each in ranked[token] if each not in request.sampling.custom_token_bans)
            yield Piece([Token(words[token])], [token], [token])
        yield Piece([Done("length")])

    request = Request([0], 2, Sampling(banned_words=("red cat",)))
    assert text_of(avoiding_banned_words(request, stream, lambda ids: "red")) == " dog cat"


def test_tokens_and_the_end_can_be_banned(llama):
    assert text_of(carry_on(llama, 1, custom_token_bans=tuple(llama.encode(" cat")))) != " cat"
    answered = llama.render([Message("user", "What is the capital of France?")])
    answered += llama.encode("The capital of France is Paris.")
    assert events_of(llama, answered, 1)[-1] == Done("stop")
    assert events_of(llama, answered, 1, Sampling(temperature=0, ban_eos_token=True))[-1] == Done("length")
