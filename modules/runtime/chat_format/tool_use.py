"""Offers tools, and shows calls and results, in the template's own form. Where it has none, in Hermes's, as text."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from ...contracts.errors import TemplateRefused
from ...contracts.messages import Markup, Message, TemplateOptions, Text, Tool, ToolCall, ToolResult, text_of
from ...parsing.calls import write_call
from ...parsing.families import HERMES_CALLS, USUAL, Family, family_of
from .shapes import Shape, with_opening

Render = Callable[[Sequence[Message], TemplateOptions], str]

TOOL_LIST = "You can call these tools:\n<tools>\n{}\n</tools>"
HOW_TO_CALL = f"""\
To call one, write a JSON object with its name and arguments, like this:
{text_of(write_call(ToolCall("", "NAME", '{"ARGUMENT": "VALUE"}'), HERMES_CALLS))}
Its result will come back in <tool_response> tags. If no tool is needed, just answer."""

_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": ["key"]}
_OFFER = TemplateOptions((Tool("lookup", "probeoffer", _PARAMETERS),))
_CALLS = [ToolCall(f"call{number}", "lookup", f'{{"key": "probecall{number}"}}') for number in (1, 2)]
_RESULTS = [ToolResult(call.id, call.name, f"proberesult{number}") for number, call in enumerate(_CALLS, 1)]
_ROUND_TRIP = [
    Message("user", "?"),
    Message("assistant", "probetext", parts=_CALLS),
    *(Message("tool", parts=[result]) for result in _RESULTS),
]


class ToolUse:
    def __init__(self, render: Render | None, template: str) -> None:
        """Without `render`, the template is given roles and texts alone."""

        def shown(messages: Sequence[Message]) -> str:
            with suppress(TemplateRefused):
                return render(messages, _OFFER) if render else ""
            return ""

        prompts = {shape: shown(shape(_ROUND_TRIP)) for shape in _OWN_SHAPES}
        offer = shown(_ROUND_TRIP[:1])
        # A remote server keeps its template, but what that writes has the same signs.
        evidence = template + offer + "".join(prompts.values())
        family = family_of(evidence)
        is_readable = family.calls != HERMES_CALLS or HERMES_CALLS.opening in evidence
        self._offers = is_readable and "probeoffer" in offer
        self._own_shape = _best_of(prompts) if is_readable else None
        self.is_native = self._offers or self._own_shape is not None
        self.family: Family = family if self.is_native else replace(family, calls=USUAL.calls)
        as_result, as_user = (
            shown([*_ROUND_TRIP[:1], last]) for last in (_ROUND_TRIP[-1], Message("user", _RESULTS[-1].text))
        )
        # SmolLM3's template shows a result as if the user had said it, which the model then takes it for.
        self._takes_results = self._offers and _RESULTS[-1].text in as_result and as_result != as_user

    def in_own_form(self, messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[list[Message], tuple[Tool, ...]]:
        """The messages and the tools for the template."""
        if self._own_shape:
            shaped = self._own_shape(messages)
        else:
            shaped = self._calls_as_text(messages) if self._takes_results else self.as_text(messages)
        if not tools:
            return shaped, ()
        if self._offers:  # Llama 3.1 puts them into the first message, which it takes for the user's
            return with_opening(shaped), tuple(tools)
        return with_instructions(shaped, tools, knows_how=self.is_native), ()

    def as_text(self, messages: Sequence[Message]) -> list[Message]:
        """Results are the user's turn, and those that come together are one."""
        plain: list[Message] = []
        for are_results, run in groupby(self._calls_as_text(messages), key=lambda message: message.role == "tool"):
            if are_results:
                texts = [f"<tool_response>\n{result.text}\n</tool_response>" for each in run for result in each.results]
                plain.append(Message("user", "\n".join(texts)))
            else:
                plain += run
        return plain

    def _calls_as_text(self, messages: Sequence[Message]) -> list[Message]:
        def spelt(message: Message) -> Message:
            parts = [Text(message.content)] if message.content else []
            for call in message.calls:
                parts += [*([Text("\n")] if parts else []), *write_call(call, self.family.calls)]
            if message.reasoning and self.is_native:  # or the model would take its next block for the answer
                syntax = self.family.reasoning
                parts[:0] = [Markup(syntax.opening), Text(message.reasoning), Markup(syntax.closing)]
            return Message(message.role, parts=parts, speaker=message.speaker)

        return [spelt(message) if message.calls else message for message in messages]


def with_instructions(messages: list[Message], tools: Sequence[Tool], *, knows_how: bool = False) -> list[Message]:
    if not tools:
        return messages
    functions = ({"type": "function", "function": {k: v for k, v in vars(tool).items() if v}} for tool in tools)
    listing = TOOL_LIST.format("\n".join(json.dumps(function, ensure_ascii=False) for function in functions))
    lead = 1 if messages[0].role == "system" else 0
    texts = [*(message.content for message in messages[:lead]), listing, *([] if knows_how else [HOW_TO_CALL])]
    return [Message("system", "\n\n".join(texts)), *messages[lead:]]


def _one_call_a_message(messages: Sequence[Message]) -> list[Message]:
    """Each call is followed at once by its result."""
    shaped: list[Message] = []
    waiting = deque[ToolCall]()
    for message in messages:
        if message.role == "tool":
            if shaped and shaped[-1].role == "tool" and waiting:
                shaped.append(Message("assistant", parts=[waiting.popleft()]))
            shaped.append(message)
        else:
            waiting = deque(message.calls[1:])
            said = [part for part in message.parts if not isinstance(part, ToolCall)]
            shaped.append(replace(message, parts=(*said, *message.calls[:1])))
    return shaped


def _text_apart(messages: Sequence[Message]) -> list[Message]:
    shaped = []
    for message in messages:
        is_both = message.calls and message.content
        shaped += (
            [Message(message.role, message.content), Message(message.role, "", parts=message.parts)]
            if is_both
            else [message]
        )
    return shaped


_OWN_SHAPES: tuple[Shape, ...] = (
    list,
    _one_call_a_message,
    _text_apart,
    lambda messages: _text_apart(_one_call_a_message(messages)),
)


def _best_of(prompts: dict[Shape, str]) -> Shape | None:
    """One that shows every call and result, and if possible the text before them."""
    wanted = ("probecall1", "probecall2", "proberesult1", "proberesult2")
    whole = {shape: prompt for shape, prompt in prompts.items() if all(word in prompt for word in wanted)}
    with_text = (shape for shape, prompt in whole.items() if 0 <= prompt.find("probetext") < prompt.find("probecall1"))
    return next(with_text, next(iter(whole), None))
