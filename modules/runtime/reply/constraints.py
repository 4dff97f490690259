"""Holds an answer to a JSON schema, or to a tool call in the family's own syntax.

The markup is forced, and the model fills the gaps. So a backend needs only two constraints, a schema and a choice.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...contracts.errors import BadModel
from ...contracts.generation import Token
from ...contracts.messages import Part, Tool, ToolCall
from ...parsing.calls import schema_of, takes_string
from ...parsing.families import ArgumentSyntax, CallSyntax
from ...parsing.literals import NUMBER
from ...parsing.parser import Parser
from .writer import Stage, Writer

PREVIEW_TOKENS = 64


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
        writer.start_parser("after reasoning", max_calls=1)
        tool = yield from self._write_name(writer, syntax)
        if syntax.arguments:
            yield from _write_pairs(writer, tool, syntax.arguments)
        else:
            schema = {"type": "object", "additionalProperties": False, **tool.parameters}
            yield from writer.sample(json_schema=json.dumps(schema))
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
    """The required arguments are forced in turn. The model adds what others it likes."""
    required = tool.parameters.get("required")
    definitions = {key: tool.parameters[key] for key in ("$defs", "definitions") if key in tool.parameters}
    for index, key in enumerate(map(str, required if isinstance(required, list) else ())):
        yield from writer.force(f"{syntax.separator if index else ''}{syntax.key_opening}{key}{syntax.key_closing}")
        yield from _write_value(writer, {**schema_of(tool, key), **definitions}, syntax)
    yield from writer.sample()


def _write_value(writer: Writer, schema: dict[str, Any], syntax: ArgumentSyntax) -> Stage[None]:
    if takes_string(schema) and (syntax.value_closing or syntax.quote != '"'):  # raw text, which no schema can hold
        opening, closing = ("", syntax.value_closing) if syntax.value_closing else (syntax.quote, syntax.quote)
        yield from writer.force(opening)
        choices = tuple(choice for choice in schema.get("enum", ()) if isinstance(choice, str))
        text = yield from writer.sample(choices=choices) if choices else writer.sample(until=closing.strip())
        if closing.strip() not in text:
            yield from writer.force(closing)
        return
    if number := _number_wanted(writer, schema):
        yield from writer.force(number)
    else:
        yield from writer.sample(json_schema=json.dumps(schema))
    yield from writer.force(syntax.value_closing)


def _number_wanted(writer: Writer, schema: dict[str, Any]) -> str:
    """Under a schema a number ends only at the end token, which the model does not expect here; it would add digits."""
    if schema.get("type") not in ("integer", "number") or "enum" in schema:
        return ""
    pieces: list[str] = []

    def has_ended(token: Token) -> bool:
        pieces.append(token.control or token.text)
        return not re.fullmatch(r"\s*[-+.\deE]*", "".join(pieces))

    writer.preview(has_ended, PREVIEW_TOKENS)
    found = NUMBER.match("".join(pieces).lstrip())
    return "" if not found else found[0] if schema["type"] == "number" else found[0].partition(".")[0]
