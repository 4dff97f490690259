"""Takes a conversation through the extensions' hooks to a generation. The prompt limit has the last word."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ...contracts.errors import PromptTooLong
from ...contracts.messages import Message, Part, reasoning_of, text_of
from ...contracts.tokens import shared_length
from ...runtime.models import LoadedModel
from ..hooks import HookContext, Hooks, ReplyHooks
from ..prompt.beginning import typed_beginning
from ..prompt.builder import Prompt, PromptBuilder
from ..prompt.limits import limits_for
from ..prompt.window import fit_text
from ..records import Attachment, NewMessage, check_length, with_attachments
from .generation import Generation


@dataclass(frozen=True)
class PlannedReply:
    generation: Generation
    question: NewMessage | None  # to be saved, if the user has said something

    @property
    def reply(self) -> NewMessage:
        """As it is first saved."""
        model, prompt = self.generation.model, self.generation.prompt
        return NewMessage.of(
            Message("assistant", parts=self.generation.beginning), model=model.name, recalled=prompt.recalled
        )


def plan_reply(
    builder: PromptBuilder,
    hooks: Hooks,
    *,
    typed: str | None = None,
    attachments: Sequence[Attachment] = (),
    position: int | None = None,
    beginning: tuple[Part, ...] = (),
) -> PlannedReply:
    """For a reply at `position`, or else at the end and after what the user has `typed`."""
    context, question, new = builder.hook_context(position), None, None
    if typed is None and context.history and context.history[-1].role == "user":
        context, question = replace(context, history=context.history[:-1]), context.history[-1].content
    reply_hooks = hooks.begin(context)
    if typed is not None:
        shown, for_model = reply_hooks.modify_input(typed)
        new = NewMessage("user", [shown], attachments=attachments, for_model=[for_model])
        question = check_length(with_attachments(for_model, attachments))
    built: dict[str, Prompt] = {}

    def default_prompt(wanted: HookContext, said: str | None) -> Prompt:
        changed = builder.with_changes(context, wanted)
        prefix = "" if reasoning_of(beginning) else reply_hooks.reply_prefix()
        begun = typed_beginning(" ".join(filter(None, [prefix, text_of(beginning)]))) if prefix else beginning
        if wanted.history != context.history or not (new or said == question):
            stored_question = [Message("user", said)] if said and not new else []
            changed = replace(changed, rewritten=[*wanted.history, *stored_question])
        return changed.reply(said=said if new else None, position=position, beginning=begun)

    def default_text(wanted: HookContext, question: str) -> str:
        prompt = default_prompt(wanted, question or None)
        built[text := builder.model.process.decode(prompt.ids)] = prompt
        return text

    if (text := reply_hooks.custom_prompt(question or "", default_text, text_of(beginning))) is None:
        prompt = default_prompt(reply_hooks.context, question)
    else:  # a text that came back as it went keeps its ids, in which what was typed is no control token
        prompt = built.get(text) or truncated_prompt(builder.model, reply_hooks, builder.model.process.encode(text))
        prompt = builder.as_chat(prompt)
    return PlannedReply(Generation(builder.model, reply_hooks, prompt, beginning), new)


def prefill_next_prompt(
    builder: PromptBuilder, hooks: Hooks, typed: str = "", attachments: Sequence[Attachment] = (), **timing: Any
) -> None:
    """Prefill, and let whatever adds to prompts get ready, for a message that starts as `typed` does."""

    def prompt_if_said(text: str) -> Prompt:
        return builder.without_recall().reply(said=with_attachments(text, attachments))

    if builder.sources:
        with suppress(PromptTooLong):
            moment = builder.moment(typed, prompt_if_said(typed or "a").first_position)
            for source in builder.sources:
                source.prepare(moment)
    if not hooks.shape_prompts:
        builder.model.read_ahead.expect(lambda text: prompt_if_said(text).ids, typed, **timing)


def truncated_prompt(model: LoadedModel, hooks: ReplyHooks, ids: list[int], prefix: str = "") -> Prompt:
    """`ids` lose their beginning, but not the `prefix` that they start with."""
    start = model.process.encode(prefix)
    kept = fit_text(ids, start[: shared_length(start, ids)], limits_for(model, hooks.context.settings))
    return Prompt(kept, sizes={"text": len(kept)}, dropped_tokens=len(ids) - len(kept))


def plan_text(model: LoadedModel, hooks: ReplyHooks, text: str, prompt_for: Callable[[str], Prompt]) -> Generation:
    """For free text, which `prompt_for` fits to the limit."""
    _, for_model = hooks.modify_input(text)
    return Generation(model, hooks, prompt_for(for_model), is_continuation=True)
