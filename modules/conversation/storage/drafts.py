"""What has been typed or attached in a chat and is not a message yet. It outlasts the tab and the program."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Literal

from ...contracts.errors import BadInput
from ...contracts.signal import Signal
from ..records import Attachment, check_length
from .database import Database


@dataclass(frozen=True)
class Draft:
    id: int | None = None
    text: str = ""
    beginning: str = ""  # of the reply
    uses_beginning: bool = False
    files: tuple[tuple[int, str], ...] = ()  # id and name

    @property
    def beginning_in_use(self) -> str:
        return self.beginning if self.uses_beginning else ""


@dataclass(frozen=True)
class OpenEdit:
    message_id: int
    text: str


class DraftStore:
    """A chat has one draft in its box and any number in its queue. The chat None is the one that has not begun."""

    def __init__(self, database: Database, changed: Signal) -> None:
        self._database, self._changed = database, changed

    def in_box(self, chat_id: str | None) -> Draft:
        return next(iter(self._select(chat_id, queued=False)), Draft())

    def queued(self, chat_id: str | None) -> list[Draft]:
        """The oldest first."""
        return self._select(chat_id, queued=True)

    def attachments(self, draft: Draft) -> list[Attachment]:
        with self._database.transaction() as db:
            rows = db.execute("SELECT name, text FROM draft_files WHERE draft_id = ? ORDER BY id", [draft.id])
            return [Attachment(*row) for row in rows]

    def set(self, chat_id: str | None, part: Literal["text", "beginning", "uses_beginning"], value: str | bool) -> None:
        check_length(str(value))
        with self._changing() as db:
            db.execute(f"UPDATE drafts SET {part} = ? WHERE id = ?", [value, _box_of(db, chat_id)])

    def attach(self, chat_id: str | None, file: Attachment) -> None:
        with self._changing() as db:
            values = [_box_of(db, chat_id), file.name, file.text]
            db.execute("INSERT INTO draft_files (draft_id, name, text) VALUES (?, ?, ?)", values)

    def detach(self, file_id: int) -> None:
        with self._changing() as db:
            db.execute("DELETE FROM draft_files WHERE id = ?", [file_id])

    def empty_box(self, draft: Draft, chat_id: str, *, queueing: str | None = None) -> None:
        """`draft` has been sent in this chat, or joins its queue with the text `queueing`. Its beginning stays."""
        with self._changing() as db:
            if queueing is None:
                db.execute("DELETE FROM drafts WHERE id = ?", [draft.id])
            else:
                query = "UPDATE drafts SET chat_id = ?, text = ?, queued = 1 WHERE id = ?"
                db.execute(query, [chat_id, queueing, draft.id or _box_of(db, chat_id)])
            values = [draft.beginning, draft.uses_beginning, _box_of(db, chat_id)]
            db.execute("UPDATE drafts SET beginning = ?, uses_beginning = ? WHERE id = ?", values)

    def discard(self, draft_id: int | None) -> None:
        with self._changing() as db:
            db.execute("DELETE FROM drafts WHERE id = ?", [draft_id])

    def return_to_box(self, draft_id: int | None) -> None:
        """A queued draft goes before whatever has been typed since."""
        with self._changing() as db:
            found = db.execute("SELECT chat_id, text FROM drafts WHERE id = ? AND queued", [draft_id]).fetchone()
            if not found:
                return
            box_id = _box_of(db, found[0])
            (typed,) = db.execute("SELECT text FROM drafts WHERE id = ?", [box_id]).fetchone()
            db.execute("UPDATE drafts SET text = ? WHERE id = ?", ["\n".join(filter(None, [found[1], typed])), box_id])
            db.execute("UPDATE draft_files SET draft_id = ? WHERE draft_id = ?", [box_id, draft_id])
            db.execute("DELETE FROM drafts WHERE id = ?", [draft_id])

    def all_queued_ids(self) -> list[int]:
        with self._database.transaction() as db:
            return [draft_id for (draft_id,) in db.execute("SELECT id FROM drafts WHERE queued ORDER BY id")]

    def open_edits(self, chat_id: str | None) -> dict[int, OpenEdit]:
        """By the position of the message."""
        query = """SELECT place, id, text FROM open_edits CROSS JOIN messages ON id = message_id
            WHERE chat_id = ? AND NOT deleted"""
        with self._database.transaction() as db:
            return {position: OpenEdit(*edit) for position, *edit in db.execute(query, [chat_id])}

    def set_edit(self, message_id: int, text: str) -> None:
        with self._changing() as db:
            db.execute("REPLACE INTO open_edits VALUES (?, ?)", [message_id, check_length(text)])

    def close_edit(self, message_id: int) -> None:
        with self._changing() as db:
            db.execute("DELETE FROM open_edits WHERE message_id = ?", [message_id])

    def _select(self, chat_id: str | None, queued: bool) -> list[Draft]:
        query = "SELECT id, text, beginning, uses_beginning FROM drafts WHERE chat_id IS ? AND queued = ? ORDER BY id"
        files = "SELECT id, name FROM draft_files WHERE draft_id = ? ORDER BY id"
        with self._database.transaction() as db:
            return [
                Draft(draft_id, text, beginning, bool(in_use), tuple(db.execute(files, [draft_id])))
                for draft_id, text, beginning, in_use in db.execute(query, [chat_id, queued]).fetchall()
            ]

    @contextmanager
    def _changing(self) -> Iterator[Connection]:
        with self._database.transaction(survive_power_loss=False) as db:
            yield db
        self._changed.send()


def _box_of(db: Connection, chat_id: str | None) -> int:
    """The id of the draft in the chat's box, which is made if there is none."""
    if row := db.execute("SELECT id FROM drafts WHERE chat_id IS ? AND NOT queued", [chat_id]).fetchone():
        return int(row[0])
    if chat_id and not db.execute("SELECT 1 FROM chats WHERE id = ?", [chat_id]).fetchone():
        raise BadInput("That chat has been deleted; start a new one.")
    return int(db.execute("INSERT INTO drafts (chat_id) VALUES (?) RETURNING id", [chat_id]).fetchone()[0])
