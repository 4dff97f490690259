"""Takes a conversation through the extensions' hooks to a job. The prompt limit has the last word."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..contracts.errors import PromptTooLong
from ..contracts.models import Message
from ..contracts.tokens import shared_length
from ..runtime.models import LoadedModel
from .hooks import Hooks, Scene, Turn
from .job import Job
from .prompts import Prompt, Prompter, limits_for
from .records import Attachment, NewMessage, check_length, with_attachments
from .window import fit_text


@dataclass(frozen=True)
class Planned:
    job: Job
    question: NewMessage | None  # to be saved, if the user has said something

    @property
    def reply(self) -> NewMessage:
        """As it is first saved."""
        job = self.job
        return NewMessage("assistant", [job.beginning], model=job.model.name, recalled=job.prompt.recalled)


def plan_reply(
    prompter: Prompter,
    hooks: Hooks,
    *,
    typed: str | None = None,
    attachments: Sequence[Attachment] = (),
    place: int | None = None,
    beginning: str = "",
) -> Planned:
    """For a reply at `place`, or else at the end and after what the user has `typed`."""
    scene, question, new = prompter.scene(place), None, None
    if typed is None and scene.history and scene.history[-1].role == "user":
        scene, question = replace(scene, history=scene.history[:-1]), scene.history[-1].content
    turn = hooks.begin(scene)
    if typed is not None:
        shown, for_model = turn.said(typed)
        new = NewMessage("user", [shown], attachments=attachments, for_model=[for_model])
        question = check_length(with_attachments(for_model, attachments))
    built: dict[str, Prompt] = {}

    def own_prompt(wanted: Scene, said: str | None) -> Prompt:
        changed = prompter.changed(scene, wanted)
        begun = " ".join(filter(None, [turn.reply_prefix(), check_length(beginning)]))
        if wanted.history != scene.history or not (new or said == question):
            stored_question = [Message("user", said)] if said and not new else []
            changed = replace(changed, rewritten=[*wanted.history, *stored_question])
        return changed.reply(said=said if new else None, place=place, beginning=begun)

    def own_text(wanted: Scene, question: str) -> str:
        prompt = own_prompt(wanted, question or None)
        built[text := prompter.model.process.decode(prompt.ids)] = prompt
        return text

    if (text := turn.prompt(question or "", own_text, beginning)) is None:
        prompt = own_prompt(turn.scene, question)
    else:  # a text that came back as it went keeps its ids, in which what was typed is no control token
        prompt = built.get(text) or fitted_text(prompter.model, turn, prompter.model.process.encode(text))
        prompt = replace(prompt, stop_strings=prompt.stop_strings or prompter.stop_strings)
    return Planned(Job(prompter.model, turn, prompt, beginning or prompter.open_tag, goes_on=bool(beginning)), new)


def expect_reply(
    prompter: Prompter, hooks: Hooks, typed: str = "", attachments: Sequence[Attachment] = (), **timing: Any
) -> None:
    """Let the model, and whatever adds to its prompts, get ready for a message that starts as `typed` does."""

    def prompt_if_said(text: str) -> Prompt:
        return prompter.without_recall().reply(said=with_attachments(text, attachments))

    if prompter.sources:
        with suppress(PromptTooLong):
            moment = prompter.moment(typed, prompt_if_said(typed or "a").first_place)
            for source in prompter.sources:
                source.prepare(moment)
    if not hooks.shape_prompts:
        prompter.model.ahead.expect(lambda text: prompt_if_said(text).ids, typed, **timing)


def fitted_text(model: LoadedModel, turn: Turn, ids: list[int], lead: str = "") -> Prompt:
    """`ids` lose their beginning, but not the `lead` that they start with."""
    start = model.process.encode(lead)
    kept = fit_text(ids, start[: shared_length(start, ids)], limits_for(model, turn.scene.settings))
    return Prompt(kept, sizes={"text": len(kept)}, dropped_tokens=len(ids) - len(kept))


def plan_text(model: LoadedModel, turn: Turn, text: str, prompt_for: Callable[[str], Prompt]) -> Job:
    """For free text, which `prompt_for` fits to the limit."""
    _, for_model = turn.said(text)
    return Job(model, turn, prompt_for(for_model), goes_on=True)
