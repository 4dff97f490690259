"""YAML as the plain data that JSON could hold."""

import re
from typing import Any

import yaml
from yaml.composer import Composer

from ....contracts.errors import BadInput

MAX_CHARS = 32 << 20  # with every alias written out
_CHARS_A_NODE = 16

_TAG = "tag:yaml.org,2002:"
_WHOLE_NUMBER = r"-?(?:0|[1-9][0-9]{0,99})"
# Everything else is text, such as `No`, `007` and `12:30`, which YAML 1.1 reads as false, 7 and 750.
_UNQUOTED = {
    "null": "|~|null",
    "bool": "true|false",
    "int": _WHOLE_NUMBER,
    "float": rf"{_WHOLE_NUMBER}\.[0-9]+(?:e[-+][0-9]+)?",
}


def from_yaml(text: str) -> Any:
    """Raises yaml.YAMLError and RecursionError as well as BadInput."""
    loader = _Loader(text)
    document = loader.get_data()
    while loader.check_node():
        start = loader.peek_event()
        if loader.get_data() is not None:
            raise _refusal(start, "a second document starts here")
    return document


def as_yaml(document: Any) -> bytes:
    return yaml.dump(document, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1 << 30).encode()


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser under PyYAML's composer: the one in C can count nothing, and deep nesting crashes it."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + kind, re.compile(rf"(?:{pattern})\Z")) for kind, pattern in _UNQUOTED.items()]
    }

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._chars = 0
        self._chars_of_anchor: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        before = self._chars
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._chars_of_anchor:
                raise _refusal(event, "text that starts with * needs quotes")
            self._count(self._chars_of_anchor[event.anchor])
            return super().compose_node(parent, index)
        if event.tag not in (None, "!", f"{_TAG}str"):
            raise _refusal(event, f"Longtalk reads no tags, such as {event.tag}")
        self._count(_CHARS_A_NODE + len(getattr(event, "value", "")))
        self.anchors.pop(event.anchor, None)  # YAML lets a name be used again, and PyYAML does not
        self._chars_of_anchor.pop(event.anchor, None)
        node = super().compose_node(parent, index)
        if event.anchor:
            self._chars_of_anchor[event.anchor] = self._chars - before
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        """Every key is text, as in JSON."""
        node = super().compose_mapping_node(anchor)
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal(key, "text that starts with { needs quotes")
            key.tag = _TAG + ("merge" if key.value == "<<" and not key.style else "str")
        return node

    def _count(self, chars: int) -> None:
        self._chars += chars
        if self._chars > MAX_CHARS:
            raise BadInput(f"With its aliases written out it is over {MAX_CHARS >> 20} MB, the limit for YAML.")


class _Dumper(yaml.SafeDumper):
    """Writes paragraphs as paragraphs, for people who edit the file."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and not data.isprintable():
            style = "|" if data.replace("\n", "").isprintable() else '"'
            return self.represent_scalar(f"{_TAG}str", data, style)
        return super().represent_data(data)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _refusal(node: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
