"""What follows the template's prompt where a reply has already begun, or its reasoning is switched by prefill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...contracts.messages import Part, Reasoning, Text, reasoning_of, text_of
from ...parsing.parser import Parser, Rules
from ...runtime.chat_format import ChatFormat, Speakers
from .window import Count, fit_tail


def typed_beginning(text: str) -> tuple[Part, ...]:
    """It may open the reasoning, or close it too. The last part is the one that the model goes on with."""
    parser = Parser(Rules())
    parts = [*parser.feed(text), *parser.close()]
    if not parser.reasoning_syntax:
        return (Text(text),) if text else ()
    return (Reasoning(reasoning_of(parts)), *([] if parser.is_reasoning else [Text(text_of(parts))]))


@dataclass(frozen=True)
class Beginning:
    format: ChatFormat
    speakers: Speakers | None
    is_open: bool  # the template has opened the reasoning
    count: Count
    spoken: Callable[[str], str]

    def ids(self, parts: Sequence[Part], room_tokens: int, step_tokens: int) -> list[int]:
        """The last part loses its beginning where it must. Earlier reasoning stays only if there is room to spare."""
        syntax, markup = self.format.rules_for(self.speakers).family.reasoning, self.format.encode_more
        opening = [] if self.is_open else markup(syntax.opening)
        thought, answer = reasoning_of(parts), self.spoken(text_of(parts))
        if isinstance(parts[-1], Reasoning):
            return self._fitted(opening, thought, self._encode_thought, room_tokens, step_tokens)
        is_kept = bool(thought) and sum(self.count([thought, answer])) < room_tokens // 2
        has_block = self.is_open or is_kept or any(part == Reasoning("") for part in parts)
        block = [*opening, *self._encode_thought(thought if is_kept else ""), *markup(syntax.closing)]
        lead = [*(block if has_block else []), *markup(syntax.before_answer)]
        return self._fitted(lead, answer, self._encode_answer, room_tokens, step_tokens)

    def _encode_thought(self, text: str) -> list[int]:
        return self.format.encode_more(text, literal=True)

    def _encode_answer(self, text: str) -> list[int]:
        return self.format.encode_beginning(text, self.speakers)

    @staticmethod
    def _fitted(lead: list[int], text: str, encode: Callable[[str], list[int]], room: int, step: int) -> list[int]:
        return lead + encode(fit_tail(text, encode, room - len(lead), step) if text else "")
