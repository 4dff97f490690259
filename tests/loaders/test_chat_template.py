"""What a chat template is given."""

import json

import pytest

from modules.contracts.errors import BadInput, TemplateRefused
from modules.contracts.messages import Message, Reasoning, TemplateOptions, Text, Tool, ToolCall, ToolResult
from modules.loaders.chat_template import ChatTemplate
from tests.support.files import shared

SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}}
TOOLS = TemplateOptions((Tool("get_weather", "Tells the weather.", SCHEMA),))
WITH_CALLS = [
    *(f"templates/{name}" for name in ("deepseek_v3", "gpt-oss", "llama3.1", "qwen2.5", "qwen3")),
    *(f"templates-2026/{name}" for name in ("deepseek-v3.1", "gemma4", "glm4.7", "granite4", "ministral3-reasoning")),
    *(f"templates-2026/{name}" for name in ("mistral-nemo", "mistral-small3.2", "nemotron3", "qwen3-coder", "qwen3.5")),
]


def round_trip(*beside, arguments='{"city": "Tromsø"}'):
    return [
        Message("user", "Is it cold?", speaker="Ines"),
        Message("assistant", parts=[*beside, ToolCall("call_1", "get_weather", arguments)]),
        Message("tool", parts=[ToolResult("call_1", "get_weather", "Sleet")]),
    ]


def sample(name):
    return ChatTemplate(shared(f"samples/{name}.jinja").read_text(encoding="utf-8"), "<s>", "</s>")


def test_every_part_has_its_usual_key():
    text = ChatTemplate("{{ [messages, tools] | tojson }}").render(round_trip(Reasoning("Hm.")), TOOLS)
    (user, assistant, result), (tool,) = json.loads(text)
    assert user == {"role": "user", "content": "Is it cold?", "name": "Ines"}
    (call,) = assistant["tool_calls"]
    assert (assistant["content"], assistant["reasoning_content"]) == ("", "Hm.")
    assert call["function"] == {"name": "get_weather", "arguments": {"city": "Tromsø"}}
    assert result == {"role": "tool", "content": "Sleet", "name": "get_weather", "tool_call_id": call["id"]}
    function = {"name": "get_weather", "description": "Tells the weather.", "parameters": SCHEMA}
    assert tool == {"type": "function", "function": function}


@pytest.mark.parametrize("name", WITH_CALLS)
def test_real_templates_show_a_call_and_its_result(name):
    template = sample(name)
    for beside in ((), (Reasoning("Hm."), Text("One moment."))):
        text = template.render(round_trip(*beside), TOOLS)
        assert "Tromsø" in text and "Sleet" in text and "'city'" not in text and '\\"city' not in text
    assert "Trom" in template.render(round_trip(arguments='{"city": "Trom'), TOOLS)


def test_gpt_oss_loses_neither_reasoning_nor_text_beside_a_call():
    text = sample("templates/gpt-oss").render(round_trip(Reasoning("Hm."), Text("One moment.")), TOOLS)
    assert "Hm.\n\nOne moment." in text


def test_a_template_that_wants_no_content_and_json_text_gets_them():
    source = "{% for m in messages if m.content is none %}{{ m.tool_calls[0].function.arguments }}{% endfor %}"
    assert ChatTemplate(source).render(round_trip()) == '{"city": "Tromsø"}'


def test_a_second_template_serves_when_there_are_tools():
    template = ChatTemplate("plain", tool_use_source="tools")
    assert (template.render([]), template.render([], TOOLS)) == ("plain", "tools")


@pytest.mark.parametrize("name", ["messages", "chat_template", "tokenize", "add_generation_prompt", "bos_token"])
def test_variables_are_the_templates_own_options_and_no_more(name):
    template = ChatTemplate("{{ effort }}")
    assert template.render([], TemplateOptions(variables={"effort": "low"})) == "low"
    with pytest.raises(BadInput, match=f"{name} is not an option"):
        template.render([], TemplateOptions(variables={name: "x"}))


@pytest.mark.parametrize("source", ["{{ 1 / 0 }}", "{% if %}", "{{ raise_exception('No.') }}", "{{ [].pop() }}"])
def test_any_failure_is_a_refusal(source):
    with pytest.raises(TemplateRefused):
        ChatTemplate(source).render([Message("user", "a")])
