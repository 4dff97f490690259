"""Our messages and options, in the shape that chat templates read."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, TypedDict

from ..contracts.errors import BadInput
from ..contracts.messages import Message, TemplateOptions, ToolCall

# What a template is given in any case, and the arguments of the functions that render it, here and in vLLM.
RESERVED_VARIABLES = frozenset(
    {
        *("messages", "tools", "documents", "bos_token", "eos_token", "add_generation_prompt", "chat_template"),
        *("self", "conversation", "conversations", "continue_final_message", "return_assistant_tokens_mask"),
        *("tokenize", "padding", "truncation", "max_length", "return_tensors", "return_dict", "tokenizer_kwargs"),
        "sanitize_control_tokens",
    }
)


class TemplateInput(TypedDict):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    variables: dict[str, Any]


@dataclass(frozen=True)
class CallShape:
    """Where templates disagree about a message with tool calls."""

    arguments_as_text: bool = False
    none_for_no_content: bool = False
    content_as_reasoning: bool = False  # gpt-oss refuses to be given both


def template_input(messages: Sequence[Message], options: TemplateOptions, shape: CallShape) -> TemplateInput:
    if reserved := RESERVED_VARIABLES.intersection(options.variables):
        raise BadInput(f"{min(reserved)} is not an option of the chat template; leave it out of chat_template_kwargs.")
    return {
        "messages": [_message(message, shape) for message in messages],
        "tools": [{"type": "function", "function": asdict(tool)} for tool in options.tools] or None,
        "variables": dict(options.variables),
    }


def _message(message: Message, shape: CallShape) -> dict[str, Any]:
    if message.results:
        (result,) = message.results
        return {"role": "tool", "content": result.text, "name": result.name, "tool_call_id": _id(result.call_id)}
    content, reasoning, calls = message.content, message.reasoning, message.calls
    if calls and reasoning and content and shape.content_as_reasoning:
        content, reasoning = "", f"{reasoning}\n\n{content}"
    optional = {
        "name": message.speaker,
        **dict.fromkeys(("reasoning_content", "thinking", "reasoning"), reasoning),
        "tool_calls": [_call(call, shape) for call in calls],
    }
    return {
        "role": message.role,
        "content": None if calls and not content and shape.none_for_no_content else content,
        **{key: value for key, value in optional.items() if value},
    }


def _call(call: ToolCall, shape: CallShape) -> dict[str, Any]:
    arguments = _arguments(call.arguments)
    function = {
        "name": call.name,
        "arguments": json.dumps(arguments, ensure_ascii=False) if shape.arguments_as_text else arguments,
    }
    return {"id": _id(call.id), "type": "function", "function": function}


def _arguments(text: str) -> dict[str, Any]:
    """Templates walk an object, so anything else, such as a call that was cut off, becomes the value of one."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text.strip() or "{}", strict=False), dict):
            return parsed
    return {"arguments": text}


def _id(call_id: str) -> str:
    """Mistral's templates refuse all but nine letters and digits."""
    return call_id if re.fullmatch("[A-Za-z0-9]{9}", call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]
