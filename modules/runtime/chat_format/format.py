"""Turns any list of messages into a prompt that this model understands, and loses no text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...contracts.errors import TemplateRefused
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions, Tool
from ...contracts.models import Tokenizer
from ...parsing.families import HERMES_CALLS, PYTHON_TAG_CALLS, REASONING_TAGS, TURN_OPENINGS, USUAL
from ...parsing.parser import Rules
from .shapes import gentlest_shape
from .thinking import Thinking
from .tool_use import ToolUse, with_instructions

_QUESTION = Message("user", "a")
_MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]")
TAIL_TOKENS = 24


@dataclass(frozen=True)
class Speakers:
    """The names in a transcript."""

    user: str = "User"
    assistant: str = "Assistant"

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return f"\n{self.user}:", f"\n{self.assistant}:"

    def transcript(self, messages: Sequence[Message]) -> str:
        def line(message: Message) -> str:
            name = message.speaker or {"user": self.user, "assistant": self.assistant}.get(message.role)
            return f"{name}: {message.content}\n" if name else f"{message.content}\n"

        return "".join(map(line, messages)) + f"{self.assistant}:"


class ChatFormat:
    """The model's own template, or a plain transcript if it has none that works or `speakers` are given."""

    def __init__(self, tokenizer: Tokenizer, has_template: bool, template: str | None = None) -> None:
        """`template` is as in ModelInfo."""
        self._tokenizer = tokenizer
        self._shape = gentlest_shape(self._probe) if has_template else None
        self.is_transcript = self._shape is None
        self._takes_options = template is not None and not self.is_transcript
        source = template if template and self._takes_options else ""
        self._tool_use = ToolUse(self._probe if self._takes_options else None, source)
        family = self._tool_use.family
        self.thinking = Thinking(self._prompt_with, source, family.reasoning)
        one_turn = len(self.encode([_QUESTION, Message("assistant", "a"), _QUESTION])) - len(self.encode([_QUESTION]))
        self.tokens_around_a_message = max(1, round(one_turn / 2) - 1)
        # Calls that the prompt can only spell out are likely to come back spelt out.
        calls = (family.calls, HERMES_CALLS, PYTHON_TAG_CALLS) if self._tool_use.is_native else ()
        markers = set(_MARKER.findall(repr((family.reasoning, family.endings, TURN_OPENINGS, REASONING_TAGS, calls))))
        controls = {each for each in markers if tokenizer.encode(each) != tokenizer.encode(each, literal=True)}
        self._control_markers = frozenset(controls)
        self.family = replace(family, endings=(*family.endings, *controls.intersection(TURN_OPENINGS)))

    def rules_for(self, speakers: Speakers | None, tools: Sequence[Tool] = ()) -> Rules:
        """By which a reply to such a prompt is parsed."""
        return Rules(USUAL if speakers else self.family, self._control_markers, tools)

    def encode(
        self, messages: Sequence[Message], speakers: Speakers | None = None, options: TemplateOptions = NO_OPTIONS
    ) -> list[int]:
        if not self._shape or speakers:
            plain = with_instructions(self._tool_use.as_text(messages), options.tools)
            return self._tokenizer.encode((speakers or Speakers()).transcript(plain), literal=True)
        shaped, tools = self._tool_use.in_own_form(messages, options.tools)
        try:
            return self._render(self._shape(shaped), replace(options, tools=tools))
        except TemplateRefused:
            if not any(message.calls or message.results for message in shaped):
                raise
            # Templates have rules for calls, such as that an answer follows each result. Clients keep to none.
            return self.encode(self._tool_use.as_text(messages), None, options)

    def encode_beginning(self, text: str, speakers: Speakers | None = None) -> list[int]:
        """The tokens that, put after a prompt, make the reply go on from `text`."""
        return self.encode_more(f" {text}" if text and (speakers or self.is_transcript) else text, literal=True)

    def encode_more(self, text: str, *, literal: bool = False) -> list[int]:
        """The tokens of `text` in the middle of a sequence."""
        if not text:
            return []
        # Tokenizers add a BOS or a space at the start of a text, so a line break takes that place and is cut off.
        ids, lead = self._tokenizer.encode(f"\n{text}", literal=literal), self._tokenizer.encode("\n")
        if ids[: len(lead)] == lead:
            return ids[len(lead) :]
        return self._tokenizer.encode(text, literal=literal)[len(self._tokenizer.encode("")) :]

    def ends_in_reasoning(self, prompt: Sequence[int]) -> bool:
        """Some templates open the block themselves."""
        openings = tuple(syntax.opening.strip() for syntax in (self.family.reasoning, *REASONING_TAGS))
        return self._tokenizer.decode(prompt[-TAIL_TOKENS:]).rstrip().endswith(openings)

    def _render(self, messages: Sequence[Message], options: TemplateOptions) -> list[int]:
        return self._tokenizer.render(messages, options) if self._takes_options else self._tokenizer.render(messages)

    def _probe(self, messages: Sequence[Message], options: TemplateOptions | None = None) -> str:
        ids = self._tokenizer.render(messages, options) if options else self._tokenizer.render(messages)
        return self._tokenizer.decode(ids)

    def _prompt_with(self, variables: Mapping[str, Any]) -> str:
        try:
            return self._tokenizer.decode(self.encode([_QUESTION], None, TemplateOptions(variables=variables)))
        except TemplateRefused:  # it may know the variable, with other values
            if not variables:
                raise
            return self._prompt_with({})
