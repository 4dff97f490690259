"""Builds the prompts of chats, at a cost that does not grow with the chat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, Self

from ...config.schema import Settings
from ...contracts.messages import Message, Part, Reasoning, TemplateOptions, Text, Tool
from ...contracts.tokens import shared_length
from ...parsing.parser import Rules
from ...runtime.chat_format import OPENING, Speakers
from ...runtime.models import LoadedModel
from ..characters import lorebook
from ..hooks import ContextSource, HookContext, Moment, Said
from ..records import StoredMessage, with_attachments
from ..storage.messages import MessageStore
from .beginning import Beginning
from .in_memory_history import InMemoryHistory
from .layout import Budget, Lore, PromptInputs, as_many_as_fit, lay_out
from .limits import chat_limits_for, expects_reasoning
from .participants import Participants, PromptSections
from .token_counter import TokenCounter
from .window import Encode, History, prompt_tokens

# History is read in blocks of this many positions, and the grid of cuts begins anew at the oldest block that is needed.
BLOCK_POSITIONS = 200
LORE_ENTRIES_MEASURED = 200


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    stop_strings: Sequence[str] = ()
    sizes: dict[str, int] = field(default_factory=dict)
    dropped_messages: int = 0
    # Of the oldest stored message in view; None if the prompt holds only text that is not saved yet.
    first_position: int | None = None
    dropped_tokens: int = 0  # of free text
    recalled: str = ""
    rules: Rules | None = None  # for parsing the reply to a chat
    expects_reasoning: bool = False
    is_in_reasoning: bool = False  # it ends in a block that we have opened
    stable_tokens: int | None = None  # as in a Request


def as_history(message: Message) -> Message:
    """Reasoning stays only beside calls, where the model is still in the middle of it."""
    return (
        message if message.calls or message.results else Message(message.role, message.content, speaker=message.speaker)
    )


def _is_thinking(beginning: Sequence[Part]) -> bool:
    return bool(beginning) and isinstance(beginning[-1], Reasoning)


@dataclass(frozen=True)
class PromptBuilder:
    """The prompts of one chat, for one model, under the settings of one moment."""

    model: LoadedModel
    counter: TokenCounter
    settings: Settings
    store: MessageStore | InMemoryHistory
    participants: Participants
    sections: PromptSections
    lorebooks: Sequence[lorebook.Lorebook] = ()
    chat_id: str = ""
    sources: Sequence[ContextSource] = ()
    # What an extension has made of the latest messages.
    rewritten: Sequence[Message] | None = None
    tools: tuple[Tool, ...] = ()
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    speaker: str = ""  # of what is `said`

    @property
    def stop_strings(self) -> Sequence[str]:
        # A character's examples, like a transcript, teach the model to write the next speaker's line as well.
        return self.participants.names.stop_strings if self._speakers or self.participants.is_role_play else ()

    @property
    def _speakers(self) -> Speakers | None:
        is_transcript = self.settings.chat_mode == "transcript" or self.model.format.is_transcript
        return self.participants.names if is_transcript else None

    @property
    def _budget(self) -> Budget:
        settings, recall_share = self.settings, sum(source.share for source in self.sources)
        return Budget(chat_limits_for(self.model, settings), settings.history_step, settings.lore_share, recall_share)

    def hook_context(self, position: int | None = None) -> HookContext:
        """The chat before `position`, as extensions are told of it."""
        names, character = self.participants.names, self.participants.character
        system_text = "\n\n".join(filter(None, [self.sections.instructions, self.sections.character]))
        _, history = self._recent(position)
        return HookContext(
            self.settings, True, names, system_text, history, self.chat_id, character.id if character else ""
        )

    def with_changes(self, before: HookContext, after: HookContext) -> Self:
        """With the settings, names and system text that extensions have chosen."""
        participants, sections = replace(self.participants, names=after.names), self.sections
        if after.system_text != before.system_text:
            sections = replace(sections, instructions=after.system_text, character="")
        return replace(self, settings=after.settings, participants=participants, sections=sections)

    def without_recall(self) -> Self:
        """Its room stays free, so the prompt begins as a real one would."""
        return replace(self, sources=[replace(source, find=lambda _: ()) for source in self.sources])

    def moment(self, question: str, end: int | None) -> Moment:
        """The messages before the position `end` are out of view."""

        def as_read(said: Said) -> tuple[str, str]:
            role, text = said
            speaker = self.participants.names.user if role == "user" else self.participants.names.assistant
            return speaker, self._text_of(StoredMessage(0, self.chat_id, 0, role, text))

        return Moment(question, self.chat_id or None, partial(self.store.said, self.chat_id, end), as_read)

    def reply(self, *, said: str | None = None, position: int | None = None, beginning: Sequence[Part] = ()) -> Prompt:
        """For a reply at `position`, or else at the end and after what the user has `said`.

        The reply goes on from `beginning`, or from as much of its end as fits.
        """
        if _is_thinking(beginning) and self.model.format.thinking.under(self.settings.thinking) == "off":
            # The template would close a block of its own before this one.
            switched = replace(self, settings=self.settings.model_copy(update={"thinking": "on"}))
            return switched.reply(said=said, position=position, beginning=beginning)
        stored, inputs = self._gather(position, said)
        tail: list[int] = []
        if beginning := beginning or self._switch_by_prefill(inputs.history.messages[-1]):
            (last_words,) = self.counter.count([Message("assistant", parts=beginning).all_text[-self._budget.tokens :]])
            if said is None and self._room_beside(inputs) < min(last_words, self._budget.tokens // 8):
                # The question leaves no room for the reply, which cannot go on without its own last words.
                stored, inputs = [], replace(inputs, history=self._history([]), pinned={})
            tail = self._encode_tail(beginning, self._room_beside(inputs))
        prompt = self._assemble(stored, inputs, lambda messages: self.encode(messages) + tail, position)
        return self.as_chat(replace(prompt, is_in_reasoning=_is_thinking(beginning)))

    def as_chat(self, prompt: Prompt) -> Prompt:
        """With what it takes to read the reply."""
        return replace(
            prompt,
            stop_strings=prompt.stop_strings or self.stop_strings,
            rules=self.model.format.rules_for(self._speakers, self.tools),
            expects_reasoning=expects_reasoning(self.model, self.settings),
        )

    def impersonation(self, typed: str) -> Prompt:
        """For the user's next message, going on from `typed`: what two endings of it share."""

        def with_ending(messages: Sequence[Message], letter: str) -> list[int]:
            return self.encode([*messages[:-1], Message("user", f"{messages[-1].content} {letter}".lstrip())])

        def encode(messages: Sequence[Message]) -> list[int]:
            one, other = with_ending(messages, "a"), with_ending(messages, "b")
            return one[: shared_length(one, other)]

        stored, inputs = self._gather(None, typed.rstrip())
        prompt = self._assemble(stored, replace(inputs, sections=replace(self.sections, closing="")), encode, None)
        # Where no control token ends a user's turn, the template's own words do, such as "[/INST]".
        probe = [Message("user", "")]
        after = self.model.process.decode(with_ending(probe, "a")[len(encode(probe)) + 1 :]).split()
        turn_ends = [] if self._speakers else [word[:8] for word in after[:1]]
        return replace(prompt, stop_strings=[*self.participants.names.stop_strings, *turn_ends])

    def encode(self, messages: Sequence[Message]) -> list[int]:
        variables = {**self.model.format.thinking.variables(self.settings.thinking), **self.template_variables}
        return self.counter.encode(messages, self._speakers, TemplateOptions(self.tools, variables))

    def _switch_by_prefill(self, newest: Message) -> Sequence[Part]:
        """After a tool's result, many templates go on with the turn that made the call."""
        is_on = None if self._speakers or newest.results else self.model.format.thinking.prefill(self.settings.thinking)
        return () if is_on is None else [Reasoning("")] if is_on else [Reasoning(""), Text("")]

    def _room_beside(self, inputs: PromptInputs) -> int:
        essential = inputs.essential.messages(inputs.history.newest)
        return self._budget.tokens - prompt_tokens(essential, self.encode, self.counter.count, self._budget.tokens)

    def _encode_tail(self, parts: Sequence[Part], room_tokens: int) -> list[int]:
        chat_format = self.model.format
        is_open = chat_format.ends_in_reasoning(self.encode([Message("user", "a")]))
        beginning = Beginning(chat_format, self._speakers, is_open, self.counter.count, self.participants.spoken)
        return beginning.ids(parts, room_tokens, int(room_tokens * self._budget.step_share))

    def _assemble(self, stored: list[StoredMessage], inputs: PromptInputs, encode: Encode, end: int | None) -> Prompt:
        def first_position(cut: int) -> int | None:
            return stored[cut].position if cut < len(stored) else end

        def recall(cut: int, room_tokens: int) -> list[str]:
            return self._recalled(self.moment(inputs.history.messages[-1].all_text, first_position(cut)), room_tokens)

        layout = lay_out(inputs, self._budget, encode, self.counter.count, recall)
        is_whole = bool(stored) and not layout.cut and stored[0].position < BLOCK_POSITIONS
        return Prompt(
            layout.ids,
            self.stop_strings,
            layout.sizes,
            dropped_messages=0 if is_whole else self.store.count(self.chat_id, first_position(layout.cut)),
            first_position=first_position(layout.cut),
            recalled="\n".join(layout.recalled),
            stable_tokens=layout.stable_tokens,
        )

    def _recalled(self, moment: Moment, room_tokens: int) -> list[str]:
        lines = []
        for source in self.sources:
            passages = [f"- {passage}" for passage in source.find(moment)]
            heading, *sizes = (size + 1 for size in self.counter.count([source.heading, *passages]))
            own_tokens = int(room_tokens * source.share / self._budget.recall_share)
            if chosen := as_many_as_fit(passages, sizes, own_tokens - heading):
                lines += [source.heading, *chosen]
        return lines

    def _gather(self, end: int | None, said: str | None) -> tuple[list[StoredMessage], PromptInputs]:
        stored, messages = self._recent(end)
        older = self._for_model(self.store.pinned(self.chat_id, end=stored[0].position if stored else 0))[1]
        recent_pins = {index: messages[index] for index, message in enumerate(stored) if message.pinned}
        if self.rewritten is not None:
            messages = list(self.rewritten)
            older += [pin for pin in recent_pins.values() if pin not in messages]
            recent_pins = {messages.index(pin): pin for pin in recent_pins.values() if pin in messages}
            # Counted from the end, each still stands for about the same position.
            stored = (stored[:1] * len(messages) + stored)[-len(messages) :] if messages else []
        unsaved = [] if said is None else [Message("user", self.participants.spoken(said), speaker=self.speaker)]
        history = self._history([*messages, *unsaved])
        pinned = dict(enumerate(older, start=-len(older))) | recent_pins
        if history.messages[-1].role == "tool" and history.messages[history.question].role == "user":
            pinned[history.question] = history.messages[history.question]  # however many calls it takes

        texts = [message.content for message in history.messages]
        length = (stored[-1].position + 1 if stored else 0) + (said is not None)
        found = lorebook.triggered(self.lorebooks, texts, length, seed=self.chat_id or texts[-1])
        entries = (entry.content for book in self.lorebooks for entry in book.entries if entry.enabled)
        lore = [Lore(self.participants.fill(entry.content).strip(), entry.is_always_there) for entry in found]
        lorebook_tokens = sum(self.counter.count([*islice(entries, LORE_ENTRIES_MEASURED)]))
        return stored, PromptInputs(self.sections, history, pinned, lore, lorebook_tokens)

    def _recent(self, end: int | None) -> tuple[list[StoredMessage], list[Message]]:
        """Whole blocks of the messages before the position `end`, until they more than fill the budget."""
        stored: list[StoredMessage] = []
        messages: list[Message] = []
        tokens = 0
        while tokens <= self._budget.tokens * 1.1 and (last := self.store.shown(self.chat_id, end=end, last=1)):
            start = last[0].position // BLOCK_POSITIONS * BLOCK_POSITIONS
            stored[:0], block = self._for_model(self.store.shown(self.chat_id, start=start, end=end))
            messages[:0] = block
            tokens, end = tokens + sum(self.counter.estimate(block)), start
        return stored, messages

    def _for_model(self, stored: Sequence[StoredMessage]) -> tuple[list[StoredMessage], list[Message]]:
        """Those that are part of the conversation, as the model reads them. An empty reply is not."""
        pairs = [(message, self._as_message(message)) for message in stored]
        return [message for message, read in pairs if read.parts], [read for _, read in pairs if read.parts]

    def _as_message(self, message: StoredMessage) -> Message:
        text = self._text_of(message)
        if text and message.speaker and self.chat_id and not self._speakers:  # few templates show who speaks in a group
            text = f"{message.speaker}: {text}"
        return as_history(Message(message.role, text, parts=message.parts, speaker=message.speaker))

    def _text_of(self, message: StoredMessage) -> str:
        return self.participants.spoken(with_attachments(message.model_text, message.attachments))

    def _history(self, messages: Sequence[Message]) -> History:
        history, messages = History(), messages or [Message("user", OPENING)]
        history.extend(messages, self.counter.estimate(messages))
        return history
