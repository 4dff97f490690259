"""The one way from a prompt to a reply, for the chat, the notebook, the API and extensions."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from ...config.schema import MAX_SEED
from ...contracts.errors import Cancelled
from ...contracts.generation import Cancel, Priority, Request, SavedCache, ScoredPrompt
from ...contracts.messages import Part, Reasoning, joined, text_of, with_text
from ...parsing.parser import PLAIN, Parser, Rules, State
from ...runtime.models import LoadedModel
from ...runtime.reply import Constraint, Delta, Finished, ReplyPlan, TokenBudget, WrittenAhead, choose_seed, write_reply
from ..hooks import ReplyHooks
from ..prompt.builder import Prompt
from ..prompt.limits import reserve_tokens_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rewritten:
    """An extension has replaced the whole reply so far, its beginning included."""

    parts: tuple[Part, ...]
    for_model: str | None = None  # where later prompts are to hold another answer


GenerationEvent = ScoredPrompt | Delta | Rewritten | Finished


@dataclass(frozen=True)
class ApiOptions:
    """What only the API asks for."""

    top_logprobs: int | None = None
    score_prompt: bool = False
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    constraint: Constraint | None = None
    max_calls: int | None = None
    # How much of the reply's size may be reasoning, in place of a limit of its own.
    reasoning_tokens: int = 0


@dataclass(frozen=True)
class Generation:
    model: LoadedModel
    hooks: ReplyHooks
    prompt: Prompt
    beginning: tuple[Part, ...] = ()  # of the reply, which is there already
    is_continuation: bool = False  # of free text, so that a space at its start counts
    options: ApiOptions = ApiOptions()
    # What the user's limits need of the KV cache, where this reply's own settings ask for less.
    reserve_tokens: int | None = None
    seed: int | None = None  # in place of the settings'
    priority: Priority = Priority.PAGE
    saved_cache: SavedCache | None = None
    written_ahead: WrittenAhead | None = None  # used if it was written for this very request

    def run(self, cancel: Cancel) -> Iterator[GenerationEvent]:
        """Waits in the request queue. The last event is Finished."""
        pieces, finished = [*self.beginning], Finished("cancelled", len(self.prompt.ids), 0, 0)
        with suppress(Cancelled), self.model.queue.turn(cancel):
            for event in self._events(cancel):
                match event:
                    case Finished():
                        finished = event
                        continue
                    case Delta():
                        pieces += event.parts
                    case Rewritten():
                        pieces = [*event.parts]
                yield event
        if (shown := self.hooks.modify_output(answer := text_of(pieces))) != answer:
            yield Rewritten(with_text(joined(pieces), shown), for_model=answer)
        yield finished

    def _events(self, cancel: Cancel) -> Iterator[GenerationEvent]:
        as_text, rules = partial(self.model.process.decode, self.prompt.ids), self._rules()
        if log.isEnabledFor(logging.DEBUG):
            log.debug("The prompt:\n%s\n", as_text())
        if (texts := self.hooks.custom_reply(as_text, rules.stop_strings)) is not None:
            return self._custom_events(
                texts, replace(rules, control_markers=(), stop_strings=()), self._state(), cancel
            )
        plan = self.plan()
        if self.written_ahead and self.written_ahead.answers(plan):
            return self.written_ahead.replay(plan, cancel)
        return write_reply(self.model.process.generate, self.model.format, plan, cancel, self.options.constraint)

    def as_version(self, index: int, written_ahead: WrittenAhead | None = None) -> Self:
        """Versions that are written together differ, even under a fixed seed."""
        seed = self.hooks.context.settings.seed
        return replace(self, seed=None if seed < 0 else (seed + index) % (MAX_SEED + 1), written_ahead=written_ahead)

    def plan(self) -> ReplyPlan:
        settings, ids, options = self.hooks.context.settings, self.prompt.ids, self.options
        as_text, rules, state = partial(self.model.process.decode, ids), self._rules(), self._state()
        reserve_tokens = self.reserve_tokens or reserve_tokens_for(self.model, settings)
        request = Request(
            ids,
            0,
            settings.sampling,
            choose_seed(settings.seed if self.seed is None else self.seed),
            must_repeat=settings.seed >= 0,
            top_logprobs=options.top_logprobs,
            score_prompt=options.score_prompt,
            reserve_tokens=reserve_tokens,
            logit_bias=options.logit_bias,
            adjust_logits=self.hooks.logits_adjuster(ids, as_text),
            priority=self.priority,
            stable_tokens=self.prompt.stable_tokens,
            saved_cache=self.saved_cache,
        )
        expects_reasoning = state == "start" and self.prompt.expects_reasoning
        return ReplyPlan(request, self._budget(reserve_tokens, rules), rules, state, expects_reasoning)

    def _rules(self) -> Rules:
        context = self.hooks.context
        return replace(
            self.prompt.rules or PLAIN,
            max_calls=self.options.max_calls,
            stop_strings=[*context.settings.stop_strings, *self.prompt.stop_strings],
            label=f"{context.names.assistant}:" if context.character_id else "",
        )

    def _state(self) -> State:
        if self.beginning:
            return "more reasoning" if isinstance(self.beginning[-1], Reasoning) else "text"
        if self.prompt.is_in_reasoning:
            return "reasoning"
        if self.is_continuation:
            return "text"
        return "reasoning" if self.prompt.rules and self.model.format.ends_in_reasoning(self.prompt.ids) else "start"

    def _budget(self, reserve_tokens: int, rules: Rules) -> TokenBudget:
        """Reasoning has its own limit, as far as the context and the memory plan have room for it."""
        settings, size = self.hooks.context.settings, len(self.prompt.ids)
        answer, reasoning = settings.max_new_tokens, settings.max_reasoning_tokens if self.prompt.rules else 0
        total = min(answer + reasoning, max(answer, reserve_tokens - size), self.model.info.context_tokens - size)
        syntax = rules.family.reasoning
        markup = self.model.format.encode_more(syntax.closing + syntax.before_answer)
        return TokenBudget.within(total, answer, reasoning or self.options.reasoning_tokens, len(markup))

    def _custom_events(
        self, texts: Iterator[str], rules: Rules, state: State, cancel: Cancel
    ) -> Iterator[GenerationEvent]:
        before, parser = "", Parser(rules, state)
        for text in texts:
            if text.startswith(before):
                yield Delta(parser.feed(text[len(before) :]))
            else:
                yield Rewritten(joined([*self.beginning, *(parser := Parser(rules, state)).feed(text)]))
            before = text
            if cancel.is_set():
                break
        yield Delta(parser.close())
        (new_tokens,) = self.model.process.count([before])
        yield Finished("cancelled" if cancel.is_set() else "stop", len(self.prompt.ids), 0, new_tokens)


def answer_of(events: Iterator[GenerationEvent]) -> str:
    text = ""
    for event in events:
        if isinstance(event, Delta | Rewritten):
            text = text + event.text if isinstance(event, Delta) else text_of(event.parts)
    return text
