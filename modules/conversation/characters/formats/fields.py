"""Takes values out of a document whose fields go by many names, and may be null, blank or of a looser type."""

import json
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from ....contracts.errors import BadInput


class Fields:
    """Each method takes a field's spellings, the preferred one first. What nobody took stays in `rest`."""

    def __init__(self, document: Any, what: str) -> None:
        if not isinstance(document, dict | None):
            raise BadInput(f"{what} should be a set of `name: value` fields, not {abbreviated(document)}.")
        self.rest: dict[str, Any] = dict(document or {})
        self.what = what

    def take(self, *names: str) -> Any:
        taken = None
        for name in reversed(names):
            if name in self.rest and (value := self.rest.pop(name)) not in (None, "", [], {}):
                taken = value
        return taken

    def text(self, *names: str) -> str:
        value = self.take(*names)
        lines = value if isinstance(value, list) else [value]
        return "\n".join(self._as_text(line, names[0]) for line in lines)

    def items(self, *names: str) -> list[Any]:
        value = self.take(*names)
        if isinstance(value, dict):
            return list(value.values())
        return value if isinstance(value, list) else [] if value is None else [value]

    def texts(self, *names: str) -> tuple[str, ...]:
        return tuple(self._as_text(item, names[0]) for item in self.items(*names) if item is not None)

    def words(self, *names: str) -> tuple[str, ...]:
        """A list, or one line with commas."""
        value = self.take(*names)
        items = value if isinstance(value, list) else split_words(self._as_text(value, names[0]))
        return tuple(word for item in items if (word := self._as_text(item, names[0]).strip()))

    def flag(self, *names: str, default: bool = False) -> bool:
        value = self.take(*names)
        if value is None:
            return default
        word = str(value).strip().lower()
        if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise self._refusal(names[0], "true or false", value)
        return word in ("true", "yes", "on", "1")

    def number(self, *names: str) -> int | None:
        value = self.take(*names)
        try:
            return None if value is None else round(float(value))
        except (TypeError, ValueError, OverflowError) as error:
            raise self._refusal(names[0], "a number", value) from error

    def numbers(self, name: str) -> tuple[int, ...]:
        return tuple(Fields({name: word}, self.what).number(name) or 0 for word in self.words(name))

    def part(self, name: str) -> Fields:
        return Fields(self.take(name), f"{self.what}: `{name}`")

    def unread(self) -> list[str]:
        """The names of the fields that nobody took, if they hold any text."""
        return [name for name, value in self.rest.items() if _holds_text(value)]

    def lacks(self, name: str) -> BadInput:
        return BadInput(f"{self.what} has no `{name}`; correct it, or export it again.")

    def _as_text(self, value: Any, name: str) -> str:
        if isinstance(value, dict | list):
            raise self._refusal(name, "text (in YAML, put text that starts with { or [ in quotes)", value)
        return "" if value is None else value if isinstance(value, str) else json.dumps(value)

    def _refusal(self, name: str, kind: str, value: Any) -> BadInput:
        return BadInput(f"{self.what}: `{name}` should be {kind}, not {abbreviated(value)}.")


def _holds_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(value.strip())


def split_words(line: str) -> list[str]:
    """Split at commas, other than those inside a /regular expression/."""
    words: list[str] = []
    for piece in line.split(","):
        if words and words[-1].lstrip().startswith("/") and words[-1].count("/") == 1:
            words[-1] += f",{piece}"
        else:
            words.append(piece)
    return [word.strip() for word in words if word.strip()]


def as_document(value: Any, without: tuple[str, ...] = ()) -> Any:
    """A dataclass as plain data, less the fields that have their defaults: the form of Longtalk's own files."""
    if is_dataclass(value):
        defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in fields(value)
        }
        return {
            name: as_document(getattr(value, name), without)
            for name, default in defaults.items()
            if name not in without and getattr(value, name) != default
        }
    if isinstance(value, tuple):
        return [as_document(item, without) for item in value]
    return str(value) if isinstance(value, str) else value


def abbreviated(value: Any, most_characters: int = 40) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most_characters else f"{text[:most_characters]}…"
