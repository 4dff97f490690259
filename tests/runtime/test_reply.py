import json
import threading
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.contracts.generation import Request, Token
from modules.contracts.messages import Reasoning, Text, Tool, joined
from modules.parsing.families import FAMILIES, USUAL
from modules.parsing.parser import Rules
from modules.runtime.chat_format import ChatFormat
from modules.runtime.reply import ForcedCall, JsonAnswer, ReplyPlan, TokenBudget, write_reply, writer
from tests.support.scripted import ScriptedModel

FAMILY = {family.name.split(",")[0]: family for family in (*FAMILIES, USUAL)}
PLAN = ReplyPlan(Request([], 0), TokenBudget(1000, 1000, 500), state="start")


class Written:
    def __init__(self, *scripts, constraint=None, **plan):
        self.model = model = ScriptedModel()
        model.next_scripts = list(scripts)
        plan = replace(PLAN, **plan)
        *self.deltas, self.finished = write_reply(
            model.generate, ChatFormat(model, True), plan, threading.Event(), constraint
        )
        self.parts = joined([part for delta in self.deltas for part in delta.parts])
        self.text = "".join(delta.text for delta in self.deltas)


def test_no_piece_of_a_stop_string_is_shown_or_scored_and_the_model_stops():
    script, rules = ["Hi", "!\n", "You", ":", *["x"] * 500], Rules(stop_strings=["\nYou:"])
    reply = Written(script, rules=rules, request=Request([], 0, top_logprobs=0))
    assert (reply.text, reply.finished.reason, reply.model.tokens_made) == ("Hi!", "stop", 4)
    assert [token.text for delta in reply.deltas for token in delta.scored] == ["Hi", "!"]


@given(st.lists(st.text("ab", max_size=3), max_size=12), st.lists(st.text("ab", min_size=1, max_size=5), max_size=3))
def test_a_reply_ends_at_the_first_stop_string_however_the_tokens_cut_it(pieces, stops):
    text = "".join(pieces)
    end = min((text.index(stop) for stop in stops if stop in text), default=len(text))
    assert Written(pieces, rules=Rules(stop_strings=stops)).text == text[:end]


