"""Against a stand-in that answers as vLLM's source does. vLLM itself is not run."""

import codecs
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modules.config.sampler_settings import SamplerSettings
from modules.contracts.errors import BadModel
from modules.contracts.generation import Done, Token
from modules.contracts.messages import Message, TemplateOptions, Tool, ToolCall
from modules.contracts.models import ALL_SAMPLERS, ModelSpec
from modules.contracts.sampling import Sampling
from modules.loaders.servers import remote
from tests.config.test_store import CHANGED
from tests.support.torch_models import events_of

BOS, EOS = 1, 2


def chunk(text, tokens, finish_reason=None):
    logprobs = {"tokens": tokens, "token_logprobs": [-0.5] * len(tokens), "top_logprobs": [{t: -0.5} for t in tokens]}
    return {"choices": [{"index": 0, "text": text, "logprobs": logprobs, "finish_reason": finish_reason}]}


class Vllm(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(json.dumps({"data": [{"id": "served", "owned_by": "vllm", "max_model_len": 4096}]}))

    def do_POST(self):
        body = self.server.last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert body["model"] == "served"
        if self.path == "/tokenize":
            text = body.get("prompt") or "".join(message["content"] for message in body.get("messages", []))
            tokens = [BOS] * body.get("add_special_tokens", True) + list(text.encode().replace(b"</s>", bytes([EOS])))
            self.answer(json.dumps({"tokens": tokens, "token_strs": [{EOS: "</s>"}.get(t, chr(t)) for t in tokens]}))
        elif self.path == "/detokenize":
            self.answer(json.dumps({"prompt": bytes(body["tokens"]).decode()}))
        else:
            assert body["temperature"] <= 2 and len(body.get("bad_words", ())) <= 128
            events = self.server.events(body) if callable(self.server.events) else self.server.events
            self.answer("".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events))

    def answer(self, text):
        self.send_response(200 if self.headers["Authorization"] == "Bearer key" else 401)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Vllm) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def connect(server, key="key"):
    return remote.load(ModelSpec("m", "remote", f"http://127.0.0.1:{server.server_port}/v1/", api_key=key), print)[1]


def test_the_servers_tokenizer_and_limits_are_used(server):
    client = connect(server)
    assert client.render([Message("user", "hi")]) == client.encode("hi") == [BOS, *b"hi"]
    assert (client.count(["hi"]), client.decode(b"hi"), client.info.context_tokens) == ([2], "hi", 4096)
    assert not {"repetition_penalty_range", "dry_multiplier", "xtc_probability"} & client.info.samplers


def test_every_sampler_that_it_claims_changes_what_is_sent(server):
    server.events = [chunk("a", ["a"], "length")]
    client, sent = connect(server), {}
    for key in [None, *ALL_SAMPLERS]:
        events_of(client, [BOS], 9, SamplerSettings(**{key: CHANGED[key]} if key else {}).sampling)
        sent[key] = {name: value for name, value in server.last.items() if not key or value != sent[None][name]}
    assert {key for key in ALL_SAMPLERS if sent[key]} == client.info.samplers - {"banned_words"}  # done by asking again
    assert sent["ban_eos_token"] == {"min_tokens": 9}
    assert sent["custom_token_bans"] == {"logit_bias": {"5": -100, "70": -100}}


def writing(*sentences, tokens_per_chunk):
    """A model whose tokens are bytes, and that writes the first of these sentences that the bans leave it."""

    def events(body):
        written, banned = bytes(body["prompt"][1:]), set(map(int, body["logit_bias"] or ()))
        rests = (text.encode()[len(written) :] for text in sentences if text.encode().startswith(written))
        rest = next(rest for rest in rests if not banned & set(rest[:3]))
        decoder = codecs.getincrementaldecoder("utf-8")()
        texts = [decoder.decode(bytes([byte])) for byte in rest]
        for start in range(0, len(rest), tokens_per_chunk):
            part = slice(start, start + tokens_per_chunk)
            event = chunk("".join(texts[part]), texts[part])
            event["choices"][0]["token_ids"] = list(rest[part]) if body["return_token_ids"] else None
            yield event
        yield chunk("", ["</s>"], "stop")

    return events


