"""Builds the prompts of stored chats, at a cost that does not grow with the chat."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from ..config.schema import Settings
from ..contracts.models import Message
from ..contracts.tokens import shared_length
from ..runtime.chat_format import OPENING
from ..runtime.models import LoadedModel
from . import lorebook, reasoning
from .cast import Cast
from .layout import Budget, Lore, Material, lay_out
from .messages import MessageStore
from .records import Attachment, Chat, StoredMessage
from .ruler import Ruler
from .window import Encode, History, Limits, fit_tail

# History is read in blocks of this many places, and the grid of cuts begins anew at the oldest block that is needed.
BLOCK_PLACES = 200
LORE_ENTRIES_MEASURED = 200


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    stop_strings: Sequence[str] = ()
    sizes: dict[str, int] = field(default_factory=dict)
    dropped_messages: int = 0
    # The oldest stored message in view; None if the prompt holds only text that is not saved yet.
    first_id: int | None = None


def limits_for(model: LoadedModel, settings: Settings) -> Limits:
    return Limits(settings.max_prompt_tokens, settings.max_new_tokens, model.info.context_tokens)


def with_attachments(text: str, attachments: Sequence[Attachment]) -> str:
    files = [f'Attached file "{file.name}":\n"""\n{file.text}\n"""' for file in attachments]
    return "\n\n".join(filter(None, [*files, text]))


class Prompter:
    """The prompts of one chat, for one model, under the settings of one moment."""

    def __init__(
        self,
        model: LoadedModel,
        ruler: Ruler,
        settings: Settings,
        store: MessageStore,
        chat: Chat | None,
        cast: Cast,
        lorebooks: Sequence[lorebook.Lorebook],
    ) -> None:
        self.model, self.settings = model, settings
        self._ruler, self._store, self._cast, self._lorebooks = ruler, store, cast, lorebooks
        self._chat_id = chat.id if chat else ""
        self._brief = cast.brief(settings, chat.note if chat else "")
        self._budget = Budget(limits_for(model, settings), settings.history_step, settings.lore_share)
        is_transcript = settings.chat_mode == "transcript" or model.format.is_transcript
        self._speakers = cast.names if is_transcript else None
        # A reply that is begun with this tag is shown as reasoning from its first word.
        self.open_tag = "" if is_transcript else reasoning.left_open(model.format.before_reply)

    def reply(self, *, said: str | None = None, place: int | None = None, beginning: str = "") -> Prompt:
        """For a reply at `place`, or else at the end and after what the user has `said`.

        The reply goes on from `beginning`, or from as much of its end as fits.
        """
        stored, material = self._gather(place, said)
        tail: list[int] = []
        if beginning:
            beginning = reasoning.after_open_tag(self._cast.spoken(beginning), self.open_tag)
            if said is None and self._room_beside(material) < min(len(beginning), self._budget.tokens // 8):
                # The question leaves no room for the reply, which cannot go on without its own last words.
                stored, material = [], replace(material, history=self._history([]), pinned={})
            tail = self._fitted(beginning, self._room_beside(material))
        return self._lay_out(stored, material, lambda messages: self._encode(messages) + tail, place)

    def impersonation(self, typed: str) -> Prompt:
        """For the user's next message, going on from `typed`: what two endings of it share."""

        def with_ending(messages: Sequence[Message], letter: str) -> list[int]:
            return self._encode([*messages[:-1], Message("user", f"{messages[-1].content} {letter}".lstrip())])

        def encode(messages: Sequence[Message]) -> list[int]:
            one, other = with_ending(messages, "a"), with_ending(messages, "b")
            return one[: shared_length(one, other)]

        stored, material = self._gather(None, typed.rstrip())
        prompt = self._lay_out(stored, replace(material, brief=replace(self._brief, closing="")), encode, None)
        # Where no control token ends a user's turn, the template's own words do, such as "[/INST]".
        probe = [Message("user", "")]
        after = self.model.process.decode(with_ending(probe, "a")[len(encode(probe)) + 1 :]).split()
        turn_ends = [] if self._speakers else [word[:8] for word in after[:1]]
        return replace(prompt, stop_strings=[*self._cast.names.stop_strings, *turn_ends])

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        return self._ruler.encode(messages, self._speakers)

    def _room_beside(self, material: Material) -> int:
        return self._budget.tokens - len(self._encode(material.essential.messages(material.history.newest)))

    def _fitted(self, beginning: str, room_tokens: int) -> list[int]:
        def encode(text: str) -> list[int]:
            return self.model.format.encode_beginning(text, self._speakers)

        return encode(fit_tail(beginning, encode, room_tokens, int(room_tokens * self._budget.step_share)))

    def _lay_out(self, stored: list[StoredMessage], material: Material, encode: Encode, end: int | None) -> Prompt:
        layout = lay_out(material, self._budget, encode, self._ruler.count)
        first = stored[layout.cut] if layout.cut < len(stored) else None
        is_whole = bool(stored) and not layout.cut and stored[0].place < BLOCK_PLACES
        dropped = 0 if is_whole else self._store.count(self._chat_id, first.place if first else end)
        # A character's examples, like a transcript, teach the model to write the next speaker's line as well.
        stops = self._cast.names.stop_strings if self._speakers or self._cast.is_role_play else ()
        return Prompt(layout.ids, stops, layout.sizes, dropped, first.id if first else None)

    def _gather(self, end: int | None, said: str | None) -> tuple[list[StoredMessage], Material]:
        stored, messages = self._recent(end)
        history = self._history(messages if said is None else [*messages, Message("user", self._cast.spoken(said))])
        older = self._plain(self._store.pinned(self._chat_id, end=stored[0].place if stored else 0))[1]
        pinned = dict(enumerate(older, start=-len(older)))
        pinned |= {index: messages[index] for index, message in enumerate(stored) if message.pinned}

        found = lorebook.triggered(self._lorebooks, [message.content for message in history.messages])
        entries = (entry.content for book in self._lorebooks for entry in book.entries if entry.enabled)
        lore = [Lore(self._cast.fill(entry.content).strip(), entry.constant) for entry in found]
        lorebook_tokens = sum(self._ruler.count([*islice(entries, LORE_ENTRIES_MEASURED)]))
        return stored, Material(self._brief, history, pinned, lore, lorebook_tokens)

    def _recent(self, end: int | None) -> tuple[list[StoredMessage], list[Message]]:
        """Whole blocks of the messages before the place `end`, until they more than fill the budget."""
        stored: list[StoredMessage] = []
        messages: list[Message] = []
        tokens = 0
        while tokens <= self._budget.tokens * 1.1 and (last := self._store.shown(self._chat_id, end=end, last=1)):
            start = last[0].place // BLOCK_PLACES * BLOCK_PLACES
            stored[:0], block = self._plain(self._store.shown(self._chat_id, start=start, end=end))
            messages[:0] = block
            tokens, end = tokens + sum(self._ruler.estimate(block)), start
        return stored, messages

    def _plain(self, stored: Sequence[StoredMessage]) -> tuple[list[StoredMessage], list[Message]]:
        """Those that are part of the conversation, and their texts. Reasoning is not, nor is an empty reply."""
        texts = [self._text_of(message) for message in stored]
        kept = [(message, text) for message, text in zip(stored, texts, strict=True) if text]
        return [message for message, _ in kept], [Message(message.role, text) for message, text in kept]

    def _text_of(self, message: StoredMessage) -> str:
        text = reasoning.part(message.content).answer if message.role == "assistant" else message.content
        return self._cast.spoken(with_attachments(text, message.attachments))

    def _history(self, messages: Sequence[Message]) -> History:
        history, messages = History(), messages or [Message("user", OPENING)]
        history.extend(messages, self._ruler.estimate(messages))
        return history
