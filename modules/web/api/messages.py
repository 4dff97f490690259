"""OpenAI's forms of a message, as messages with parts."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from ...contracts.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult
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


def with_parts(messages: Sequence[ChatMessage]) -> list[Message]:
    """A result that names no call of the turn before it answers the first that is still unanswered."""
    translated, unanswered = [], list[ToolCall]()
    for position, message in enumerate(messages):
        text, speaker = message.content or message.refusal or "", message.name or ""
        if message.role in ("tool", "function"):
            named = [call for call in unanswered if call.id == message.tool_call_id]
            call = next(iter(named or unanswered), ToolCall(message.tool_call_id or f"call_{position}", speaker, ""))
            unanswered = [other for other in unanswered if other is not call]
            translated.append(Message("tool", parts=[ToolResult(call.id, call.name, text)]))
        elif message.role == "assistant":
            translated.append(Message("assistant", parts=_reply_parts(message, text, position), speaker=speaker))
            unanswered = translated[-1].calls
        else:
            translated.append(Message("user" if message.role == "user" else "system", text, speaker=speaker))
    return translated


def _reply_parts(message: ChatMessage, text: str, position: int) -> list[Part]:
    thought = message.reasoning_content or (message.reasoning if isinstance(message.reasoning, str) else "")
    said = [Reasoning(thought), *([Text(text)] if text else [])] if thought else split_reasoning(text)
    calls = [
        *(message.tool_calls or ()),
        *([ChatToolCall(function=message.function_call)] if message.function_call else []),
    ]
    return [
        *said,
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
