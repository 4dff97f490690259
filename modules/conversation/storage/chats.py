"""The list of chats. The disk is the truth: nothing here is kept only in memory."""

import secrets
import time
from sqlite3 import Connection

from ...contracts.errors import BadInput
from ...contracts.signal import Signal
from ..characters import Character
from ..records import Chat, NewChat, check_length
from .database import Database
from .erased_ids import Ids
from .messages import MessageStore, insert
from .search import Hit, search
from .titles import UNTITLED, as_title

_CHATS = "SELECT id, title, character_id, character_name, note, revision, updated_at, character_nickname FROM chats"
# A title that is no more than the character's name goes with the name.
_NAMING = """
    UPDATE chats SET
        title = iif(title = as_title(coalesce(character_name, '')), coalesce(as_title(:name), 'Untitled'), title),
        character_id = :id, character_name = :name, character_nickname = :nickname, revision = revision + 1
"""


class ChatStore:
    def __init__(self, database: Database, changed: Signal) -> None:
        self.messages = MessageStore(database, changed)
        self._database, self._changed = database, changed
        self.on_erase = database.on_erase
        self.on_erase.append(lambda _: changed.send())

    @property
    def problem(self) -> str | None:
        return self._database.problem

    @property
    def notice(self) -> str | None:
        """What was done about a damaged file, until it is dismissed."""
        return self._database.notice

    def dismiss_notice(self) -> None:
        self._database.notice = None
        self._changed.send()

    def chats(self, limit: int = -1, character_id: str | None = None) -> list[Chat]:
        """The most recently used first."""
        query = f"{_CHATS} WHERE ?1 IS NULL OR character_id = ?1 ORDER BY updated_at DESC LIMIT ?2"
        with self._database.transaction() as db:
            return [Chat(*row) for row in db.execute(query, [character_id, limit])]

    def chat(self, chat_id: str | None) -> Chat | None:
        with self._database.transaction() as db:
            row = db.execute(f"{_CHATS} WHERE id = ?", [chat_id]).fetchone()
        return Chat(*row) if row else None

    def require(self, chat_id: str) -> Chat:
        if not (chat := self.chat(chat_id)):
            raise BadInput("That chat has been deleted; start a new one.")
        return chat

    def has_character(self, character_id: str) -> bool:
        """Whether a chat belongs to this id, even if the character is gone."""
        with self._database.transaction() as db:
            return bool(db.execute("SELECT 1 FROM chats WHERE character_id = ?", [character_id]).fetchone())

    def untouched(self, character_id: str) -> list[str]:
        """The ids of the character's chats that hold nothing but the greetings that they were given."""
        query = """
            SELECT id FROM chats WHERE character_id = ? AND fingerprint IS NULL
            AND NOT EXISTS (SELECT 1 FROM messages WHERE chat_id = chats.id AND place > 0)
            AND (
                -- An edit is later than the greetings, and what a branch has copied is older than the chat.
                SELECT count(DISTINCT created_at) < 2
                    AND NOT total(role != 'assistant' OR model NOT NULL OR deleted OR created_at < chats.created_at)
                FROM messages WHERE chat_id = chats.id
            )
        """
        with self._database.transaction() as db:
            return [chat_id for (chat_id,) in db.execute(query, [character_id])]

    def search(self, query: str, limit: int = 50) -> list[Hit]:
        return search(self._database, query, limit)

    def create(self, chat: NewChat) -> str:
        with self._database.transaction() as db:
            chat_id = _insert_chat(db, chat, fingerprint=None)
        self._changed.send()
        return chat_id

    def imported_as(self, fingerprint: str) -> Chat | None:
        with self._database.transaction() as db:
            row = db.execute("SELECT id FROM chats WHERE fingerprint = ?", [fingerprint]).fetchone()
        return self.chat(row[0]) if row else None

    def add_imported(self, chat: NewChat, fingerprint: str) -> bool:
        """Add all of it or nothing. False if a chat with this fingerprint is here already."""
        with self._database.transaction() as db:
            if db.execute("SELECT 1 FROM chats WHERE fingerprint = ?", [fingerprint]).fetchone():
                return False
            _insert_chat(db, chat, fingerprint)
        self._changed.send()
        return True

    def rename(self, chat_id: str, title: str) -> None:
        if not title.strip():
            raise BadInput("A chat needs a name; type one.")
        with self._database.transaction() as db:
            db.execute("UPDATE chats SET title = ?, hidden_title = NULL WHERE id = ?", [as_title(title), chat_id])
        self._changed.send()

    def set_character(self, chat_id: str, character: Character | None) -> None:
        self._name_character(character, "id = :chat", chat=chat_id)

    def remember_names(self, character: Character) -> None:
        is_outdated = "(character_name, character_nickname) IS NOT (:name, :nickname)"
        self._name_character(character, f"character_id = :id AND {is_outdated}")

    def set_note(self, chat_id: str, note: str) -> None:
        check_length(note, "A note")
        with self._database.transaction() as db:
            db.execute("UPDATE chats SET note = ?, revision = revision + 1 WHERE id = ?", [note, chat_id])
        self._changed.send()

    def delete(self, chat_id: str) -> None:
        if self.chat(chat_id):
            self._database.erase(lambda _: Ids(chats=[chat_id]), at_any_cost=True)

    def _name_character(self, character: Character | None, where: str, **values: str) -> None:
        names = (character.id, character.name, character.nickname) if character else (None, None, "")
        named = values | dict(zip(("id", "name", "nickname"), names, strict=True))
        with self._database.transaction() as db:
            db.create_function("as_title", 1, lambda text: text and as_title(text))
            is_changed = db.execute(f"{_NAMING} WHERE {where}", named).rowcount
        if is_changed:
            self._changed.send()


def new_id() -> str:
    return secrets.token_hex(8)


def _insert_chat(db: Connection, chat: NewChat, fingerprint: str | None) -> str:
    chat_id, now = new_id(), time.time()
    db.execute(
        "INSERT INTO chats (id, title, character_id, character_name, character_nickname, note, fingerprint, "
        "created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            *(chat_id, as_title(chat.title) or UNTITLED, chat.character_id, chat.character_name),
            *(chat.character_nickname, chat.note, fingerprint, chat.created_at or now, chat.updated_at or now),
        ],
    )
    insert(db, chat_id, 0, chat.messages)
    return chat_id
