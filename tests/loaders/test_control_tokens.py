"""Our engine and llama.cpp read and write control tokens alike."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from modules.catalog.describe import describe
from modules.contracts.generation import Done, Token
from modules.contracts.messages import Message, Reasoning, TemplateOptions, Tool, ToolCall, ToolResult
from tests.loaders.test_chat_template import TOOLS, round_trip, sample
from tests.support.scripted_weights import save_scripted_folder, save_scripted_gguf
from tests.support.torch_models import GREEDY, events_of, load, text_of

HARMONY = ["<s>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"]
EVERYTHING = "{{ bos_token }}{{ [messages, tools, note | default('')] | tojson }}<think><|end|>:"


@pytest.fixture
def both(tmp_path):
    """The tokenizer and the backend of one model, as a folder, and as a GGUF file on either engine."""
    with ExitStack() as stack:

        def start(*script):
            file = save_scripted_gguf(tmp_path / "model.gguf", *script)
            gguf = load(file, metadata=describe(file).metadata, threads=1)
            stack.callback(gguf[1]._server.stop)
            return load(save_scripted_folder(tmp_path / "model", *script)), gguf, load(file, "native-gguf")

        yield start


def test_a_channels_end_does_not_end_the_reply_and_a_call_does(both):
    reply = ["<|channel|>", "<think>", "<|message|>", "<|end|>", "<s>", "Three", "<|call|>", "Never", "<|return|>"]
    wanted = [Token("", control=each) if each in HARMONY else Token(each) for each in reply[:6]]
    for tokenizer, backend in both(EVERYTHING, HARMONY, reply):
        ids = tokenizer.encode("?")
        _, *tokens, done = events_of(backend, ids)
        assert (tokens, done) == (wanted, Done("stop"))
        assert [token.id for token in tokens] == tokenizer.encode("".join(reply[:6]))
        assert events_of(backend, ids, 5)[1:] == [*wanted[:5], Done("length")]

        _, *tokens, _ = events_of(backend, ids, 8, replace(GREEDY, banned_words=("three",)))
        assert tokens[:5] == wanted[:5] and Token("Three") not in tokens


def test_a_choice_may_spell_an_added_token(both):
    for tokenizer, backend in both(EVERYTHING, HARMONY, ["<think>", "<|return|>"]):
        assert text_of(events_of(backend, tokenizer.encode("?"), 20, choices=("a<think>b",))) == "a<think>b"


def test_control_tokens_stay_text_in_every_string(both):
    def prompt(tokenizer, text):
        call = ToolCall("1", text, f'{{"{text}": ["{text}"]}}')
        messages = [
            Message("assistant", text, parts=[Reasoning(text), call], speaker=text),
            Message("tool", parts=[ToolResult("1", text, text)]),
        ]
        return tokenizer.render(messages, TemplateOptions((Tool(text, text, {text: text}),), {"note": text}))

    typed = "<s><|end|> <|call|><think>"
    for tokenizer, _ in both(EVERYTHING, HARMONY, ["<think>", "<|return|>"]):
        ids, harmless = prompt(tokenizer, typed), prompt(tokenizer, "XYZ")
        assert tokenizer.decode(ids) == tokenizer.decode(harmless).replace("XYZ", typed)
        assert [token for token in ids if token > 256] == [token for token in harmless if token > 256]
        assert max(tokenizer.encode("<|channel|><s>", literal=True)) <= 256


@pytest.mark.parametrize("name", ["templates/gpt-oss", "templates-2026/qwen3.5", "templates-2026/mistral-nemo"])
def test_a_folder_and_a_gguf_file_give_the_same_prompt(name, both):
    (folder, _), (gguf, _), (native, _) = both(sample(name).source, HARMONY, ["Three", "<|return|>"])
    messages = [*round_trip(Reasoning("Hm.")), Message("assistant", "Yes.")]
    assert folder.render(messages, TOOLS) == gguf.render(messages, TOOLS) == native.render(messages, TOOLS)
