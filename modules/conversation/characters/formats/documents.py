"""JSON and YAML from strangers, read within limits into plain data. Errors leave naming the file to the caller."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ....contracts.errors import BadInput
from .plain_yaml import from_yaml

DOCUMENTS = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 256 << 20
MAX_DEPTH = 64

_NOT_UTF8 = "It is not UTF-8 text; save it as UTF-8 and try again."
_FENCE = re.compile(r"^(?:```|~~~).*", re.MULTILINE)
_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep, which no card, chat or preset is."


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


def as_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise BadInput(_NOT_UTF8) from error


def read_document(path: Path) -> Any:
    return parse_document(as_text(read_bytes(path)), path.suffix)


def parse_document(text: str, suffix: str) -> Any:
    """JSON or YAML, bare or in a Markdown fence. The suffix decides only which of the two a fault is named in."""
    try:
        return _parse_bare(text, suffix.lower())
    except BadInput:
        if (block := code_block(text)) is None:
            raise
    return _parse_bare(block, "")


def code_block(text: str) -> str | None:
    """What is inside a Markdown fence. Its lines keep their numbers."""
    if not (fences := list(_FENCE.finditer(text))):
        return None
    if len(fences) > 2:
        raise BadInput("It holds more than one code block; save each in a file of its own.")
    start, end = fences[0].end(), fences[1].start() if fences[1:] else None
    return "\n" * text.count("\n", 0, start) + text[start:end]


def _parse_bare(text: str, suffix: str) -> Any:
    """JSON that is broken often passes for YAML that says something else, so it gets no second try unless so named."""
    try:
        return parse_json(text)
    except BadInput as not_json:
        if suffix not in (".yaml", ".yml") and text.lstrip().startswith(("{", "[")):
            raise
        try:
            if isinstance(document := _parse_yaml(text), str):
                raise BadInput("It is plain text, with no `name: value` fields.")
        except BadInput:
            if suffix == ".json":
                raise not_json from None
            raise
    return document


def parse_json(data: bytes | str, first_line: int = 1) -> Any:
    try:
        return _shallow(_whole_characters(json.loads(data, strict=False)))
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise BadInput(f"Line {line} is not valid JSON ({error.msg}); correct it, or export it again.") from error
    except UnicodeDecodeError as error:
        raise BadInput(_NOT_UTF8) from error
    except RecursionError as error:
        raise BadInput(_TOO_DEEP) from error
    except ValueError as error:
        raise BadInput("It holds a number with thousands of digits.") from error


def _parse_yaml(text: str) -> Any:
    try:
        return _shallow(from_yaml(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "check its indent, and quote text that starts with * or {"
        if ":\N{NO-BREAK SPACE}" in text:
            remedy = "a colon has a no-break space after it, as text from a web page may; type a plain space there"
        raise BadInput(f"Line {line} is not valid YAML ({error.problem}); {remedy}.") from error
    except yaml.YAMLError as error:
        raise BadInput("It is not UTF-8 text, or holds control characters; save it as UTF-8.") from error
    except RecursionError as error:
        raise BadInput(_TOO_DEEP) from error


def _whole_characters(document: Any) -> Any:
    """JavaScript leaves half an emoji when it cuts a string, and no file or database takes that."""
    return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))


def _shallow(document: Any) -> Any:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        nests = [node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)]
        if not nests:
            return document
        level = [child for children in nests for child in children]
    raise BadInput(_TOO_DEEP)
