"""OpenAI's forms of a message, as messages with parts."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from ...contracts.messages import Message, Part, Reasoning, ToolCall, ToolResult, with_text
from ...conversation.prompt.beginning import typed_beginning
from ...conversation.records import split_reasoning
from .tools import FunctionCall


class ChatToolCall(BaseModel):
    id: str | None = None
    function: FunctionCall


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    name: str | None = None
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None  # as vLLM and OpenRouter call it
    tool_calls: list[ChatToolCall] | None = None
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        return "\n".join(map(_text_of, content)) if isinstance(content, list) else content

    @property
    def text(self) -> str:
        return self.content or self.refusal or ""


def with_parts(messages: Sequence[ChatMessage]) -> list[Message]:
    """A result that names no call of the turn before it answers the first that is still unanswered."""
    translated, unanswered = [], dict[str, deque[ToolCall]]()
    for position, message in enumerate(messages):
        text, speaker = message.text, message.name or ""
        if message.role in ("tool", "function"):
            call_id = message.tool_call_id or f"call_{position}"
            call = _take_call(unanswered, call_id) if unanswered else ToolCall(call_id, speaker, "")
            translated.append(Message("tool", parts=[ToolResult(call.id, call.name, text)]))
        elif message.role == "assistant":
            translated.append(Message("assistant", parts=_reply_parts(message, position), speaker=speaker))
            unanswered = {}
            for call in translated[-1].calls:
                unanswered.setdefault(call.id, deque()).append(call)
        else:
            translated.append(Message("user" if message.role == "user" else "system", text, speaker=speaker))
    return translated


def _take_call(unanswered: dict[str, deque[ToolCall]], call_id: str) -> ToolCall:
    """Some clients give all calls the same id."""
    calls = unanswered.get(call_id) or next(iter(unanswered.values()))
    call = calls.popleft()
    if not calls:
        del unanswered[call.id]
    return call


def beginning_in(message: ChatMessage) -> tuple[Part, ...]:
    """Of a reply that is to go on. Here it matters whether its text has closed the reasoning."""
    return _said(message, typed_beginning)


def _said(message: ChatMessage, split: Callable[[str], tuple[Part, ...]]) -> tuple[Part, ...]:
    thought = message.reasoning_content or (message.reasoning if isinstance(message.reasoning, str) else "")
    return with_text([Reasoning(thought)], message.text) if thought else split(message.text)


def _reply_parts(message: ChatMessage, position: int) -> list[Part]:
    calls = [
        *(message.tool_calls or ()),
        *([ChatToolCall(function=message.function_call)] if message.function_call else []),
    ]
    return [
        *_said(message, split_reasoning),
        *(
            ToolCall(call.id or f"call_{position}_{index}", call.function.name, call.function.as_json)
            for index, call in enumerate(calls)
        ),
    ]


def _text_of(part: Any) -> str:
    match part:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": str(kind)}:
            raise ValueError(f"a part of the type {kind} is not supported, since models here read only text")
    raise ValueError('a part must be like {"type": "text", "text": "..."}')
