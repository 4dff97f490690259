"""Every sample template: what it is found to do, and that what it writes is what the parser reads."""

import json

import pytest

from modules.contracts.messages import Message, Reasoning, TemplateOptions, Text, ToolCall, ToolResult, joined
from modules.contracts.tokens import shared_length
from modules.parsing.parser import Parser
from tests.support.templates import SAMPLE_TEMPLATES, WEATHER, format_for

QUESTION = Message("user", "Is it cold?")
CITIES = ["Bergen", 'Saint "Bob"']
CALLS = [ToolCall(f"id{index}", "get_weather", json.dumps({"city": city})) for index, city in enumerate(CITIES)]
RESULTS = [Message("tool", parts=[ToolResult(call.id, call.name, f"Sleet{call.id}")]) for call in CALLS]
SWITCH, EFFORTS = ("off", "on"), ("low", "medium", "high")
# The family, whether tools are offered in our words, the choices of thinking, and the one that holds by default.
EXPECTED = dict.fromkeys(SAMPLE_TEMPLATES, ("Hermes", True, (), None)) | {
    "deepseek_v3": ("DeepSeek V3 and R1", True, SWITCH, "on"),
    "deepseek-v3.1": ("DeepSeek V3.1", True, SWITCH, "off"),
    "gemma4": ("Gemma 4", False, SWITCH, "off"),
    "glm4.7": ("GLM", False, SWITCH, "on"),
    "gpt-oss": ("gpt-oss", False, EFFORTS, "medium"),
    "granite4": ("Hermes", False, (), None),
    "lfm2.5": ("LFM2", False, (), None),
    "llama3.1": ("Llama 3.1", False, (), None),
    "ministral3-reasoning": ("Mistral", False, SWITCH, "on"),
    "mistral-nemo": ("Mistral Nemo", False, (), None),
    "mistral-small3.2": ("Mistral", False, (), None),
    "nemotron3": ("Qwen3.5", False, SWITCH, "on"),
    "qwen2.5": ("Hermes", False, (), None),
    "qwen3": ("Hermes", False, SWITCH, "on"),
    "qwen3-coder": ("Qwen3.5", False, (), None),
    "qwen3.5": ("Qwen3.5", False, SWITCH, "on"),
    "smollm3": ("Hermes", True, SWITCH, "on"),
}
every_template = pytest.mark.parametrize("template", SAMPLE_TEMPLATES)


@every_template
def test_a_template_is_known_by_what_it_does(smol, template):
    tokenizer, chat_format = format_for(smol, template)
    prompt = tokenizer.decode(chat_format.encode([QUESTION], options=TemplateOptions((WEATHER,))))
    choices = chat_format.thinking.choices
    default = chat_format.thinking.under("default") if choices else None
    assert (chat_format.family.name.split(",")[0], "You can call these tools" in prompt, choices, default) == EXPECTED[
        template
    ]
    assert WEATHER.description in prompt


@every_template
def test_the_calls_that_a_template_writes_are_read_back_wherever_they_are_cut(smol, template):
    tokenizer, chat_format = format_for(smol, template)
    messages = [QUESTION, Message("assistant", parts=[Reasoning("Look it up."), *CALLS]), *RESULTS]
    ids = chat_format.encode(messages, options=TemplateOptions((WEATHER,), chat_format.thinking.variables("on")))
    prompt = chat_format.encode([QUESTION], options=TemplateOptions((WEATHER,), chat_format.thinking.variables("on")))
    start = shared_length(prompt, ids)
    state = "reasoning" if chat_format.ends_in_reasoning(ids[:start]) else "start"
    tokens = [(tokenizer.decode([token]), token in tokenizer.controls) for token in ids[start:]]
    assert all(result.results[0].text in tokenizer.decode(ids) for result in RESULTS)

    def parsed(pieces):
        parser = Parser(chat_format.rules_for(None, [WEATHER]), state)
        parts = joined(
            [
                *(part for text, is_control in pieces for part in parser.feed(text, is_control=is_control)),
                *parser.close(),
            ]
        )
        return [json.loads(part.arguments)["city"] if isinstance(part, ToolCall) else part for part in parts]

    whole = parsed(tokens)
    thought = [Reasoning("Look it up.")] if "Look it up." in tokenizer.decode(ids) else []
    wanted = [*thought, *CITIES[: 1 if template in ("gpt-oss", "llama3.1") else 2]]  # those make one call a turn
    assert whole[: len(wanted)] == wanted
    assert (
        parsed([(letter, is_control) for text, is_control in tokens for letter in ([text] if is_control else text)])
        == whole
    )


@every_template
def test_text_beside_a_call_leaves_the_prompt_ready_for_the_reply(smol, template):
    tokenizer, chat_format = format_for(smol, template)
    options = TemplateOptions((WEATHER,))
    without, beside = (
        [QUESTION, Message("assistant", parts=[*text, *CALLS]), *RESULTS] for text in ([], [Text("Wait.")])
    )
    assert tokenizer.decode(chat_format.encode(beside, options=options)).endswith(
        "".join(tokenizer.decode(chat_format.encode(without, options=options)).rpartition("Sleetid1")[1:])
    )


@every_template
def test_the_system_text_and_earlier_turns_stay_in_the_cached_prefix(smol, template):
    tokenizer, chat_format = format_for(smol, template)
    chat = [Message("system", "Keep the light."), QUESTION, Message("assistant", "Very."), Message("user", "Why?")]
    before, after = chat_format.encode(chat), chat_format.encode([*chat, Message("assistant", "Wind."), QUESTION])
    shared = tokenizer.decode(before[: shared_length(before, after)])
    assert all(message.content in shared for message in chat)


def test_a_call_that_we_spell_out_has_its_control_tokens_and_its_arguments_have_none(smol):
    tokenizer, chat_format = format_for(smol, "lfm2.5")
    call = ToolCall("1", "get_weather", '{"city": "<|tool_call_end|>"}')
    ids = chat_format.encode(
        [QUESTION, Message("assistant", parts=[call]), RESULTS[0]], None, TemplateOptions((WEATHER,))
    )
    assert ids.count(tokenizer.encode("<|tool_call_end|>")[-1]) == 1


def test_a_reply_ends_where_the_model_opens_the_next_turn_but_not_where_it_spells_that(smol):
    parser = Parser(format_for(smol, "own")[1].rules_for(None))
    assert parser.feed("Write <|im_start|>.") == (Text("Write <|im_start|>."),)
    assert not parser.feed("<|im_start|>", is_control=True) and parser.is_finished
