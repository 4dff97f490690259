"""Reads and writes tool calls in a family's syntax. Whatever that is, the arguments come out as JSON."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..contracts.messages import Markup, Text, Tool, ToolCall
from .cursor import Cursor, Waits
from .families import ArgumentSyntax, CallSyntax
from .literals import KEY, QUOTES, Emit, Malformed, escaped, read_key, read_value, read_whole_value

ARGUMENT_KEYS = ("arguments", "parameters")
# Between a name and its arguments there may be an id.
_ID = re.compile(r"\w*")


class CallReader:
    """A call is announced as soon as its name is known to be a tool's, and its arguments follow as they are written."""

    def __init__(self, cursor: Cursor, tools: Sequence[Tool], emit: Callable[[ToolCall], object]) -> None:
        self.count = 0
        self._cursor, self._emit = cursor, emit
        self._tools = {tool.name: tool for tool in tools}
        self._name = re.compile(f"[\\w{re.escape(''.join({*''.join(self._tools)}))}]*")
        self._unclaimed = 0  # where the text begins that has become part of no call

    def read(self, syntax: CallSyntax) -> Waits[bool]:
        """The calls from this opening to its closing. What is no call is left unread; False if that is everything."""
        cursor, count, self._unclaimed = self._cursor, self.count, self._cursor.position
        try:
            yield from cursor.accept(syntax.opening)
            yield from cursor.skip_space()
            # A model may fall back on JSON objects, whatever its template says.
            if (yield from cursor.at("{", "[")):
                yield from self._read_objects()
                yield from cursor.accept_loosely("}")  # one too many
                yield from cursor.accept_loosely(syntax.closing)
            else:
                yield from self._read_named(syntax)
        except Malformed:
            cursor.position = self._unclaimed
        return self.count > count

    def read_json_arguments(self, name: str) -> Waits[bool]:
        """Where a header has named the tool. False if there is no such tool."""
        if name not in self._tools:
            return False
        with suppress(Malformed):
            yield from self._read_json(self._begin(name))
        return True

    def _begin(self, name: Any) -> Emit:
        if not isinstance(name, str) or name not in self._tools:
            raise Malformed
        call_id = f"call_{secrets.token_hex(12)}"
        self.count += 1

        def emit(arguments: str) -> None:
            self._unclaimed = self._cursor.position
            self._emit(ToolCall(call_id, name, arguments))

        emit("")
        return emit

    def _expect(self, markup: str) -> Waits[None]:
        if not (yield from self._cursor.accept_loosely(markup)):
            raise Malformed

    def _read_objects(self) -> Waits[None]:
        cursor = self._cursor
        is_list = yield from cursor.accept("[")
        yield from self._read_object()
        while is_list and (yield from cursor.accept_loosely(",")):
            yield from self._read_object()
        if is_list:
            yield from cursor.accept_loosely("]")

    def _read_object(self) -> Waits[None]:
        """{"name": ..., "arguments": ...}, in any order and among other keys."""
        cursor, values, emit = self._cursor, dict[str, Any](), None
        yield from self._expect("{")
        while not (yield from cursor.accept_loosely("}")):
            if emit and not (yield from cursor.peek()):
                return
            key = yield from read_key(cursor)
            if key in ARGUMENT_KEYS and "name" in values and not emit:
                yield from self._read_json(emit := self._begin(values["name"]))
            else:
                values[key] = json.loads((yield from read_whole_value(cursor)))
                if key == "name" and not (isinstance(values[key], str) and values[key] in self._tools):
                    raise Malformed  # at once, so that an answer in JSON is not held back
            yield from cursor.accept_loosely(",")
        if not emit:
            arguments: Any = next((values[key] for key in ARGUMENT_KEYS if key in values), {})
            self._begin(values.get("name"))(arguments if isinstance(arguments, str) else as_json(arguments))
        self._unclaimed = cursor.position

    def _read_json(self, emit: Emit) -> Waits[None]:
        yield from self._cursor.skip_space()
        if (yield from self._cursor.at(*QUOTES)):  # JSON within a string, as OpenAI's API has it
            emit(json.loads((yield from read_whole_value(self._cursor))))
        else:
            yield from read_value(self._cursor, emit)

    def _read_named(self, syntax: CallSyntax) -> Waits[None]:
        cursor = self._cursor
        while True:
            yield from self._expect(syntax.before_name)
            yield from cursor.skip_space()
            name = yield from cursor.take(self._name)
            if (yield from cursor.accept("[CALL_ID]")):
                yield from cursor.take(_ID)
            yield from self._expect(syntax.after_name)
            if syntax.arguments:
                yield from self._read_pairs(syntax, syntax.arguments, name, self._begin(name))
            else:
                yield from self._read_json(self._begin(name))
            yield from cursor.accept_loosely(syntax.after_arguments)
            self._unclaimed = cursor.position
            if (yield from cursor.accept_loosely(syntax.closing)):
                return
            yield from cursor.accept_loosely(syntax.separator)

    def _read_pairs(self, call: CallSyntax, syntax: ArgumentSyntax, name: str, emit: Emit) -> Waits[None]:
        cursor, separator = self._cursor, ""
        ends = [markup.strip() for markup in (call.after_arguments, call.closing) if markup]
        emit("{")
        while True:
            yield from cursor.skip_space()
            if (yield from cursor.at(*ends)):
                emit("}")
                return
            yield from self._expect(syntax.key_opening)
            key = yield from self._read_pair_key(syntax)
            emit(f'{separator}"{escaped(key)}": ')
            if syntax.value_closing:
                is_string = takes_string(schema_of(self._tools[name], key))
                yield from self._read_raw_value(syntax, [syntax.key_opening, *ends], is_string, emit)
            else:
                yield from read_value(cursor, emit)
            yield from cursor.accept_loosely(syntax.separator)
            separator = ", "

    def _read_pair_key(self, syntax: ArgumentSyntax) -> Waits[str]:
        cursor, pieces = self._cursor, list[str]()
        if syntax.value_closing:
            yield from cursor.until([syntax.key_closing[0], "\n"], pieces.append)
        else:
            pieces.append((yield from cursor.take(KEY)))
        yield from self._expect(syntax.key_closing)
        if syntax.key_closing.endswith("\n"):
            yield from cursor.accept("\n")
        return "".join(pieces).strip()

    def _read_raw_value(self, syntax: ArgumentSyntax, followers: list[str], is_string: bool, emit: Emit) -> Waits[None]:
        """Its closing tag counts only before what may follow a value. Anywhere else, the value quotes it."""
        cursor, pieces = self._cursor, list[str]()
        add: Emit = (lambda text: emit(escaped(text))) if is_string else pieces.append
        emit('"' if is_string else "")
        closings = [syntax.value_closing.rstrip(), syntax.value_closing.strip()]
        while closing := (yield from cursor.until(closings, add, raw=True)):
            start = cursor.position
            cursor.position += len(closing)
            yield from cursor.skip_space()
            if (yield from cursor.at(*followers)) or not (yield from cursor.peek()):
                emit('"' if is_string else _typed("".join(pieces)))
                return
            cursor.position = start
            cursor.pass_to(start + len(closing), add, raw=True)
        emit("".join(pieces))
        raise Malformed


