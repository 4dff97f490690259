"""Chats and messages as they are stored, and as they are handed in to be stored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from ..contracts.errors import BadInput
from ..contracts.generation import FinishReason
from ..contracts.messages import Message, Part, Reasoning, Role, Text, text_of, with_text
from ..parsing.families import REASONING_TAGS
from ..parsing.parser import parse_text

Ending = FinishReason | Literal["error", "interrupted"]

MAX_TEXT_CHARACTERS = 1_000_000
_OPENING_TAGS = tuple(tags.opening.strip() for tags in REASONING_TAGS)


def check_length(text: str, what: str = "A message", limit: int = MAX_TEXT_CHARACTERS) -> str:
    if len(text) > limit:
        raise BadInput(f"{what} may have {limit:,} characters, and this has {len(text):,}; shorten it.")
    return text


def split_reasoning(reply: str) -> tuple[Part, ...]:
    """For a reply that was kept as one text. One that does not begin with reasoning stays as it is, to the letter."""
    if reply.lstrip().startswith(_OPENING_TAGS):
        return parse_text(reply)
    return (Text(reply),) if reply else ()


def merged_reasoning(forms: Iterable[str]) -> tuple[Part, ...]:
    """Where an extension has shown other reasoning than the model wrote, both are kept."""
    reasoning = "\n\n".join(dict.fromkeys(filter(None, forms)))
    return (Reasoning(reasoning),) if reasoning else ()


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


def with_attachments(text: str, attachments: Sequence[Attachment]) -> str:
    files = [f'Attached file "{file.name}":\n"""\n{file.text}\n"""' for file in attachments]
    return "\n\n".join(filter(None, [*files, text]))


@dataclass(frozen=True)
class Chat:
    id: str
    title: str
    character_id: str | None
    character_name: str | None
    note: str
    revision: int
    updated_at: float
    character_nickname: str = ""


@dataclass(frozen=True)
class ReplyStats:
    """A figure that is not known is 0."""

    tokens: int = 0
    seconds: float = 0  # of writing, after the prefill
    reasoning_seconds: float = 0

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0


@dataclass(frozen=True)
class StoredMessage:
    id: int
    chat_id: str
    position: int  # rises along the chat; a deleted message leaves a gap
    role: Role
    content: str  # the text among the parts: of a reply, the answer alone
    model: str | None = None
    ending: Ending | None = "stop"  # None while it is being written
    problem: str | None = None
    created_at: float = 0
    pinned: bool = False
    version: int = 1
    versions: int = 1
    # An extension may have the model read another text than the one that is shown, or add to a reply's prompt.
    for_model: str | None = None
    recalled: str = ""
    attachments: tuple[Attachment, ...] = ()
    parts: tuple[Part, ...] = ()
    speaker: str = ""  # empty for the chat's own user or character, who may be renamed
    stats: ReplyStats | None = None

    def __post_init__(self) -> None:
        vars(self).update(parts=_saying(self.parts, self.content))

    @property
    def place(self) -> int:
        """The name by which extensions know `position`."""
        return self.position

    @property
    def model_text(self) -> str:
        return self.content if self.for_model is None else self.for_model

    @property
    def model_parts(self) -> tuple[Part, ...]:
        return _saying(self.parts, self.model_text)


@dataclass(frozen=True)
class VersionDetails:
    """What a version has beside its text."""

    parts: tuple[Part, ...] = ()  # the version's text takes the place of theirs
    speaker: str = ""
    model: str | None = None
    stats: ReplyStats | None = None


@dataclass(frozen=True)
class NewMessage:
    role: Role
    versions: Sequence[str]  # the text of each
    chosen: int = 0
    created_at: float | None = None
    model: str | None = None  # of the versions that name none
    attachments: Sequence[Attachment] = ()
    pinned: bool = False
    for_model: Sequence[str | None] = ()  # beside each version
    recalled: str = ""
    details: Sequence[VersionDetails] = ()  # beside each version

    @classmethod
    def of(cls, message: Message, **rest: Any) -> Self:
        return cls(message.role, [message.content], details=[VersionDetails(message.parts, message.speaker)], **rest)

    def version(self, index: int) -> VersionDetails:
        """With all of its parts, and its model."""
        own = self.details[index] if index < len(self.details) else VersionDetails()
        return VersionDetails(_saying(own.parts, self.versions[index]), own.speaker, own.model or self.model, own.stats)


@dataclass(frozen=True)
class NewChat:
    title: str
    messages: Sequence[NewMessage] = ()
    character_id: str | None = None
    character_name: str | None = None
    note: str = ""
    # Left out, they are the time of the call.
    created_at: float | None = None
    updated_at: float | None = None
    character_nickname: str = ""


def _saying(parts: Sequence[Part], text: str) -> tuple[Part, ...]:
    """Where they say it already, text that stands between other parts stays there."""
    return tuple(parts) if text_of(parts) == text else with_text(parts, text)
