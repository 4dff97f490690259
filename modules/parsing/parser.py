"""The one way from a reply's tokens to its parts, and the only place that holds text back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..contracts.messages import Part, Reasoning, Text, Tool, ToolCall, joined
from .calls import CallReader
from .cursor import Cursor, Waits
from .families import HERMES_CALLS, PYTHON_TAG_CALLS, REASONING_TAGS, USUAL, CallSyntax, Family, ReasoningSyntax

# Where the prompt has left the model. "text" goes on in mid-answer, where a leading space counts.
State = Literal["start", "reasoning", "more reasoning", "after reasoning", "text"]

_BARE_CALLS = (CallSyntax("```json", closing="```"), CallSyntax("```", closing="```"), CallSyntax(""))
_CHANNEL, _MESSAGE, _END = "<|channel|>", "<|message|>", "<|end|>"


@dataclass(frozen=True)
class Rules:
    family: Family = USUAL
    control_markers: Collection[str] = ()  # see Cursor
    tools: Sequence[Tool] = ()
    max_calls: int | None = None
    # These two act on the answer alone.
    stop_strings: Sequence[str] = ()
    label: str = ""  # such as "Odo:", which a character's examples teach the model to begin with


PLAIN = Rules()


class _Finished(Exception):
    """The reply is over, whatever else the model may write."""


class Parser:
    def __init__(self, rules: Rules, state: State = "start", *, only_reasoning: bool = False) -> None:
        self.is_finished = False
        self.is_reasoning = state in ("reasoning", "more reasoning")
        # Once there is reasoning: its tags, and where it ends in the text that was fed.
        self.reasoning_syntax: ReasoningSyntax | None = None
        self.reasoning_end: int | None = None
        self._rules, self._only_reasoning = rules, only_reasoning
        self._cursor = Cursor(rules.control_markers)
        self._calls = CallReader(self._cursor, rules.tools, self._add_call)
        self._ready: list[Part] = []
        self._space = ""  # it belongs to the part only if more of that follows
        self._answer: list[str] = []
        self._steps = self._read_channels(state) if rules.family.has_channels else self._read_tags(state)

    @property
    def position(self) -> int:
        """How much of what was fed has been read."""
        return self._cursor.position

    def feed(self, text: str, *, is_control: bool = False) -> tuple[Part, ...]:
        """What is now certain. Each piece adds to the part before it, if that is of its kind."""
        if not self.is_finished:
            self._cursor.add(text, is_control=is_control)
        return self._advance()

    def close(self) -> tuple[Part, ...]:
        self._cursor.has_ended = True
        return self._advance()

    def _advance(self) -> tuple[Part, ...]:
        try:
            next(self._steps)
        except (StopIteration, _Finished):
            self.is_finished = True
        ready, self._ready = self._ready, []
        return joined(ready)

    def _read_tags(self, state: State) -> Waits[None]:
        """Reasoning comes first or not at all, so an answer can quote its tags."""
        cursor, own = self._cursor, self._rules.family.reasoning
        tags = {syntax.opening.strip(): syntax for syntax in (*REASONING_TAGS, own)}
        if state == "start":
            yield from cursor.skip_space()
            if opening := (yield from cursor.accept(*tags)):
                yield from self._read_reasoning(tags[opening], [tags[opening].closing.strip()])
            else:
                cursor.position = 0
        elif self.is_reasoning:
            if state == "reasoning":  # a model may open the block though the prompt has
                yield from cursor.skip_space()
                yield from cursor.accept(*tags)
            closings = [syntax.closing.strip() for syntax in tags.values()]
            yield from self._read_reasoning(own, closings, goes_on=state == "more reasoning")
        if state == "after reasoning" or self.reasoning_end is not None:
            self._end_if_only_reasoning()
            yield from cursor.skip_space()
        yield from self._read_answer(goes_on=state == "text")

    def _read_channels(self, state: State) -> Waits[None]:
        cursor, syntax = self._cursor, self._rules.family.reasoning
        if self.is_reasoning:
            yield from self._read_reasoning(syntax, [_END], goes_on=state == "more reasoning")
        elif state == "text" or not (yield from cursor.at(_CHANNEL, " to=", "<|start|>")):
            yield from self._read_answer(goes_on=state == "text")
        while True:
            pieces: list[str] = []
            if not (yield from cursor.until([_MESSAGE], pieces.append, raw=True)):
                return
            yield from cursor.accept(_MESSAGE)
            header = "".join(pieces).replace("<", " <").replace(">", "> ").split()
            recipient = next((word.removeprefix("to=") for word in header if word.startswith("to=")), "")
            if "analysis" in header and not recipient:
                yield from self._read_reasoning(syntax, [_END])
                continue
            self._end_if_only_reasoning()
            if (yield from self._calls.read_json_arguments(recipient.removeprefix("functions."))):
                self._end_if_enough_calls()
            yield from self._read_answer(goes_on=False)

    def _read_reasoning(self, syntax: ReasoningSyntax, closings: list[str], *, goes_on: bool = False) -> Waits[None]:
        cursor, self._space = self._cursor, "" if self.reasoning_end is None else "\n\n"
        self.is_reasoning, self.reasoning_syntax = True, syntax
        if not goes_on:
            yield from cursor.skip_space()
        while closing := (yield from cursor.until(closings, self._add_reasoning)):
            follows_backtick = not cursor.is_at_control and cursor.text[cursor.position - 1 : cursor.position] == "`"
            if not (follows_backtick and (yield from cursor.peek(len(closing))) == "`"):
                break
            cursor.pass_to(cursor.position + len(closing), self._add_reasoning)
        self.reasoning_end, self._space = cursor.position, ""
        if closing:
            self.is_reasoning = False
            yield from cursor.accept(closing)

    def _read_answer(self, *, goes_on: bool) -> Waits[None]:
        """To the end of the reply, or of this channel's message."""
        self._end_if_only_reasoning()
        cursor, rules, family = self._cursor, self._rules, self._rules.family
        syntaxes = {each.opening: each for each in (PYTHON_TAG_CALLS, HERMES_CALLS, family.calls) if each.opening}
        syntaxes = syntaxes if rules.tools and not family.has_channels else {}
        endings = [*filter(None, rules.stop_strings), *family.endings]
        if not goes_on:
            yield from self._read_beginning()
        markers = [*endings, *syntaxes, *([_END] if family.has_channels else [])]
        while (marker := (yield from cursor.until(markers, self._add_text))) and marker in syntaxes:
            if self._is_quoted() or not (yield from self._read_calls(syntaxes[marker])):
                cursor.pass_to(cursor.position + len(marker), self._add_text)
        if marker == _END and family.has_channels:
            self._space = "\n\n" if self._answer else ""
            return
        if self._space and self._answer and not self._calls.count:
            self._ready.append(Text(self._space))
        raise _Finished

    def _read_beginning(self) -> Waits[None]:
        """The space after "[/INST]" belongs to the format, as does the label. A whole answer of JSON may be a call."""
        cursor = self._cursor
        yield from cursor.accept(" ")
        if self._rules.label and (yield from cursor.accept(self._rules.label)):
            yield from cursor.accept(" ")
        if self._rules.tools:
            yield from cursor.skip_space()
            for syntax in _BARE_CALLS:
                start = cursor.position
                is_candidate = yield from cursor.at(*([syntax.opening] if syntax.opening else ["{", "["]))
                if is_candidate and not cursor.is_at_control and (yield from self._read_calls(syntax)):
                    return
                cursor.position = start

    def _read_calls(self, syntax: CallSyntax) -> Waits[bool]:
        if not (yield from self._calls.read(syntax)):
            return False
        self._end_if_enough_calls()
        yield from self._cursor.skip_space()
        self._space = "\n\n" if self._answer else ""
        return True

    def _is_quoted(self) -> bool:
        """Whether the answer is within a block or a span of code."""
        outside_blocks = "".join(self._answer).split("```")
        is_in_code = len(outside_blocks) % 2 == 0 or outside_blocks[-1].rpartition("\n")[2].count("`") % 2 == 1
        return is_in_code and not self._cursor.is_at_control

    def _end_if_only_reasoning(self) -> None:
        if self._only_reasoning:
            raise _Finished

    def _end_if_enough_calls(self) -> None:
        if self._rules.max_calls and self._calls.count >= self._rules.max_calls:
            raise _Finished

    def _add_reasoning(self, text: str) -> None:
        if certain := self._without_trailing_space(text):
            self._ready.append(Reasoning(certain))

    def _add_text(self, text: str) -> None:
        """The white space before a call is the call's."""
        if certain := self._without_trailing_space(text) if self._rules.tools else self._take_space() + text:
            self._answer.append(certain)
            self._ready.append(Text(certain))

    def _add_call(self, piece: ToolCall) -> None:
        if not self._rules.max_calls or self._calls.count <= self._rules.max_calls:
            self._ready.append(piece)

    def _take_space(self) -> str:
        space, self._space = self._space, ""
        return space

    def _without_trailing_space(self, text: str) -> str:
        certain = text.rstrip()
        lead = self._take_space() if certain else ""
        self._space += text[len(certain) :]
        return lead + certain


def parse_text(text: str, rules: Rules = PLAIN, state: State = "start") -> tuple[Part, ...]:
    """For a reply that comes as text alone: typed, imported, or from an extension."""
    parser = Parser(replace(rules, control_markers=()), state)
    return joined([*parser.feed(text), *parser.close()])
