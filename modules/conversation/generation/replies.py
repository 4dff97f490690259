"""Takes a conversation through the extensions' hooks to a job. The prompt limit has the last word."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ...contracts.errors import PromptTooLong
from ...contracts.models import Message
from ...contracts.tokens import shared_length
from ...runtime.models import LoadedModel
from ..hooks import HookContext, Hooks, ReplyHooks
from ..prompt.builder import Prompt, PromptBuilder, limits_for
from ..prompt.window import fit_text
from ..records import Attachment, NewMessage, check_length, with_attachments
from .generation import Generation


@dataclass(frozen=True)
class Planned:
    job: Generation
    question: NewMessage | None  # to be saved, if the user has said something

    @property
    def reply(self) -> NewMessage:
        """As it is first saved."""
        job = self.job
        return NewMessage("assistant", [job.beginning], model=job.model.name, recalled=job.prompt.recalled)


def plan_reply(
    builder: PromptBuilder,
    hooks: Hooks,
    *,
    typed: str | None = None,
    attachments: Sequence[Attachment] = (),
    place: int | None = None,
    beginning: str = "",
) -> Planned:
    """For a reply at `place`, or else at the end and after what the user has `typed`."""
    hook_context, question, new = builder.hook_context(place), None, None
    if typed is None and hook_context.history and hook_context.history[-1].role == "user":
        hook_context, question = (
            replace(hook_context, history=hook_context.history[:-1]),
            hook_context.history[-1].content,
        )
    turn = hooks.begin(hook_context)
    if typed is not None:
        shown, for_model = turn.said(typed)
        new = NewMessage("user", [shown], attachments=attachments, for_model=[for_model])
        question = check_length(with_attachments(for_model, attachments))
    built: dict[str, Prompt] = {}

    def own_prompt(wanted: HookContext, said: str | None) -> Prompt:
        changed = builder.changed(hook_context, wanted)
        begun = " ".join(filter(None, [turn.reply_prefix(), check_length(beginning)]))
        if wanted.history != hook_context.history or not (new or said == question):
            stored_question = [Message("user", said)] if said and not new else []
            changed = replace(changed, rewritten=[*wanted.history, *stored_question])
        return changed.reply(said=said if new else None, place=place, beginning=begun)

    def own_text(wanted: HookContext, question: str) -> str:
        prompt = own_prompt(wanted, question or None)
        built[text := builder.model.process.decode(prompt.ids)] = prompt
        return text

    if (text := turn.prompt(question or "", own_text, beginning)) is None:
        prompt = own_prompt(turn.hook_context, question)
    else:  # a text that came back as it went keeps its ids, in which what was typed is no control token
        prompt = built.get(text) or fitted_text(builder.model, turn, builder.model.process.encode(text))
        prompt = replace(prompt, stop_strings=prompt.stop_strings or builder.stop_strings)
    return Planned(Generation(builder.model, turn, prompt, beginning or builder.open_tag, goes_on=bool(beginning)), new)


def expect_reply(
    builder: PromptBuilder, hooks: Hooks, typed: str = "", attachments: Sequence[Attachment] = (), **timing: Any
) -> None:
    """Let the model, and whatever adds to its prompts, get ready for a message that starts as `typed` does."""

    def prompt_if_said(text: str) -> Prompt:
        return builder.without_recall().reply(said=with_attachments(text, attachments))

    if builder.sources:
        with suppress(PromptTooLong):
            moment = builder.moment(typed, prompt_if_said(typed or "a").first_place)
            for source in builder.sources:
                source.prepare(moment)
    if not hooks.shape_prompts:
        builder.model.ahead.expect(lambda text: prompt_if_said(text).ids, typed, **timing)


def fitted_text(model: LoadedModel, turn: ReplyHooks, ids: list[int], lead: str = "") -> Prompt:
    """`ids` lose their beginning, but not the `lead` that they start with."""
    start = model.process.encode(lead)
    kept = fit_text(ids, start[: shared_length(start, ids)], limits_for(model, turn.hook_context.settings))
    return Prompt(kept, sizes={"text": len(kept)}, dropped_tokens=len(ids) - len(kept))


def plan_text(model: LoadedModel, turn: ReplyHooks, text: str, prompt_for: Callable[[str], Prompt]) -> Generation:
    """For free text, which `prompt_for` fits to the limit."""
    _, for_model = turn.said(text)
    return Generation(model, turn, prompt_for(for_model), goes_on=True)
