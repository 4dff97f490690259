"""Reads a value as models write them, in JSON, Python or Gemma's notation, and streams it as JSON."""

import json
import re
from collections.abc import Callable

from .cursor import Cursor, Waits

Emit = Callable[[str], object]

MAX_DEPTH = 64
GEMMA_QUOTE = '<|"|>'
QUOTES = ('"', "'", GEMMA_QUOTE)
KEY = re.compile(r"[\w\-.$@]*")
_SCALAR = re.compile(r"[\w+\-.]*")
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_HEX = frozenset("0123456789abcdefABCDEF")


class Malformed(Exception):
    """The text is not what was expected, or has ended."""


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def read_value(cursor: Cursor, emit: Emit, depth: int = 0) -> Waits[None]:
    yield from cursor.skip_space()
    if (yield from cursor.at(*QUOTES)):
        yield from _read_string(cursor, emit)
    elif depth < MAX_DEPTH and (bracket := (yield from cursor.accept("{", "["))):
        closing, separator = "}" if bracket == "{" else "]", ""
        emit(bracket)
        while not (yield from cursor.accept_loosely(closing)):
            key = f'"{escaped((yield from read_key(cursor)))}": ' if bracket == "{" else ""
            if separator or key:
                emit(separator + key)
            yield from read_value(cursor, emit, depth + 1)
            yield from cursor.accept_loosely(",")
            separator = ", "
        emit(closing)
    else:
        start, word = cursor.position, (yield from cursor.take(_SCALAR))
        if not (word.lower() in _CONSTANTS or NUMBER.fullmatch(word)):
            cursor.position = start
            raise Malformed
        emit(_CONSTANTS.get(word.lower(), word))


def read_whole_value(cursor: Cursor) -> Waits[str]:
    pieces: list[str] = []
    yield from read_value(cursor, pieces.append)
    return "".join(pieces)


def read_key(cursor: Cursor) -> Waits[str]:
    """With the colon after it."""
    yield from cursor.skip_space()
    start, is_quoted = cursor.position, (yield from cursor.at(*QUOTES))
    key: str = json.loads((yield from read_whole_value(cursor))) if is_quoted else (yield from cursor.take(KEY))
    if not (yield from cursor.accept_loosely(":")):
        cursor.position = start
        raise Malformed
    return key


def _read_string(cursor: Cursor, emit: Emit) -> Waits[None]:
    """A raw line break is taken as meant, and so is a backslash that escapes nothing, as in a Windows path."""
    quote = str((yield from cursor.accept(*QUOTES)))
    markers = [quote] if quote == GEMMA_QUOTE else [quote, "\\"]
    emit('"')
    while (marker := (yield from cursor.until(markers, lambda text: emit(escaped(text)), raw=True))) == "\\":
        emit((yield from _read_escape(cursor)))
    if not marker:
        raise Malformed
    yield from cursor.accept(quote)
    emit('"')


def _read_escape(cursor: Cursor) -> Waits[str]:
    letter = yield from cursor.peek(1)
    length = 2 if letter and letter in "\"\\/bfnrt'" else 1
    if letter == "u":
        length = 6
        for ahead in range(2, 6):
            if (yield from cursor.peek(ahead)) not in _HEX:
                length = 1
                break
    escape = cursor.text[cursor.position : cursor.position + length]
    cursor.position += length
    return {"\\": "\\\\", "\\'": "'"}.get(escape, escape)
