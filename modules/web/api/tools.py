"""Tool calls as text, in the tags that most open models were taught. It works with any template and loader."""

import json
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from ...contracts.errors import BadInput
from ...conversation.prompt.reasoning import without_start_of

CALL_OPENS, CALL_CLOSES = "<tool_call>", "</tool_call>"
# Llama 3 and Mistral answer with bare JSON instead, and others put it in a code block.
BARE_OPENINGS = ("{", "[", "```")
INSTRUCTIONS = f"""\
You can call these tools:
<tools>
{{tools}}
</tools>

To call one, write a JSON object with its name and arguments, like this:
{CALL_OPENS}
{{{{"name": "NAME", "arguments": {{{{"ARGUMENT": "VALUE"}}}}}}}}
{CALL_CLOSES}
Its result will come back in <tool_response> tags. If no tool is needed, just answer."""
_TAGGED = re.compile(f"{CALL_OPENS}(.*?)(?:{CALL_CLOSES}|\\Z)", re.DOTALL)


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


class NamedTool(BaseModel):
    function: Function


class FunctionCall(BaseModel):
    name: str
    arguments: Any = "{}"  # JSON as text, but some clients send the object


def instructions_for(tools: Sequence[Tool]) -> str:
    return INSTRUCTIONS.format(tools="\n".join(_dumps(tool.model_dump(exclude_none=True)) for tool in tools))


def as_call(call: FunctionCall) -> str:
    arguments = call.arguments
    with suppress(TypeError, ValueError, RecursionError):
        arguments = json.loads(arguments)
    return f"{CALL_OPENS}\n{_dumps({'name': call.name, 'arguments': arguments})}\n{CALL_CLOSES}"


def as_result(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"


def call_schema(tools: Sequence[Tool], name: str | None, or_else: dict[str, Any] | None = None) -> dict[str, Any]:
    """Of a call to any of the tools, or to the one of this name; `or_else` is that of an answer."""
    functions = [tool.function for tool in tools if name in (None, tool.function.name)]
    if not functions:
        raise BadInput(f"tool_choice asks for {name or 'a tool'}, which is not among the tools; add it to them.")
    calls = []
    for index, function in enumerate(functions):
        parameters = {"type": "object", "additionalProperties": False} | (function.parameters or {})
        properties = {
            "name": {"const": function.name},
            "arguments": _moved(parameters, f"{index}/properties/arguments"),
        }
        calls.append(
            {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        )
    return {"anyOf": [*calls, _moved(or_else, str(len(calls)))] if or_else else calls}


def _moved(schema: dict[str, Any], pointer: str) -> Any:
    """Its references are to its own top, which now lies deeper."""
    return json.loads(re.sub(r'("\$ref": "#)(?=[/"])', rf"\1/anyOf/{pointer}", _dumps(schema)))


def certain_text(answer: str) -> str:
    """The beginning of an unfinished answer that cannot turn out to be a call."""
    start = answer.lstrip()
    if any(start.startswith(opening) or opening.startswith(start) for opening in BARE_OPENINGS):
        return ""
    return without_start_of(CALL_OPENS, answer.partition(CALL_OPENS)[0]).rstrip()


def find_calls(answer: str, names: Collection[str]) -> tuple[str, list[dict[str, Any]]]:
    """The text before the calls, and the calls in OpenAI's shape. What is no good call stays text."""
    bare = answer.strip().removeprefix("```json").strip("`")
    before, pieces = (answer.partition(CALL_OPENS)[0], tagged) if (tagged := _TAGGED.findall(answer)) else ("", [bare])
    calls = [call for piece in pieces for call in _calls_in(piece, names)]
    return (before.rstrip(), calls) if calls else (answer, [])


def _calls_in(text: str, names: Collection[str]) -> Iterator[dict[str, Any]]:
    with suppress(ValueError, RecursionError):
        found = json.loads(text)
        for call in found if isinstance(found, list) else [found]:
            if isinstance(call, dict) and isinstance(call.get("name"), str) and call["name"] in names:
                arguments = call.get("arguments", call.get("parameters", {}))
                function = {
                    "name": call["name"],
                    "arguments": arguments if isinstance(arguments, str) else _dumps(arguments),
                }
                yield {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
