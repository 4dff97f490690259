"""Holds an answer to a JSON schema, or to a tool call in the family's own syntax.

The markup is forced, and the model fills the gaps. So a backend needs only two constraints, a schema and a choice.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...contracts.errors import BadModel
from ...contracts.generation import Token
from ...contracts.messages import Part, Tool, ToolCall
from ...parsing.calls import parameters_of, properties_of, schema_of, takes_string
from ...parsing.families import ArgumentSyntax, CallSyntax
from ...parsing.literals import NUMBER
from ...parsing.parser import Parser
from .writer import Over, Stage, Writer

PREVIEW_TOKENS = 64
# What only a backend's JSON grammar can hold a string or a number to.
RESTRICTIONS = {
    "const",
    "pattern",
    "format",
    "minLength",
    "maxLength",
    "multipleOf",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
}


@dataclass(frozen=True)
class JsonAnswer:
    """Where there are tools, the model may call one instead."""

    schema: Mapping[str, Any]

    def write(self, writer: Writer) -> Stage[None]:
        if tool := _tool_wanted(writer) if writer.plan.rules.tools else None:
            yield from ForcedCall([tool]).write(writer)
            return
        if writer.plan.state != "text":
            yield from writer.force(writer.plan.rules.family.reasoning.before_answer)
        writer.start_parser("text", tools=())
        yield from writer.sample(json_schema=json.dumps(self.schema))


@dataclass(frozen=True)
class ForcedCall:
    """One call, to any of these."""

    tools: Sequence[Tool]

    def write(self, writer: Writer) -> Stage[None]:
        syntax = writer.plan.rules.family.calls
        writer.start_parser("after reasoning", max_calls=1, stop_strings=())
        try:
            tool = yield from self._write_name(writer, syntax)
        except Over:
            writer.start_parser("text")  # the old one would give out our markup as the answer
            raise
        if syntax.arguments:
            yield from _write_pairs(writer, tool, syntax.arguments)
        else:
            schema = parameters_of(tool)
            # Beside alternatives it would forbid their properties too.
            closed = {} if schema.keys() & {"anyOf", "oneOf", "allOf"} else {"additionalProperties": False}
            yield from writer.sample(json_schema=json.dumps({"type": "object", **closed, **schema}))
        if not writer.parser.is_finished:
            yield from writer.force(syntax.after_arguments + syntax.closing)

    def _write_name(self, writer: Writer, syntax: CallSyntax) -> Stage[Tool]:
        before, after = syntax.opening + syntax.before_name, syntax.after_name.rstrip(" ")
        if len(self.tools) == 1:
            yield from writer.force(before + self.tools[0].name + after)
            return self.tools[0]
        # What ends a name is among the choices, so that get can win against get_all.
        ending = "" if after.startswith(("<", "[")) else after[:1]
        tools = {tool.name + ending: tool for tool in self.tools}
        yield from writer.force(before)
        chosen = yield from writer.sample(choices=tuple(tools))
        if chosen not in tools:
            raise BadModel("The model's server did not keep to the names of the tools; name one in tool_choice.")
        yield from writer.force(after.removeprefix(ending))
        return tools[chosen]


Constraint = JsonAnswer | ForcedCall


def _tool_wanted(writer: Writer) -> Tool | None:
    parser, parts = Parser(writer.plan.rules, "after reasoning"), list[Part]()

    def has_begun(token: Token) -> bool:
        parts.extend(parser.feed(token.control or token.text, is_control=bool(token.control)))
        return bool(parts)

    writer.preview(has_begun, PREVIEW_TOKENS)
    names = [part.name for part in parts if isinstance(part, ToolCall)]
    return next((tool for tool in writer.plan.rules.tools if tool.name in names), None)


def _write_pairs(writer: Writer, tool: Tool, syntax: ArgumentSyntax) -> Stage[None]:
    """The required arguments are forced in turn. Then the model may choose among the others."""
    required = parameters_of(tool).get("required")
    needed = list(dict.fromkeys(map(str, required))) if isinstance(required, list) else []
    optional = [key for key in properties_of(tool) if key not in needed]
    definitions = {key: tool.parameters[key] for key in ("$defs", "definitions") if key in tool.parameters}
    opening = syntax.key_opening
    while key := needed.pop(0) if needed else _take_wanted_key(writer, optional, opening, syntax.key_closing[0]):
        yield from writer.force(opening + key + syntax.key_closing)
        yield from _write_value(writer, {**schema_of(tool, key), **definitions}, syntax)
        opening = syntax.separator + syntax.key_opening


def _take_wanted_key(writer: Writer, keys: list[str], before: str, after: str) -> str:
    """Removes and returns the one that the model would write next, if any."""
    if not keys:
        return ""
    spelt = {key: _unspaced(before + key + after) for key in keys}

    def is_open(text: str) -> bool:
        return any(each.startswith(_unspaced(text)) and each != _unspaced(text) for each in spelt.values())

    text = _unspaced(_preview_while(writer, is_open))
    if wanted := next((key for key in keys if text.startswith(spelt[key])), ""):
        keys.remove(wanted)
    return wanted


def _write_value(writer: Writer, schema: dict[str, Any], syntax: ArgumentSyntax) -> Stage[None]:
    if takes_string(schema) and (syntax.value_closing or syntax.quote != '"'):  # raw text, which no schema can hold
        opening, closing = ("", syntax.value_closing) if syntax.value_closing else (syntax.quote, syntax.quote)
        if schema.keys() & RESTRICTIONS:
            value = json.loads(writer.preview_json(json.dumps({**schema, "type": "string"})), strict=False)
            yield from writer.force(opening + value + closing)
            return
        yield from writer.force(opening)
        listed = schema.get("enum")
        choices = tuple(choice for choice in listed if isinstance(choice, str)) if isinstance(listed, list) else ()
        tag = closing.strip()
        text = yield from writer.sample(choices=choices) if choices else writer.sample(until=tag)
        yield from writer.force(closing.partition(tag)[2] if text.endswith(tag) else closing)
        return
    if number := _number_wanted(writer, schema):
        yield from writer.force(number)
    else:
        yield from writer.sample(json_schema=json.dumps(schema))
    yield from writer.force(syntax.value_closing)


def _number_wanted(writer: Writer, schema: dict[str, Any]) -> str:
    """Under a schema a number ends only at the end token, which the model does not expect here; it would add digits."""
    if schema.get("type") not in ("integer", "number") or schema.keys() & {"enum", *RESTRICTIONS}:
        return ""
    found = NUMBER.match(_preview_while(writer, re.compile(r"\s*[-+.\deE]*").fullmatch).lstrip())
    return "" if not found else found[0] if schema["type"] == "number" else found[0].partition(".")[0]


def _preview_while(writer: Writer, is_open: Callable[[str], object]) -> str:
    pieces: list[str] = []

    def is_decided(token: Token) -> bool:
        pieces.append(token.control or token.text)
        return not is_open("".join(pieces))

    writer.preview(is_decided, PREVIEW_TOKENS)
    return "".join(pieces)


def _unspaced(text: str) -> str:
    return "".join(text.split())
