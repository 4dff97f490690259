"""The one way from a prompt to a reply, for the chat, the notebook, the API and extensions."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ...contracts.errors import Cancelled
from ...contracts.generation import Cancel, Request, ScoredPrompt, Token
from ...runtime.models import LoadedModel
from ...runtime.reply import Finished, choose_seed, without_label, write_reply
from ..hooks import ReplyHooks
from ..prompt.builder import Prompt, limits_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rewritten:
    """An extension has replaced the whole reply so far, its beginning included."""

    text: str
    for_model: str | None = None  # where later prompts are to hold another text


GenerationEvent = ScoredPrompt | Token | Rewritten | Finished


@dataclass(frozen=True)
class ApiOptions:
    """What only the API asks for. See `Request`."""

    top_logprobs: int | None = None
    score_prompt: bool = False
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    json_schema: str | None = None


@dataclass(frozen=True)
class Generation:
    model: LoadedModel
    hooks: ReplyHooks
    prompt: Prompt
    beginning: str = ""  # of the reply, which is there already
    is_continuation: bool = False  # from earlier text, so that a space at its start counts
    options: ApiOptions = ApiOptions()
    # What the user's limits need of the cache, where this reply's own settings ask for less.
    reserve_tokens: int | None = None
    seed: int | None = None  # in place of the settings'

    def run(self, cancel: Cancel) -> Iterator[GenerationEvent]:
        """Waits in the request queue. The last event is Finished."""
        text, finished = self.beginning, Finished("cancelled", len(self.prompt.ids), 0, 0)
        with suppress(Cancelled), self.model.queue.turn(cancel):
            for event in self._events(cancel):
                if isinstance(event, Finished):
                    finished = event
                    continue
                if not isinstance(event, ScoredPrompt):
                    text = event.text if isinstance(event, Rewritten) else text + event.text
                yield event
        if (shown := self.hooks.modify_output(text)) != text:
            yield Rewritten(shown, for_model=text)
        yield finished

    def _events(self, cancel: Cancel) -> Iterator[GenerationEvent]:
        settings, ids, process = self.hooks.context.settings, self.prompt.ids, self.model.process
        stop_strings = [*settings.stop_strings, *self.prompt.stop_strings]
        as_text = partial(process.decode, ids)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("The prompt:\n%s\n", as_text())
        if (texts := self.hooks.custom_reply(as_text, stop_strings)) is not None:
            return self._custom_events(texts, cancel)
        request = Request(
            ids,
            limits_for(self.model, settings).reply_tokens(len(ids)),
            # Once the JSON is whole, a schema allows nothing but the end.
            replace(settings.sampling, ban_eos_token=False) if self.options.json_schema else settings.sampling,
            choose_seed(settings.seed if self.seed is None else self.seed),
            must_repeat=settings.seed >= 0,
            reserve_tokens=self.reserve_tokens or settings.reserve_tokens,
            adjust_logits=self.hooks.logits_adjuster(ids, as_text),
            **vars(self.options),
        )
        events = write_reply(process, request, stop_strings, cancel)
        context = self.hooks.context
        label = f"{context.names.assistant}:" if context.character_id else ""
        return events if self.is_continuation else without_label(events, label)

    def _custom_events(self, texts: Iterator[str], cancel: Cancel) -> Iterator[GenerationEvent]:
        before = ""
        for text in texts:
            yield Token(text[len(before) :]) if text.startswith(before) else Rewritten(self.beginning + text)
            before = text
            if cancel.is_set():
                break
        (new_tokens,) = self.model.process.count([before])
        yield Finished("cancelled" if cancel.is_set() else "stop", len(self.prompt.ids), 0, new_tokens)


def text_of(events: Iterator[GenerationEvent]) -> str:
    text = ""
    for event in events:
        if isinstance(event, Token | Rewritten):
            text = event.text if isinstance(event, Rewritten) else text + event.text
    return text
