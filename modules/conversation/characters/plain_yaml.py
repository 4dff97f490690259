"""YAML as the plain data that JSON could hold.

Values are built straight from libyaml's events. That is several times quicker than `yaml.load`, which counts with
thousands of cards, and it is where a file is stopped whose aliases stand for gigabytes.
"""

import re
from typing import Any

import yaml

from ...contracts.errors import BadInput

MAX_CHARS = 32 << 20  # with every alias written out
_CHARS_A_VALUE = 8

# Everything else is text, such as `No`, `007` and `12:30`, which YAML 1.1 reads as false, 7 and 750.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?P<fraction>\.[0-9]+(?:e[-+][0-9]+)?)?")


def from_yaml(data: bytes) -> Any:
    """Raises yaml.YAMLError and RecursionError as well as BadInput."""
    return _Builder(data).document()


def as_yaml(document: Any) -> bytes:
    return yaml.dump(document, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1 << 30).encode()


class _Builder:
    def __init__(self, data: bytes) -> None:
        self._next = yaml.CBaseLoader(data).get_event
        self._chars = 0
        self._anchored: dict[str | None, tuple[Any, int]] = {}

    def document(self) -> Any:
        self._next()  # the start of the stream
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        value = self._value(self._next())
        self._next()  # the end of the document
        if not isinstance(another := self._next(), yaml.StreamEndEvent) and self._value(self._next()) is not None:
            raise _refusal(another, "a second document starts here")
        return value

    def _value(self, event: Any) -> Any:
        before = self._chars
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchored:
                raise _refusal(event, "text that starts with * needs quotes")
            value, chars = self._anchored[event.anchor]
            self._chars += chars
        elif event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise _refusal(event, f"Longtalk reads no tags, such as {event.tag}")
        elif isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _unquoted(event.value)
            self._chars += len(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item))
        else:
            value = self._mapping()
        self._chars += _CHARS_A_VALUE
        if self._chars > MAX_CHARS:
            raise BadInput(f"With its aliases written out it is over {MAX_CHARS >> 20} MB, the limit for YAML.")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchored[event.anchor] = value, self._chars - before
        return value

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(key := self._next(), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _refusal(key, "text that starts with { needs quotes")
            self._chars += len(key.value)
            value = self._value(self._next())
            if key.value == "<<" and not key.style and isinstance(value, dict):
                mapping |= value | mapping
            else:
                mapping[key.value] = value
        return mapping


class _Dumper(yaml.SafeDumper):
    """Writes paragraphs as paragraphs, for people who edit the file."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and not data.isprintable():
            style = "|" if data.replace("\n", "").isprintable() else '"'
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)
        return super().represent_data(data)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _unquoted(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return float(text) if number["fraction"] else int(text)
    return _WORDS.get(text, text)


def _refusal(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
