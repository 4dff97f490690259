"""Renders a model's chat template as text. It needs no tokenizer, so a folder and a GGUF file give the same prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

from ..contracts.errors import TemplateRefused
from ..contracts.messages import (
    NO_OPTIONS,
    Markup,
    Message,
    Reasoning,
    TemplateOptions,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from .control_tokens import FindControls, with_seams
from .template_input import CallShape, TemplateInput, template_input


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    bos_token: str = ""
    eos_token: str = ""
    tool_use_source: str = ""  # some models have a second template, for when there are tools
    other_tokens: Mapping[str, str] = field(default_factory=dict)  # such as pad_token

    @property
    def sources(self) -> str:
        return self.source + self.tool_use_source

    def render(
        self,
        messages: Sequence[Message],
        options: TemplateOptions = NO_OPTIONS,
        *,
        find_controls: FindControls = lambda text: (),
        ready_for_reply: bool = True,
    ) -> str:
        """Control tokens in the messages and options get a seam. Raises TemplateRefused."""
        shape = self._call_shape if any(message.calls for message in messages) else CallShape()
        given = with_seams(template_input(messages, options, shape), find_controls)
        for message, turn in zip(messages, given["messages"], strict=True):
            if any(isinstance(part, Markup) for part in message.parts):
                texts = (part for part in message.parts if isinstance(part, Text))
                turn["content"] = "".join(
                    part.text if isinstance(part, Markup) else with_seams(part.text, find_controls) for part in texts
                )
        return self._run(given, ready_for_reply)

    def _run(self, given: TemplateInput, ready_for_reply: bool) -> str:
        variables: dict[str, Any] = {**given["variables"], **self.other_tokens, "tools": given["tools"]}
        variables |= {"bos_token": self.bos_token, "eos_token": self.eos_token}
        try:
            rendered: Any = render_jinja_template(
                [given["messages"]],
                chat_template=(given["tools"] and self.tool_use_source) or self.source,
                add_generation_prompt=ready_for_reply,
                **variables,
            )
        except MemoryError:
            raise
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefused(f"The model's chat template refused these messages: {error}") from error
        (text,), _ = rendered
        return str(text)

    @cached_property
    def _call_shape(self) -> CallShape:
        """The first under which the template shows a call."""
        shapes = (CallShape(as_text, as_none) for as_none in (False, True) for as_text in (False, True))
        shape = next(filter(self._shows_a_call, shapes), CallShape())
        merging, both = replace(shape, content_as_reasoning=True), (Reasoning("Hm."), Text("Wait."))
        return merging if not self._shows_a_call(shape, both) and self._shows_a_call(merging, both) else shape

    def _shows_a_call(self, shape: CallShape, beside: Sequence[Reasoning | Text] = ()) -> bool:
        messages = [
            Message("user", "Where?"),
            Message("assistant", parts=[*beside, ToolCall("call", "find", '{"place": "lighthouse"}')]),
            Message("tool", parts=[ToolResult("call", "find", "Here.")]),
        ]
        schema = {"type": "object", "properties": {"place": {"type": "string", "description": "A place."}}}
        options = TemplateOptions((Tool("find", "Finds.", schema),))
        try:
            text = self._run(template_input(messages, options, shape), ready_for_reply=True)
        except TemplateRefused:
            return False
        # A template that expects JSON text prints a dict as Python does.
        return "lighthouse" in text and str({"place": "lighthouse"}) not in text
