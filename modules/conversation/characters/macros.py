"""The placeholders in a card's text. Card text is never run as a template: anything else stays as written."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from random import Random

MAX_ADDED_CHARS = 2_000_000  # by one text's macros, however often it repeats a long variable
MAX_NESTING = 2
MAX_DICE = 100

_MACRO = re.compile(
    r"""
      \{\{ \s*+ (?P<name> // | [a-z_]++ ) \s*+ (?P<arguments> (?: [^{}] | \{\{[^{}]*+\}\} )*+ ) \}\}
    | < (?P<tag> bot | char | user ) >
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DICE = re.compile(r"(?:(?P<dice>\d{0,3})d)?(?P<sides>[1-9]\d{0,8})(?P<bonus>[-+]\d{1,9})?", re.IGNORECASE)
_CLOCK = {
    "date": "{0:%B} {0.day}, {0.year}",
    "time": "{0:%H:%M}",
    "weekday": "{0:%A}",
    "isodate": "{0:%Y-%m-%d}",
    "isotime": "{0:%H:%M}",
}
_EXAMPLE_BREAK = re.compile(r"<START>|^END_OF_DIALOG", re.IGNORECASE | re.MULTILINE)


def fill(
    text: str,
    *,
    char: str,
    user: str,
    original: str = "",
    persona: str = "",
    variables: Mapping[str, str] | None = None,
    seed: str = "",
) -> str:
    """`original` is the user's own system prompt, which a card's may quote. A name is never read as a macro.

    The same text and `seed` give the same random choices, so the page and the prompt agree, and the KV cache lasts.
    """
    words = {"char": char, "bot": char, "user": user, "original": original, "newline": "\n", "trim": "", "noop": ""}
    text = text.replace("\r\n", "\n")
    return _Filler(words, persona, dict(variables or {}), seed + text).fill(text)


def variables_in(texts: Iterable[str]) -> dict[str, str]:
    """What their `{{setvar::name::value}}` set."""
    macros = (macro for text in texts for macro in _MACRO.finditer(text))
    return dict(_assignment(macro["arguments"]) for macro in macros if (macro["name"] or "").lower() == "setvar")


def example_blocks(dialogue: str) -> list[str]:
    """Each example conversation, which stays in a prompt or leaves it whole."""
    return [block.strip() for block in _EXAMPLE_BREAK.split(dialogue) if block.strip()]


@dataclass
class _Filler:
    words: Mapping[str, str]
    persona: str
    variables: dict[str, str]
    seed: str
    _random: Random | None = None  # few texts need one, and it is slow to seed
    _added_chars: int = 0

    def fill(self, text: str, depth: int = 0) -> str:
        return _MACRO.sub(lambda macro: self._value(macro, depth), text) if depth <= MAX_NESTING else text

    def _value(self, macro: re.Match[str], depth: int) -> str:
        name, arguments = (macro["name"] or macro["tag"]).lower(), macro["arguments"] or ""
        is_word = name in self.words and not arguments
        text = self.words[name] if is_word else self._text_for(name, arguments)
        if text is None:  # it may still have ours within it
            return macro.string[macro.start() : macro.start("arguments")] + self.fill(arguments, depth + 1) + "}}"
        self._added_chars += len(text)
        if self._added_chars > MAX_ADDED_CHARS:
            return macro[0]
        return text if is_word else self.fill(text, depth + 1)

    def _text_for(self, name: str, arguments: str) -> str | None:
        """None for what is no macro of ours."""
        if name == "//":
            return ""
        if not arguments:
            return _CLOCK[name].format(datetime.now()) if name in _CLOCK else {"persona": self.persona}.get(name)
        if name == "roll":
            return self._roll(arguments.strip(": "))
        if not arguments.startswith(":"):
            return None
        match name:
            case "comment" | "hidden_key":
                return ""
            case "random" | "pick":
                return self._chance().choice(_choices(arguments))
            case "getvar":
                return self.variables.get(arguments.strip(": "), "")
            case "setvar":
                self.variables.update([_assignment(arguments)])
                return ""
        return None

    def _roll(self, formula: str) -> str | None:
        if not (dice := _DICE.fullmatch(formula)) or (count := int(dice["dice"] or 1)) > MAX_DICE:
            return None
        return str(sum(self._chance().choices(range(1, int(dice["sides"]) + 1), k=count)) + int(dice["bonus"] or 0))

    def _chance(self) -> Random:
        self._random = self._random or Random(self.seed.encode(errors="replace"))
        return self._random


def _choices(arguments: str) -> list[str]:
    r"""`::a::b`, or `:a,b`, where `\,` is a comma. A macro within a choice stays whole."""
    if arguments.startswith("::"):
        return re.findall(r"::((?:\{\{[^{}]*\}\}|(?!::).)*+)", arguments, re.DOTALL)
    choices = re.findall(r"[:,]((?:\{\{[^{}]*\}\}|\\,|[^,])*+)", arguments)
    return [choice.replace(r"\,", ",").strip() for choice in choices]


def _assignment(arguments: str) -> tuple[str, str]:
    name, _, value = arguments.lstrip(":").partition("::")
    return name.strip(), value
