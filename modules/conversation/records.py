"""Chats and messages as they are stored, and as they are handed in to be stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..contracts.errors import BadInput
from ..contracts.generation import FinishReason
from ..contracts.messages import Role

Ending = FinishReason | Literal["error", "interrupted"]

MAX_TEXT_CHARACTERS = 1_000_000


def check_length(text: str, what: str = "A message", limit: int = MAX_TEXT_CHARACTERS) -> str:
    if len(text) > limit:
        raise BadInput(f"{what} may have {limit:,} characters, and this has {len(text):,}; shorten it.")
    return text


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
class StoredMessage:
    id: int
    chat_id: str
    position: int  # rises along the chat; a deleted message leaves a gap
    role: Role
    content: str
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

    @property
    def place(self) -> int:
        """The name by which extensions know `position`."""
        return self.position

    @property
    def model_text(self) -> str:
        return self.content if self.for_model is None else self.for_model


@dataclass(frozen=True)
class NewMessage:
    role: Role
    versions: Sequence[str]
    chosen: int = 0
    created_at: float | None = None
    model: str | None = None
    attachments: Sequence[Attachment] = ()
    pinned: bool = False
    for_model: Sequence[str | None] = ()  # beside each version
    recalled: str = ""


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
