"""Chats as trees of messages. The disk is the truth: nothing here is kept only in memory."""

import secrets
import time
from collections.abc import Container
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Literal

from ..contracts.errors import BadInput
from ..contracts.generation import FinishReason
from ..contracts.models import Role
from ..contracts.signal import Signal
from .database import Database

Ending = FinishReason | Literal["error"]

MAX_TITLE_CHARACTERS = 80


@dataclass(frozen=True)
class Chat:
    id: str
    title: str
    head_id: int | None
    updated_at: float


@dataclass(frozen=True)
class StoredMessage:
    id: int
    parent_id: int | None
    role: Role
    content: str
    model: str | None
    ending: Ending | None
    problem: str | None


class ChatStore:
    def __init__(self, database: Database, changed: Signal) -> None:
        self._database, self._changed = database, changed

    def chats(self, limit: int = -1) -> list[Chat]:
        """The most recently used first."""
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT id, title, head_id, updated_at FROM chats ORDER BY updated_at DESC LIMIT ?", [limit]
            )
            return [Chat(*row) for row in rows]

    def chat(self, chat_id: str | None) -> Chat | None:
        with self._database.transaction() as db:
            row = db.execute("SELECT id, title, head_id, updated_at FROM chats WHERE id = ?", [chat_id]).fetchone()
        return Chat(*row) if row else None

    def branch(
        self, head_id: int | None, *, limit: int | None = None, after: Container[int] = ()
    ) -> list[StoredMessage]:
        """The messages that lead to `head_id`, oldest first: at most `limit`, and none up to one in `after`."""
        messages: list[StoredMessage] = []
        with self._database.transaction() as db:
            while head_id is not None and head_id not in after and len(messages) != limit:
                query = "SELECT id, parent_id, role, content, model, ending, problem FROM messages WHERE id = ?"
                if (row := db.execute(query, [head_id]).fetchone()) is None:  # deleted meanwhile
                    break
                messages.append(StoredMessage(*row))
                head_id = messages[-1].parent_id
        return messages[::-1]

    def add_turn(self, chat: Chat | None, text: str, model: str) -> tuple[str, int]:
        """Save the user's text and an empty reply, in a new chat if `chat` is None.

        Returns the ids of the chat and of the reply.
        """
        chat_id, parent_id = (chat.id, chat.head_id) if chat else (secrets.token_hex(8), None)
        with self._database.transaction() as db:
            if chat is None:
                db.execute("INSERT INTO chats VALUES (?1, ?2, NULL, ?3, ?3)", [chat_id, _title(text), time.time()])
            message_id = _add(db, chat_id, parent_id, "user", text, None)
            reply_id = _add(db, chat_id, message_id, "assistant", "", model)
        return chat_id, reply_id

    def add_reply(self, chat_id: str, parent_id: int, model: str) -> int:
        """Start another reply to a message. The earlier one stays in the tree."""
        with self._database.transaction() as db:
            return _add(db, chat_id, parent_id, "assistant", "", model)

    def extend_reply(self, reply_id: int, text: str) -> None:
        with self._database.transaction(survive_power_loss=False) as db:
            db.execute("UPDATE messages SET content = content || ? WHERE id = ?", [text, reply_id])
        self._changed.send()

    def finish_reply(self, reply_id: int, ending: Ending, problem: str | None = None) -> None:
        with self._database.transaction() as db:
            db.execute("UPDATE messages SET ending = ?, problem = ? WHERE id = ?", [ending, problem, reply_id])

    def rename(self, chat_id: str, title: str) -> None:
        if not title.strip():
            raise BadInput("A chat needs a name; type one.")
        with self._database.transaction() as db:
            db.execute("UPDATE chats SET title = ? WHERE id = ?", [_title(title), chat_id])
        self._changed.send()

    def delete(self, chat_id: str) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM chats WHERE id = ?", [chat_id])
        self._changed.send()


def _add(db: Connection, chat_id: str, parent_id: int | None, role: Role, content: str, model: str | None) -> int:
    now = time.time()
    (message_id,) = db.execute(
        "INSERT INTO messages (chat_id, parent_id, role, content, model, created_at) "
        "VALUES (?, ?, ?, ?, ?, ?) RETURNING id",
        [chat_id, parent_id, role, content, model, now],
    ).fetchone()
    db.execute("UPDATE chats SET head_id = ?, updated_at = ? WHERE id = ?", [message_id, now, chat_id])
    return int(message_id)


def _title(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= MAX_TITLE_CHARACTERS else line[: MAX_TITLE_CHARACTERS - 1].rstrip() + "…"
