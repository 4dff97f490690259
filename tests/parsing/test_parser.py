import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.contracts.messages import Reasoning, Text, Tool, ToolCall, joined, text_of
from modules.parsing.calls import write_call
from modules.parsing.families import FAMILIES, USUAL
from modules.parsing.parser import Parser, Rules, parse_text

FAMILY = {family.name.split(",")[0]: family for family in (*FAMILIES, USUAL)}
PROPERTIES = {"city": {"type": "string"}, "days": {"type": "array"}}
TOOLS = (Tool("get_weather", parameters={"properties": PROPERTIES}), Tool("get-time.now"))
PARIS = ("get_weather", {"city": "Paris"})


def simple(parts):
    return [(part.name, json.loads(part.arguments)) if isinstance(part, ToolCall) else part for part in parts]


def stream(pieces, rules, state):
    parser, parts = Parser(rules, state), []
    for piece in pieces:
        parts += parser.feed(piece.strip("«»"), is_control=piece.startswith("«"))
    return joined([*parts, *parser.close()])


def parsed(reply, family="Hermes", state="start", tidy=simple, **rules):
    """«Marked» pieces are control tokens. The parts are the same whole, letter by letter, and cut at any one place."""
    controls = {control.strip("«»") for control in re.findall("«.*?»", reply)}
    rules = Rules(FAMILY[family], controls, **{"tools": TOOLS} | rules)
    letters = re.findall("«.*?»|.", reply, re.DOTALL)
    whole = tidy(stream(letters, rules, state))
    for cut in range(len(letters) + 1):
        halves = ("".join(letters[:cut]), "".join(letters[cut:]))
        pieces = [piece for half in halves for piece in re.split("(«.*?»)", half) if piece]
        assert tidy(stream(pieces, rules, state)) == whole
    return whole


@pytest.mark.parametrize(
    ("family", "state", "reply"),
    [
        ("Mistral", "start", "«[THINK]»Add them.«[/THINK]»Three"),
        ("Gemma 4", "start", "«<|channel>»thought\nAdd them.\n«<channel|>»Three"),
        ("Hermes", "start", "\n<think>\nAdd them.\n</think>\n\nThree"),
        ("Hermes", "start", "<thinking>Add them.</thinking> Three"),
        ("Qwen3.5", "reasoning", "Add them.\n</think>\n\nThree"),
        (
            "gpt-oss",
            "start",
            "«<|channel|>»analysis«<|message|>»Add them.«<|end|>»"
            "«<|start|>»assistant«<|channel|>»final«<|message|>»Three",
        ),
    ],
)
@pytest.mark.parametrize("tools", [(), TOOLS])
def test_reasoning_is_apart_from_the_answer_as_tokens_and_as_text(family, state, reply, tools):
    for form in (reply, re.sub("[«»]", "", reply)):
        assert parsed(form, family, state, tools=tools) == [Reasoning("Add them."), Text("Three")]


CALLS = {
    "Hermes": '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>',
    "Qwen3.5": "<tool_call>\n<function=get_weather>\n<parameter=city>\nParis\n</parameter>\n</function>\n</tool_call>",
    "GLM": "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>Paris</arg_value>\n</tool_call>",
    "Gemma 4": '«<|tool_call>»call:get_weather{city:«<|"|>»Paris«<|"|>»}«<tool_call|>»',
    "Mistral": '«[TOOL_CALLS]»get_weather«[CALL_ID]»abc123XYZ«[ARGS]»{"city": "Paris"}',
    "Mistral Nemo": '«[TOOL_CALLS]»[{"arguments": {"city": "Paris"}, "name": "get_weather", "id": "abc123XYZ"}]',
    "LFM2": "«<|tool_call_start|>»[get_weather(city='Paris')]«<|tool_call_end|>»",
    "Llama 3.1": '«<|python_tag|>»{"name": "get_weather", "parameters": {"city": "Paris"}}',
}


@pytest.mark.parametrize(("family", "call"), CALLS.items())
def test_calls_follow_text_and_each_other(family, call):
    assert parsed(f"I will look.\n\n{call}\n{call}\n", family) == [Text("I will look."), PARIS, PARIS]
    assert parsed(call + call, family, max_calls=1) == [PARIS]


@pytest.mark.parametrize(
    "header",
    [
        "«<|channel|>»commentary to=functions.get_weather «<|constrain|>»json",
        " to=functions.get_weather«<|channel|>»commentary json",
    ],
)
def test_a_channel_names_its_tool_before_or_after_itself(header):
    assert parsed(header + '«<|message|>»{"city":"Paris"}«<|call|>»never', "gpt-oss") == [PARIS]


@pytest.mark.parametrize("wrapping", ["{}", " [{}]", "```json\n{}\n```"])
def test_a_whole_answer_of_json_is_a_call_if_it_names_a_tool(wrapping):
    assert parsed(wrapping.format('{"name": "get_weather", "arguments": "{\\"city\\": \\"Paris\\"}"}')) == [PARIS]
    other = wrapping.format('{"name": "Ada", "arguments": {}}').strip()
    assert parsed(other) == [Text(other)]