@pytest.mark.parametrize("tokens_per_chunk", [1, 4])
@pytest.mark.parametrize(
    ("word", "wanted", "instead"), [("shiver", "A SHIVER ran.", "A SHIVE ran."), ("猫", "A 猫 ran.", "A 献 ran.")]
)
def test_any_number_of_words_is_banned_in_mid_sentence(word, wanted, instead, tokens_per_chunk, server):
    server.events = writing(wanted, instead, tokens_per_chunk=tokens_per_chunk)
    words = (*(f"word{number}" for number in range(200)), word)
    _, *tokens, done = events_of(connect(server), [BOS], 30, Sampling(banned_words=words))
    assert ("".join(token.text for token in tokens), done) == (instead, Done("stop"))
    assert len(tokens) == len(instead.encode()) and server.last["logit_bias"] is None


def test_a_temperature_that_it_would_refuse_is_its_highest(server):
    server.events = [chunk("a", ["a"], "length")]
    events_of(connect(server), [BOS], 1, Sampling(temperature=3.5))
    assert server.last["temperature"] == 2


def test_chunks_of_several_tokens_are_counted_and_the_end_token_is_not(server):
    server.events = [
        chunk("a\u2028b", ["a\u2028", "b"]),
        chunk("🦜", ["\ufffd", "\ufffd"]),
        chunk("", ["</s>"], "stop"),
    ]
    events = events_of(connect(server), [BOS, 5], 9, Sampling(top_p=0, min_p=0.1), seed=3)
    assert events[1:] == [Token("a\u2028"), Token("b"), Token(""), Token("🦜"), Done("stop")]
    wanted = {"prompt": [BOS, 5], "max_tokens": 9, "seed": 3, "top_k": -1, "min_p": 0.1, "stream": True}
    assert wanted.items() <= server.last.items() and server.last["top_p"] > 0


@pytest.mark.parametrize(
    ("ending", "words"), [([], "does not answer"), ([{"error": {"message": "full"}}], "said: full")]
)
def test_a_stream_that_breaks_is_an_error_not_a_short_reply(ending, words, server):
    server.events = [chunk("a", ["a"]), *ending]
    with pytest.raises(BadModel, match=words):
        events_of(connect(server), [BOS])


def test_control_tokens_and_ids_are_reported(server):
    server.events = [chunk("Hm<think>", ["[THINK]", "Hm", "<think>"]), chunk("", ["[/THINK]", "</s>"], "stop")]
    server.events[0]["choices"][0]["token_ids"], server.events[1]["choices"][0]["token_ids"] = [7, 8, 9], [10, EOS]
    _, *tokens, _ = events_of(connect(server), [BOS])
    assert tokens == [Token("", control="[THINK]"), Token("Hm"), Token("<think>"), Token("", control="[/THINK]")]
    assert [token.id for token in tokens] == [7, 8, 9, 10]


def test_choices_tools_and_variables_are_sent_in_its_own_terms(server):
    client, server.events = connect(server), [chunk("a", ["a"], "length")]
    events_of(client, [BOS], 5, Sampling(ban_eos_token=True), choices=("a", "b"))
    assert (server.last["structured_outputs"], server.last["min_tokens"]) == ({"choice": ["a", "b"]}, 0)

    call = Message("assistant", parts=[ToolCall("abcDEF123", "add", '{"a": 1}')])
    client.render([call], TemplateOptions((Tool("add"),), {"enable_thinking": False}))
    assert server.last["messages"][0]["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1}'}
    assert server.last["tools"][0]["function"]["name"] == "add"
    assert server.last["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_typed_control_token_stays_text(server):
    assert connect(server).render([Message("user", "a</s>b")]) == [BOS, *b"a</s>b"]


def test_a_wrong_key_names_the_flag(server):
    with pytest.raises(BadModel, match="--remote-api-key"):
        connect(server, key="wrong")
