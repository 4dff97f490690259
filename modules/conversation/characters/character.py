"""Someone to talk to. The text keeps its placeholders; macros.py fills them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .lorebook import Lorebook


@dataclass(frozen=True)
class Character:
    name: str
    id: str = ""  # the stem of its file, which renaming leaves alone; empty until it is saved
    nickname: str = ""
    tags: tuple[str, ...] = ()
    creator: str = ""
    creator_notes: str = ""  # for people; the model never sees them
    description: str = ""
    personality: str = ""
    scenario: str = ""
    greeting: str = ""
    alternate_greetings: tuple[str, ...] = ()
    example_dialogue: str = ""
    system_prompt: str = ""
    post_history_instructions: str = ""
    character_note: str = ""  # goes where the author's note goes
    lorebook: Lorebook = field(default_factory=Lorebook)
    linked_lorebooks: tuple[str, ...] = ()  # books in files of their own
    picture: Path | None = None
    origin: str = ""  # the fingerprint that it was imported with, so that it is still recognised once edited
    removed_greeting_ids: tuple[int, ...] = ()  # see parts.py
    removed_entry_ids: tuple[int, ...] = ()
    # What a card held that Longtalk has no use for, inside its `data` and beside it. An export writes it back.
    other_fields: Mapping[str, Any] = field(default_factory=dict)
    outer_fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def called(self) -> str:
        """What {{char}} stands for."""
        return self.nickname or self.name

    def renamed(self, name: str) -> Character:
        """The nickname stood for the old name, and would hide the new one from the model."""
        return replace(self, name=name, nickname=self.nickname if name.strip() == self.name.strip() else "")

    def picture_url(self, size: int) -> str | None:
        """Where the page finds a thumbnail. The address changes when the picture does."""
        with suppress(OSError):
            if self.picture:
                return f"/characters/{quote(self.id, safe='')}/picture?size={size}&v={self.picture.stat().st_mtime_ns}"
        return None

    @property
    def greetings(self) -> tuple[str, ...]:
        return tuple(text for text in (self.greeting, *self.alternate_greetings) if text.strip())
