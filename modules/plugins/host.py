"""What Longtalk offers to an extension."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from ..config.paths import Paths, inside
from ..conversation.characters import Character, Characters
from ..conversation.macros import fill
from ..conversation.records import Chat, StoredMessage
from ..conversation.store import ChatStore


@dataclass(frozen=True)
class Route:
    path: str
    handler: Callable[..., Any]
    methods: Sequence[str]


class Host:
    """Each extension has its own, which its hooks are given if they take an argument. Safe from any thread."""

    def __init__(self, name: str, paths: Paths, characters: Characters, chats: ChatStore) -> None:
        self.name = name
        self.address = f"/extensions/{quote(name)}"  # where its routes are
        self.routes: list[Route] = []
        self._paths, self._characters, self._chats = paths, characters, chats

    def characters(self) -> list[Character]:
        """As the files are now, in the order of their names. One that has not changed is the same object."""
        return self._characters.all()

    def picture_url(self, character: Character, size: int) -> str | None:
        """Of a cached thumbnail that is about `size` pixels across. The address changes when the picture does."""
        try:
            stamp = character.picture and character.picture.stat().st_mtime_ns
        except OSError:
            return None
        return f"/characters/{quote(character.id, safe='')}/picture?size={size}&v={stamp}" if stamp else None

    def as_read(self, text: str, character: Character) -> str:
        """`text` from a character's card, with its placeholders filled for someone who is browsing."""
        return fill(text, char=character.called, user="you")

    def chats(self, character: Character | None = None) -> list[Chat]:
        """All of them, or those with one character; the most recently used first."""
        return self._chats.chats(character_id=character.id if character else None)

    def messages(self, chat: Chat) -> list[StoredMessage]:
        """The versions that the chat shows, oldest first."""
        return self._chats.messages.shown(chat.id)

    def opens_chat(self, character: Character, *, fresh: bool = False) -> Markup:
        """The attributes of a button that opens the latest chat with `character`, or a new one."""
        attributes = Markup('data-action="character" data-character="{}"').format(character.id)
        return attributes + Markup(" data-fresh") if fresh else attributes

    def add_route(self, path: str, handler: Callable[..., Any], methods: Sequence[str] = ("GET",)) -> None:
        """Serve a FastAPI handler at `address` + `path`. Call it from `setup` or `ui`."""
        self.routes.append(Route(f"/{path.lstrip('/')}", handler, methods))

    def data_folder(self) -> Path:
        """A folder of its own among the user's files, which outlasts an update of the extension."""
        folder = inside(self._paths.root / "extension-data", self.name)
        folder.mkdir(parents=True, exist_ok=True)
        return folder
