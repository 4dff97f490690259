"""settings.yaml as the user wrote it: comments, order and unknown keys survive every change."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from ..contracts.errors import StorageError
from .storage import write_whole

# The keys that lead to a value, such as ("models", "my-model", "precision").
KeyPath = tuple[Any, ...]

MAX_BYTES, MAX_DEPTH = 1 << 20, 32


class SettingsFile:
    """One reading of the file. A missing file is an empty one; an unreadable file is an error."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._yaml = YAML()
        self._yaml.preserve_quotes = True
        self._yaml.max_depth = MAX_DEPTH
        self._yaml.width = 1 << 16
        text = self._read()
        content = self._parse(text)
        # ruamel has nothing to attach comments to in a file without keys.
        comments = [line for line in text.splitlines() if not line.strip() or line.lstrip().startswith("#")]
        self._preamble = "".join(f"{line}\n" for line in comments) if content is None else ""
        self.content = CommentedMap() if content is None else content

    def line_of(self, key_path: KeyPath) -> int:
        line, node = 0, self.content
        for key in key_path:
            if isinstance(node, CommentedMap) and key in (node.lc.data or {}):
                line, node = node.lc.key(key)[0], node[key]
        return line + 1

    def save(self, changes: Mapping[KeyPath, Any]) -> None:
        for key_path, value in changes.items():
            # ruamel would keep the old value's style, which may have no way to write these characters.
            needs_escapes = isinstance(value, str) and not value.isprintable()
            put(self.content, key_path, DoubleQuotedScalarString(value) if needs_escapes else value)
        text = io.StringIO()
        if self._path.suffix == ".json":  # --settings may name a file that another program reads too
            json.dump(self.content, text, indent=4, ensure_ascii=False)
        else:
            self._yaml.dump(self.content, text)
        write_whole(self._path, (self._preamble + text.getvalue()).replace("\n", os.linesep).encode())

    def _read(self) -> str:
        try:
            if self._path.stat().st_size > MAX_BYTES:
                raise StorageError(f"{self._path} is larger than 1 MB, so it is not a settings file.")
            return self._path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise StorageError(f"{self._path}, line {line}: the file must be saved as UTF-8.") from error
        except OSError as error:
            raise StorageError(f"Cannot read {self._path} ({error.strerror}).") from error

    def _parse(self, text: str) -> CommentedMap | None:
        try:
            content = self._yaml.load(text)
        except MaxDepthExceededError as error:
            line = error.problem_mark.line + 1
            raise StorageError(f"{self._path}, line {line}: this is nested over {MAX_DEPTH} levels deep.") from error
        except MarkedYAMLError as error:
            # An unclosed quote or bracket is noticed far below the line that opened it.
            unclosed = error.context_mark and "block" not in error.context and "constructing" not in error.context
            mark = error.context_mark if unclosed else error.problem_mark
            raise StorageError(f"{self._path}, line {mark.line + 1}: {error.problem.partition(chr(10))[0]}.") from error
        except (YAMLError, ValueError, RecursionError) as error:
            line = text.count("\n", 0, getattr(error, "position", 0)) + 1
            raise StorageError(f"{self._path}, line {line}: this is not YAML text in UTF-8.") from error
        if content is not None and not isinstance(content, CommentedMap):
            raise StorageError(f"{self._path}, line 1: settings are written as `name: value`, one a line.")
        return content


def put(tree: dict[Any, Any], key_path: KeyPath, value: Any) -> None:
    for key in key_path[:-1]:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    tree[key_path[-1]] = value
