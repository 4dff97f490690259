"""JSON and YAML from strangers, read within limits into plain data. Errors leave naming the file to the caller."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ...contracts.errors import BadInput

DOCUMENTS = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 256 << 20
MAX_YAML_CHARS = 32 << 20  # with every alias written out
MAX_DEPTH = 64

_NOT_UTF8 = "It is not UTF-8 text; save it as UTF-8 and try again."
_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep, which no card, chat or preset is."


class _Loader(yaml.CSafeLoader):
    """Reads only what JSON would as a number or a truth value: `No`, `007` and `12:30` are text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [
            ("tag:yaml.org,2002:null", re.compile(r"(~|null|)$")),
            ("tag:yaml.org,2002:bool", re.compile(r"(true|false)$")),
            ("tag:yaml.org,2002:int", re.compile(r"(0|-?[1-9][0-9]*)$")),
            ("tag:yaml.org,2002:float", re.compile(r"-?[0-9]+\.[0-9]+(e[-+][0-9]+)?$")),
            ("tag:yaml.org,2002:merge", re.compile(r"<<$")),
        ]
    }


class _Dumper(yaml.SafeDumper):
    """Writes paragraphs as paragraphs, for people who edit the file."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and not data.isprintable():
            style = "|" if data.replace("\n", "").isprintable() else '"'
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)
        return super().represent_data(data)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise BadInput("There is no such file; check the spelling of its path.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"It is larger than {MAX_FILE_BYTES >> 20} MB, the most that Longtalk reads.")
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"It cannot be read ({error.strerror}).") from error
    if not data or data.isspace():
        raise BadInput("The file is empty.")
    return data


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(_NOT_UTF8) from error


def read_document(path: Path) -> Any:
    data = read_bytes(path)
    return parse_yaml(data) if path.suffix.lower() in (".yaml", ".yml") else parse_json(data)


def parse_json(data: bytes | str, first_line: int = 1) -> Any:
    try:
        return _plain(json.loads(data, strict=False))
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise BadInput(f"Line {line} is not valid JSON ({error.msg}); correct it, or export it again.") from error
    except UnicodeDecodeError as error:
        raise BadInput(_NOT_UTF8) from error
    except RecursionError as error:
        raise BadInput(_TOO_DEEP) from error
    except ValueError as error:
        raise BadInput("It holds a number with thousands of digits.") from error


def parse_yaml(data: bytes) -> Any:
    try:
        _measure_yaml(data)
        return _plain(yaml.load(data, _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"Line {line} is not valid YAML ({error.problem}); check its quotes and indent.") from error
    except yaml.YAMLError as error:
        raise BadInput(_NOT_UTF8) from error
    except RecursionError as error:
        raise BadInput(_TOO_DEEP) from error
    except ValueError as error:
        raise BadInput("It holds a number with thousands of digits.") from error


def as_yaml(document: Any) -> bytes:
    return yaml.dump(document, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1 << 30).encode()


def _measure_yaml(data: bytes) -> None:
    """Aliases let a few lines stand for gigabytes, and libyaml builds nested values on the C stack."""
    size = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
                raise BadInput(f"It uses the YAML tag {event.tag}; write that value as plain text.")
            anchored[event.anchor] = len(event.value) + 8
            size += anchored[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 8
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = size - start
        if len(opened) > MAX_DEPTH:
            raise BadInput(_TOO_DEEP)
        if size > MAX_YAML_CHARS:
            raise BadInput(f"With its aliases written out it is over {MAX_YAML_CHARS >> 20} MB, the limit for YAML.")


def _plain(document: Any) -> Any:
    """Text keys, a bounded depth, and none of the half emoji that JavaScript leaves when it cuts a string."""
    try:
        document = json.loads(json.dumps(document, ensure_ascii=False, default=list).encode(errors="replace"))
    except ValueError as error:  # an alias inside its own anchor
        raise BadInput(_TOO_DEEP) from error
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        nests = [node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)]
        if not nests:
            return document
        level = [child for children in nests for child in children]
    raise BadInput(_TOO_DEEP)
