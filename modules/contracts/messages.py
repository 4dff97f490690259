"""A message and its typed parts, from the store through the prompt to every API."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Markup(Text):
    """Text of our own making for a prompt, in which a control token counts as one."""


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, unless the reply was cut off


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    text: str


# A stream of a reply has the same types. There, each adds to the part before it; see `joined`.
Part = Text | Reasoning | ToolCall | ToolResult


@dataclass(frozen=True, init=False)
class Message:
    role: Role
    parts: tuple[Part, ...]
    speaker: str  # empty for the role's usual one

    def __init__(
        self, role: Role, content: str | None = None, *, parts: Iterable[Part] = (), speaker: str = ""
    ) -> None:
        """`content` takes the place of the text among the `parts`."""
        vars(self).update(
            role=role, parts=tuple(parts) if content is None else with_text(parts, content), speaker=speaker
        )

    @property
    def content(self) -> str:
        return text_of(self.parts)

    @property
    def reasoning(self) -> str:
        return reasoning_of(self.parts)

    @property
    def all_text(self) -> str:
        """For estimating its size."""
        return "".join(map(_written, self.parts))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)  # a JSON schema


@dataclass(frozen=True)
class TemplateOptions:
    """What a chat template is given beside the messages."""

    tools: tuple[Tool, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict, hash=False)  # such as enable_thinking


NO_OPTIONS = TemplateOptions()


def text_of(parts: Iterable[Part]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Text))


def reasoning_of(parts: Iterable[Part]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Reasoning))


def with_text(parts: Iterable[Part], text: str) -> tuple[Part, ...]:
    """`text` is the only text, and stands after the reasoning and before the rest."""
    others = [part for part in parts if not isinstance(part, Text)]
    thoughts = [part for part in others if isinstance(part, Reasoning)]
    return (*thoughts, *([Text(text)] if text else []), *(part for part in others if not isinstance(part, Reasoning)))


def joined(pieces: Sequence[Part]) -> tuple[Part, ...]:
    """The parts that these pieces of a stream add up to."""
    parts: list[Part] = []
    for _, neighbours in groupby(pieces, key=lambda piece: piece.id if isinstance(piece, ToolCall) else type(piece)):
        match run := list(neighbours):
            case [ToolResult(), *_]:
                parts += run
            case [ToolCall() as call, *_]:
                parts.append(replace(call, arguments="".join(map(_written, run))))
            case [Text() | Reasoning() as first, *_]:
                parts.append(replace(first, text="".join(map(_written, run))))
    return tuple(parts)


def _written(part: Part) -> str:
    return part.arguments if isinstance(part, ToolCall) else part.text