def parameters_of(tool: Tool) -> Mapping[str, Any]:
    return _resolved(tool.parameters, tool)


def properties_of(tool: Tool) -> Mapping[str, Any]:
    return _child(parameters_of(tool), "properties")


def schema_of(tool: Tool, key: str) -> Mapping[str, Any]:
    return _resolved(_child(properties_of(tool), key), tool)


def _resolved(schema: Mapping[str, Any], tool: Tool) -> Mapping[str, Any]:
    """With the definition that its own `$ref` names in place of that."""
    match str(schema.get("$ref")).split("/"):
        case ["#", group, name] if target := _child(_child(tool.parameters, group), name):
            return {**target, **{key: value for key, value in schema.items() if key != "$ref"}}
    return schema


def _child(schema: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return child if isinstance(child := schema.get(key), Mapping) else {}


def takes_string(schema: Mapping[str, Any]) -> bool:
    """Then 007 or true is a string too."""
    kinds = schema.get("type")
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list):
        return any(takes_string(option) for option in options if isinstance(option, Mapping))
    return kinds == "string" or (isinstance(kinds, list) and "string" in kinds)


def _typed(raw: str) -> str:
    """The JSON of a value that was written without quotes."""
    cursor = Cursor(())
    cursor.text, cursor.has_ended = raw.strip(), True
    pieces: list[str] = []
    with suppress(Malformed):
        for _ in read_value(cursor, pieces.append):
            pass
        if cursor.position == len(cursor.text):
            return "".join(pieces)
    return as_json(raw)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def write_call(call: ToolCall, syntax: CallSyntax) -> list[Text]:
    """For a template that shows no calls itself."""
    arguments = call.arguments
    if pairs := syntax.arguments:
        with suppress(ValueError, AttributeError, RecursionError):
            arguments = pairs.separator.join(_write_pair(k, v, pairs) for k, v in json.loads(arguments).items())
    before, after = Markup(syntax.opening + syntax.before_name), Markup(syntax.after_arguments + syntax.closing)
    return [before, Text(call.name), Markup(syntax.after_name), Text(arguments), after]


def _write_pair(key: str, value: Any, syntax: ArgumentSyntax) -> str:
    written = value if isinstance(value, str) and syntax.value_closing else as_json(value)
    return f"{syntax.key_opening}{key}{syntax.key_closing}{written}{syntax.value_closing}"
