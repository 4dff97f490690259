"""Builds one reply from tokens that the model samples and tokens that are forced on it, and parses both."""

import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

from ...contracts.generation import Cancel, Done, FinishReason, Generate, ScoredPrompt, Started, Token
from ...contracts.messages import Part
from ...parsing.parser import Parser, State
from ..chat_format import ChatFormat
from .events import Delta, Finished, ReplyEvent
from .plan import ReplyPlan
from .written import Written

type Stage[T] = Generator[ReplyEvent, None, T]


class Over(Exception):
    """The reply was cancelled, or has used up its budget."""

    def __init__(self, reason: FinishReason) -> None:
        self.reason = reason


class Writer:
    def __init__(self, generate: Generate, chat_format: ChatFormat, plan: ReplyPlan, cancel: Cancel) -> None:
        self.plan, self._generate, self._format, self._cancel = plan, generate, chat_format, cancel
        self._written = Written(chat_format.encode_more)
        self._tokens = self._reasoning_tokens = 0
        self._cached_tokens: int | None = None
        self._first_token_at = self._last_token_at = self._reasoned_until = 0.0
        self.start_parser(plan.state)

    @property
    def is_at_reasoning_limit(self) -> bool:
        return self.parser.is_reasoning and self._reasoning_tokens >= self.plan.budget.reasoning

    def start_parser(self, state: State, *, only_reasoning: bool = False, **other_rules: Any) -> None:
        self.parser = Parser(replace(self.plan.rules, **other_rules), state, only_reasoning=only_reasoning)
        self._fed = 0
        self._unreleased: deque[tuple[int, Token]] = deque()  # scored tokens, each with where it starts

    def sample(self, until: str = "", **constraint: Any) -> Stage[str]:
        """Up to the end of the model, the parser or the reasoning's limit, or to `until`. Returns the text."""
        text = ""
        if self.is_at_reasoning_limit:
            return text
        for event in self._events(constraint):
            if isinstance(event, ScoredPrompt):
                yield event
                continue
            start = len(text)
            text += event.control or event.text
            found = text.find(until, max(0, start - len(until))) if until else -1
            if found >= 0 and not text.endswith(until):  # the token goes on beyond it
                text = text[: found + len(until)]
                yield from self._add(replace(event, text=text[start:], id=None))
            else:
                yield from self._add(event)
            if self.parser.is_finished or self.is_at_reasoning_limit or found >= 0:
                break  # dropping the backend's iterator ends its work
        return text

    def preview(self, is_enough: Callable[[Token], bool], most_tokens: int) -> None:
        """Shows `is_enough` what the model would write next. None of it becomes part of the reply."""
        tokens = (event for event in self._events({}) if isinstance(event, Token))
        for _, token in zip(range(most_tokens), tokens, strict=False):
            if is_enough(token):
                return

    def preview_json(self, json_schema: str) -> str:
        """What the model would write next under this schema."""
        return "".join(event.text for event in self._events({"json_schema": json_schema}) if isinstance(event, Token))

    def force(self, markup: str) -> Stage[None]:
        ids, controls = self._format.encode_more(markup), self.plan.rules.control_markers
        if self._tokens + len(ids) > self.plan.budget.total:
            raise Over("length")
        self._written.add(markup, ids)
        self._tokens += len(ids)
        for piece in re.split(f"({'|'.join(map(re.escape, controls)) or '(?!)'})", markup):
            yield from self._feed(piece, piece in controls)

    def close_reasoning(self) -> Stage[None]:
        """Whatever the model wrote after its reasoning is taken back."""
        yield from self.close()
        parser = self.parser
        self._written.truncate(parser.reasoning_end or 0)
        if parser.reasoning_syntax:
            closing = parser.reasoning_syntax.closing
            closing = closing.lstrip() if self._written.text.endswith("\n") else closing
            self._written.add(closing, ids := self._format.encode_more(closing))
            if parser.is_reasoning:  # otherwise the model's own was counted
                self._tokens = min(self._tokens + len(ids), self.plan.budget.total)
                self._reasoning_tokens = self._tokens
        self.start_parser("text" if self.plan.state == "text" else "after reasoning")

    def close(self) -> Stage[None]:
        yield from self._delta(self.parser.close())

    def finished(self, reason: FinishReason) -> Finished:
        start, counts = self._first_token_at, (self._tokens, self._reasoning_tokens)
        # The first token's time is hidden in the prefill, so it is taken to be like that of the others.
        seconds_per_token = (self._last_token_at - start) / max(1, self._tokens - 1)
        seconds = (seconds_per_token * self._tokens, max(0, self._reasoned_until - start))
        return Finished(reason, len(self.plan.request.ids), self._cached_tokens or 0, *counts, *seconds)

    @property
    def _allowance(self) -> int:
        """A model that was not expected to think gets room for it once it does."""
        budget, answer_tokens = self.plan.budget, self._tokens - self._reasoning_tokens
        may_still_think = self.parser.is_reasoning or (self.plan.expects_reasoning and not self._tokens)
        reasoning = max(0, budget.reasoning - self._reasoning_tokens) if may_still_think else 0
        return min(budget.total - self._tokens, budget.answer - answer_tokens + reasoning)

    def _events(self, constraint: dict[str, Any]) -> Iterator[Token | ScoredPrompt]:
        """Ends where the model does, and raises Over where it has to be stopped."""
        first = self.plan.request
        # Once a constraint is met it allows nothing but the end.
        sampling = replace(first.sampling, ban_eos_token=False) if constraint else first.sampling
        while (size := self._allowance) > 0 or (self._cached_tokens is None and not self._tokens):
            ids, seed, tokens_before = first.ids + self._written.ids, first.seed + self._tokens, self._tokens
            request = replace(first, ids=ids, max_new_tokens=size, sampling=sampling, **constraint)
            for event in self._generate(
                replace(request, seed=seed % (1 << 31)) if self._tokens else request, self._cancel
            ):
                match event:
                    case Started() if self._cached_tokens is None:
                        self._cached_tokens = event.cached_tokens
                    case Token() if self._allowance <= 0:
                        raise Over("length")
                    case Token() | ScoredPrompt():
                        yield event
                    case Done(reason="stop"):
                        return
                    case Done() if event.reason == "cancelled" or self._tokens == tokens_before:
                        raise Over(event.reason)
        raise Over("length")

    def _add(self, token: Token) -> Stage[None]:
        now, was_reasoning, text = time.perf_counter(), self.parser.is_reasoning, token.control or token.text
        self._first_token_at, self._last_token_at = self._first_token_at or now, now
        self._written.add(text, None if token.id is None else [token.id])
        self._tokens += 1
        if self.plan.request.top_logprobs is not None:
            self._unreleased.append((self._fed, token))
        yield from self._feed(text, bool(token.control))
        if was_reasoning or self.parser.is_reasoning:  # the tokens of its opening too
            self._reasoning_tokens, self._reasoned_until = self._tokens, now

    def _feed(self, text: str, is_control: bool) -> Stage[None]:
        self._fed += len(text)
        yield from self._delta(self.parser.feed(text, is_control=is_control))

    def _delta(self, parts: tuple[Part, ...]) -> Stage[None]:
        """A token's score goes out once the parser has read it, and no part of a stop string ever does."""
        scored, position = [], self.parser.position
        while self._unreleased:
            start, token = self._unreleased[0]
            if start + len(token.control or token.text) > position and not (
                self.parser.is_finished and start < position
            ):
                break
            scored.append(replace(token, text=token.text[: position - start]))
            self._unreleased.popleft()
        if parts or scored:
            yield Delta(parts, tuple(scored))
