"""OpenAI's forms of a message, as the plain turns that every model's template takes."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from ...contracts.messages import Message, Role
from .tools import FunctionCall, as_call, as_result

ROLES: dict[str, Role] = {"developer": "system", "system": "system", "assistant": "assistant"}
RESULT_ROLES = ("tool", "function")


class ToolCall(BaseModel):
    function: FunctionCall


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: FunctionCall | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        return "\n".join(map(_text_of, content)) if isinstance(content, list) else content

    @property
    def text(self) -> str:
        if self.role in RESULT_ROLES:
            return as_result(self.content or "")
        calls = [*(call.function for call in self.tool_calls or ()), *filter(None, [self.function_call])]
        return "\n".join(filter(None, [self.content or self.refusal, *map(as_call, calls)]))


def plain_messages(messages: Sequence[ChatMessage]) -> list[Message]:
    """Tools' results are the user's turn, and those that come together are one."""
    plain = []
    for are_results, run in groupby(messages, key=lambda message: message.role in RESULT_ROLES):
        turns = [Message(ROLES.get(message.role, "user"), message.text) for message in run]
        plain += [Message("user", "\n".join(turn.content for turn in turns))] if are_results else turns
    return plain


def _text_of(part: Any) -> str:
    match part:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": str(kind)}:
            raise ValueError(f"a part of the type {kind} is not supported, since models here read only text")
    raise ValueError('a part must be like {"type": "text", "text": "..."}')