AWKWARD = st.lists(
    st.sampled_from(["</tool_call>", "</parameter> ", "</arg_value>!", "<think>", "[TOOL_CALLS]", *"a\n\"'\\{}),é猫"])
).map(lambda pieces: f"7{''.join(pieces)}7")


@pytest.mark.parametrize("family", [name for name, each in FAMILY.items() if not each.has_channels])
@given(city=AWKWARD)
def test_arguments_come_back_as_they_were_written_whatever_they_quote(family, city):
    arguments = {"city": city.replace("</parameter> </tool_call>", ""), "days": [1, -2.5, None, {"a b": True}]}
    reply = text_of(write_call(ToolCall("", "get_weather", json.dumps(arguments)), FAMILY[family].calls))
    rules = Rules(FAMILY[family], tools=TOOLS)
    assert simple(stream(reply, rules, "start")) == simple(parse_text(reply, rules)) == [("get_weather", arguments)]


def test_a_raw_line_break_a_stray_backslash_and_no_arguments_spoil_no_call():
    second = '<tool_call>{"name": "get_weather", "arguments": {"city": "C:\\Users\nB\\u00e9",}}}</tool_call>'
    third = '<tool_call>{"name": "get-time.now"}'
    assert parsed(CALLS["Hermes"] + second + third) == [
        PARIS,
        ("get_weather", {"city": "C:\\Users\nBé"}),
        ("get-time.now", {}),
    ]


@pytest.mark.parametrize(
    "answer",
    [
        "Write `<think>` first, and </think> last.",
        f"Like this:\n```\n{CALLS['Hermes']}\n```",
        'Write `<tool_call>{"name": "get_weather"}</tool_call>`.',
        "The <tool_call> tag opens a call.",
        '<tool_call>{"name": "no_such_tool", "arguments": {}}</tool_call>',
        '<tool_call>{"name": "get_wea',
        "[1] comes first.\n",
    ],
)
def test_what_only_looks_like_a_marker_stays_text(answer):
    assert parsed(answer) == [Text(answer)]


def test_a_control_token_that_is_spelt_out_is_text_and_an_unknown_one_is_left_out():
    reply = "«[THINK]»Is [/THINK] it?«[/THINK]»It is «<pad>»[TOOL_CALLS]get_weather[ARGS]{}«[TOOL_CALLS]»"
    assert parsed(reply, "Mistral") == [Reasoning("Is [/THINK] it?"), Text("It is [TOOL_CALLS]get_weather[ARGS]{}")]
    assert parsed("<think>End with `</think>`.</think>So") == [Reasoning("End with `</think>`."), Text("So")]


def test_nothing_vanishes_from_a_call_that_is_cut_off_or_broken():
    def tidy(parts):
        return [part.arguments if isinstance(part, ToolCall) else part for part in parts]

    opening = '<tool_call>{"name": "get_weather", "arguments": {"city": '
    assert parsed(opening + '"Par', tidy=tidy) == ['{"city": "Par']
    assert parsed(opening + "Paris}}", tidy=tidy) == ['{"city": ', Text("Paris}}")]


def test_stop_strings_and_the_label_act_on_the_answer_alone():
    rules = {"stop_strings": ["\nInes:", "\nOdo:"], "label": "Odo:", "tools": ()}
    reply = "<think>She said\nInes: hello</think>\nOdo: Hello.\nInes: Bye."
    assert parsed(reply, **rules) == [Reasoning("She said\nInes: hello"), Text("Hello.")]
    assert parsed(" Odd.\nIn", **rules) == [Text("Odd.\nIn")]
    assert parsed(" Odo: <think>", state="text", **rules) == [Text(" Odo: <think>")]


def test_text_and_arguments_are_given_out_as_soon_as_they_are_certain():
    parser = Parser(Rules(tools=TOOLS, stop_strings=["END"]))
    assert parser.feed("Hello E") == (Text("Hello"),)
    (_, call) = parser.feed('ve<tool_call>{"name": "get_weather", "arguments": {"city": "Pa')
    assert (call.name, call.arguments) == ("get_weather", '{"city": "Pa')


@given(
    st.sampled_from([*FAMILY.values()]),
    st.lists(
        st.sampled_from(
            re.findall(
                r"«.*?»|<.*?>|\w+|.",
                "".join(CALLS.values()) + "<think></think>`\\<|message|><|channel|>analysis<|end|>",
            )
        ),
        max_size=40,
    ),
)
def test_any_jumble_of_markers_is_read_alike_however_it_is_cut(family, pieces):
    def tidy(parts):
        return [(part.name, part.arguments) if isinstance(part, ToolCall) else part for part in parts]

    text, rules = re.sub("[«»]", "", "".join(pieces)), Rules(family, tools=TOOLS)
    assert tidy(stream(text, rules, "start")) == tidy(parse_text(text, rules))