@pytest.mark.parametrize(
    ("family", "state", "opening", "closing"),
    [
        ("Hermes", "start", ["<think>"], "\n</think>\n\n"),
        ("Hermes", "start", ["<thinking>"], "</thinking>"),
        ("Qwen3.5", "reasoning", [], "\n</think>\n\n"),
        ("Mistral", "start", [Token("", control="[THINK]")], "[/THINK]"),
        (
            "gpt-oss",
            "start",
            ["<|channel|>analysis<|message|>"],
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_at_its_limit_the_reasoning_is_closed_and_an_answer_follows(family, state, opening, closing):
    plan = {"budget": TokenBudget(50, 5, 10), "rules": Rules(FAMILY[family]), "state": state, "expects_reasoning": True}
    reply, thought = Written([*opening, *[" hm"] * 99], ["Three", *["!"] * 99], **plan), " hm" * (10 - len(opening))
    assert reply.parts[0] == Reasoning(thought.strip()) and reply.text.startswith("Three!!") and len(reply.parts) == 2
    assert reply.model.last_prompt.endswith(thought + closing)
    assert reply.finished.reason == "length" and reply.finished.new_tokens - reply.finished.reasoning_tokens == 5


def test_the_next_request_goes_on_from_the_models_own_tokens():
    script = [Token("<think>", id=7001), Token("é", id=7002), Token("", id=7003)]
    reply = Written(script, ["Yes"], budget=TokenBudget(50, 5, 3))
    assert reply.model.requests[-1].ids == [7001, 7002, *reply.model.encode("\n</think>\n\n")]


def test_reasoning_takes_nothing_from_the_answer_even_where_it_was_not_expected():
    reply = Written(
        ["<think>", "a", "b", "c"], ["d", "</think>", "One", " two", " three", " four"], budget=TokenBudget(99, 3, 50)
    )
    assert reply.parts == (Reasoning("abd"), Text("One two three"))
    assert [request.max_new_tokens for request in reply.model.requests] == [3, 50]
    assert Written(list("abcdef"), budget=TokenBudget(99, 3, 50), expects_reasoning=True).text == "abc"


@pytest.mark.parametrize("total", [4, 8, 40])
def test_a_small_total_bounds_both_and_leaves_room_for_an_answer(total):
    reply = Written(["hm "] * 99, ["!"] * 99, budget=TokenBudget.within(total, total, 2048, 2), state="reasoning")
    assert reply.finished.new_tokens == total and reply.text == "!" * max(1, total // 4)


@pytest.mark.parametrize(("tokens", "seconds"), [(1, 0), (2, 2), (9, 9)])
def test_a_short_reply_is_no_faster_than_a_long_one(monkeypatch, tokens, seconds):
    monkeypatch.setattr(writer, "time", SimpleNamespace(perf_counter=count(1).__next__))
    assert Written(["a"] * 99, budget=TokenBudget(tokens, tokens)).finished.seconds == seconds


PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "hourly": {"type": "boolean"}}
WEATHER = Tool("get_weather", parameters={"properties": PROPERTIES, "required": [*PROPERTIES]})
TOOLS = (Tool("get"), WEATHER)
ARGUMENTS = {"city": "Oslo", "days": 3, "hourly": True}


@pytest.mark.parametrize(
    ("family", "scripts", "ending"),
    [
        ("Hermes", [['get_weather"'], [json.dumps(ARGUMENTS)]], '<tool_call>\n{"name": "get_weather", "arguments":'),
        ("Mistral", [["get_weather"], [json.dumps(ARGUMENTS)]], "[TOOL_CALLS]get_weather[ARGS]"),
        ("Llama 3.1", [['get_weather"'], [json.dumps(ARGUMENTS)]], '{"name": "get_weather", "parameters":'),
        (
            "gpt-oss",
            [["get_weather "], [json.dumps(ARGUMENTS)]],
            "to=functions.get_weather <|constrain|>json<|message|>",
        ),
        (
            "Qwen3.5",
            [["get_weather>"], ["Oslo", "\n</parameter>", "never"], ["3", "\n", "never"], ["true"]],
            "<parameter=days>\n3\n</parameter>\n<parameter=hourly>\n",
        ),
        ("GLM", [["get_weather"], ["Oslo"], ["3<"], ["true"]], "<arg_key>hourly</arg_key><arg_value>"),
        ("Gemma 4", [["get_weather{"], ['Oslo<|"|>'], ["3}"], ["true"]], '{city:<|"|>Oslo<|"|>,days:3,hourly:'),
        (
            "LFM2",
            [["get_weather("], ['"Oslo"'], ["3)"], ["true"]],
            '[get_weather(city="Oslo", days=3, hourly=',
        ),
    ],
)
def test_a_call_is_forced_in_the_familys_own_syntax_after_the_reasoning(family, scripts, ending):
    syntax = FAMILY[family].reasoning
    thinking = [syntax.opening, "Hm", syntax.closing + syntax.before_answer + "I will not."]
    plan = {"rules": Rules(FAMILY[family], tools=TOOLS), "expects_reasoning": True}
    reply = Written(thinking, *scripts, constraint=ForcedCall(TOOLS), **plan)
    thought, call = reply.parts
    assert (thought, call.name, json.loads(call.arguments)) == (Reasoning("Hm"), "get_weather", ARGUMENTS)
    assert reply.model.last_prompt.endswith(ending) and "will not" not in reply.model.last_prompt
    assert len(reply.model.requests[1].choices) == 2 and reply.finished.reason == "stop"


def test_a_schema_holds_the_answer_but_not_the_reasoning_nor_a_call():
    answer, rules = JsonAnswer({"type": "object"}), Rules(tools=TOOLS)
    reply = Written(
        ["Hm", "</think>", "So"], ["Well"], ['{"name": "get"}'], constraint=answer, rules=rules, state="reasoning"
    )
    assert reply.parts == (Reasoning("Hm"), Text('{"name": "get"}'))
    assert [bool(request.json_schema) for request in reply.model.requests] == [False, False, True]

    (call,) = Written(['<tool_call>{"name": "get", "arguments": {'], ["{}"], constraint=answer, rules=rules).parts
    assert (call.name, call.arguments) == ("get", "{}")


def forced(tool, family, *scripts, **rules):
    reply = Written(*scripts, constraint=ForcedCall([tool]), rules=Rules(FAMILY[family], tools=[tool], **rules))
    (call,) = reply.parts
    return json.loads(call.arguments), reply.model.requests


@pytest.mark.parametrize("family", ["Qwen3.5", "GLM", "Gemma 4", "LFM2"])
def test_a_forced_call_is_whole_whatever_the_model_would_write_after_its_arguments(family):
    assert forced(Tool("get"), family)[0] == {}
    assert forced(Tool("get", parameters={"properties": PROPERTIES}), family, ["_all, and", " then"])[0] == {}


def test_the_model_chooses_optional_arguments_once_each_and_they_are_held_to_their_types():
    tool = Tool("get", parameters={"properties": PROPERTIES, "required": ["city"]})
    hourly = [", hour", "ly", ":maybe"]
    arguments, requests = forced(tool, "Gemma 4", ["Oslo<|", '"|>,oops'], hourly, ["true"], hourly)
    assert arguments == {"city": "Oslo", "hourly": True} and requests[2].json_schema == '{"type": "boolean"}'


def test_references_in_a_tools_schema_are_followed():
    definitions = {"Unit": {"type": "string", "enum": ["1", "2"]}}
    definitions["Top"] = {"properties": {"unit": {"$ref": "#/$defs/Unit"}}, "required": ["unit"]}
    tool = Tool("get", parameters={"$ref": "#/$defs/Top", "$defs": definitions})
    arguments, (request,) = forced(tool, "Qwen3.5", ["2"])
    assert arguments == {"unit": "2"} and request.choices == ("1", "2")
    _, (request,) = forced(tool, "Hermes", ["{}"])
    assert json.loads(request.json_schema)["required"] == ["unit"]
    _, (request,) = forced(Tool("get", parameters={"anyOf": [WEATHER.parameters]}), "Hermes", ["{}"])
    assert "additionalProperties" not in request.json_schema


def test_stop_strings_do_not_end_a_forced_call():
    assert forced(WEATHER, "Hermes", [json.dumps(ARGUMENTS)], stop_strings=["<", "Oslo"])[0] == ARGUMENTS


def test_a_forced_call_that_is_cut_off_within_its_name_leaves_no_markup_as_text():
    reply = Written([*"get_weather"], constraint=ForcedCall(TOOLS), rules=Rules(tools=TOOLS), budget=TokenBudget(6, 6))
    assert (reply.parts, reply.finished.reason) == ((), "length") and reply.model.tokens_made


def test_an_argument_without_quotes_is_still_held_to_its_pattern_or_range():
    properties = {"code": {"type": "string", "pattern": "^[A-Z]{3}$"}, "days": {"type": "integer", "maximum": 7}}
    tools = [Tool("fly", parameters={"properties": properties, "required": [*properties]})]
    reply = Written(['"OS', 'L"'], ["7"], constraint=ForcedCall(tools), rules=Rules(FAMILY["GLM"], tools=tools))
    assert json.loads(reply.parts[0].arguments) == {"code": "OSL", "days": 7}
    assert [json.loads(request.json_schema) for request in reply.model.requests] == [*properties.values()]
