"""The messages of a chat: a row of positions, each with one or more versions. Only a reply's growth alters a text.

In the database, a position is the column `place`.
"""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, replace
from functools import lru_cache
from itertools import groupby, zip_longest
from sqlite3 import Connection
from typing import Any

from ...contracts.errors import StorageError
from ...contracts.messages import Message, Part, text_of
from ...contracts.signal import Signal
from ..hooks import Said
from ..records import Attachment, Ending, NewMessage, ReplyStats, StoredMessage, VersionDetails
from .database import Database
from .erased_ids import Ids
from .parts import add_pieces, end_unfinished, from_columns, merge_pieces, set_parts, to_columns, with_pieces
from .quotes import texts_of, without_quotes
from .titles import hide_titles, name_if_unnamed, opening_of

SHOWN = "chosen AND NOT deleted"
_BEYOND_THE_END = 1 << 62
_ROWS_AT_ONCE = 1000
_AT_POSITION = "chat_id = ?1 AND place = ?2"
_VERSION = "id, ending, content, parts, speaker, model, tokens, seconds, reasoning_seconds"
_MESSAGES = f"""
    SELECT id, chat_id, place, role, ending, problem, created_at, pinned,
        (SELECT count(*) FROM messages WHERE chat_id = this.chat_id AND place = this.place AND id <= this.id),
        (SELECT count(*) FROM messages WHERE chat_id = this.chat_id AND place = this.place),
        for_model, recalled, attachments, {_VERSION}
    FROM messages AS this
"""
_INSERTED = (
    *("chat_id", "place", "role", "ending", "created_at", "pinned", "attachments", "recalled"),
    *("chosen", "for_model", "content", "parts", "speaker", "model", "tokens", "seconds", "reasoning_seconds"),
)
# While a reply is written, a tab asks for the same messages again and again.
_without_quotes = lru_cache(8)(without_quotes)


class MessageStore:
    def __init__(self, database: Database, changed: Signal) -> None:
        self._database, self._changed = database, changed
        # Replies that a full disk did not let end. They are over all the same.
        self._unsaved_endings: dict[int, tuple[Ending, str | None]] = {}

    def find(self, message_id: int | None) -> StoredMessage | None:
        return next(iter(self._select("id = ?", message_id)), None)

    def shown(self, chat_id: str, *, start: int = 0, end: int | None = None, last: int = -1) -> list[StoredMessage]:
        """The chosen versions from position `start` up to `end`, oldest first, or the `last` of them."""
        where = f"chat_id = ? AND {SHOWN} AND place >= ? AND place < ? ORDER BY place DESC LIMIT ?"
        return self._select(where, chat_id, start, _BEYOND_THE_END if end is None else end, last)[::-1]

    def newest_id(self) -> int:
        with self._database.transaction() as db:
            return int(db.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()[0])

    def pinned(self, chat_id: str, end: int) -> list[StoredMessage]:
        where = f"id IN (SELECT id FROM messages WHERE chat_id = ? AND pinned AND place < ?) AND {SHOWN} ORDER BY place"
        return self._select(where, chat_id, end)

    def count(self, chat_id: str, end: int | None) -> int:
        """How many messages before the position `end` are not pinned. Each half is answered by an index of its own."""
        before = f"chat_id = ?1 AND {SHOWN} AND place < ?2"
        query = f"""SELECT (SELECT count(*) FROM messages WHERE {before})
            - (SELECT count(*) FROM messages INDEXED BY messages_pinned WHERE {before} AND pinned)"""
        with self._database.transaction() as db:
            return int(db.execute(query, [chat_id, _BEYOND_THE_END if end is None else end]).fetchone()[0])

    def said(self, chat_id: str, end: int | None = None) -> list[Said]:
        """No more than the words of the chat up to the position `end`, which is quick. Pinned messages are left out."""
        query = f"""SELECT role, coalesce(for_model, content), iif(ending IS NULL, id, 0) FROM messages
            WHERE chat_id = ? AND {SHOWN} AND place < ? AND NOT pinned ORDER BY place"""
        with self._database.transaction() as db:
            return [
                (role, text + text_of(with_pieces(db, unfinished, ())) if unfinished else text)
                for role, text, unfinished in db.execute(query, [chat_id, _BEYOND_THE_END if end is None else end])
            ]

    def with_versions(self, chat_id: str, end: int | None = None) -> list[NewMessage]:
        """The chat up to the position `end`, in the form in which it can be stored again."""
        query = f"SELECT place, for_model, {_VERSION} FROM messages WHERE chat_id = ? ORDER BY place, id"
        shown = self.shown(chat_id, end=end)
        with self._database.transaction() as db:
            positions = groupby(db.execute(query, [chat_id]), key=lambda row: row[0])
            versions = {position: [(row[1], _version(db, row[2:])) for row in rows] for position, rows in positions}
        return [
            NewMessage(
                message.role,
                [text_of(version.parts) for version in details],
                message.version - 1,
                message.created_at,
                attachments=message.attachments,
                pinned=message.pinned,
                for_model=for_model,
                details=details,
            )
            for message in shown
            for for_model, details in [zip(*versions[message.position], strict=True)]
        ]

    def add_turn(self, chat_id: str, question: NewMessage, reply: NewMessage) -> int:
        """Save the user's message and the beginning of a reply together, and return the reply's id."""
        with self._changing(chat_id) as db:
            position, is_first = _next_position(db, chat_id), opening_of(db, chat_id) is None
            insert(db, chat_id, position, [question])
            if is_first:
                name_if_unnamed(db, chat_id)
            return _add_version(db, chat_id, position + 1, reply, ending=None)

    def set_greeting(self, chat_id: str, greeting: Sequence[NewMessage]) -> None:
        """For a chat that holds nothing else. It keeps its place in the list."""
        with self._database.transaction() as db:
            db.execute("UPDATE chats SET revision = revision + 1 WHERE id = ?", [chat_id])
            db.execute("DELETE FROM messages WHERE chat_id = ?", [chat_id])
            insert(db, chat_id, 0, greeting)
        self._changed.send()

    def start_reply(self, chat_id: str, position: int | None, reply: NewMessage) -> int:
        """Begin another version at `position`, or a new message at the end."""
        with self._changing(chat_id) as db:
            return _add_version(
                db, chat_id, _next_position(db, chat_id) if position is None else position, reply, ending=None
            )

    def reopen_reply(self, reply: StoredMessage) -> None:
        with self._changing(reply.chat_id) as db:
            db.execute("UPDATE messages SET ending = NULL, problem = NULL, for_model = NULL WHERE id = ?", [reply.id])
            set_parts(db, reply.id, reply.model_parts)
        self._unsaved_endings.pop(reply.id, None)

    def rewrite_reply(self, reply_id: int, parts: Sequence[Part], for_model: str | None) -> None:
        with self._database.transaction(survive_power_loss=False) as db:
            db.execute("UPDATE messages SET for_model = ? WHERE id = ?", [for_model, reply_id])
            set_parts(db, reply_id, parts)
        self._changed.send()

    def extend_reply(self, reply_id: int, pieces: Sequence[Part]) -> None:
        with self._database.transaction(survive_power_loss=False) as db:
            add_pieces(db, reply_id, pieces)
        self._changed.send()

    def finish_reply(
        self, chat_id: str, reply_id: int, ending: Ending, problem: str | None, stats: ReplyStats | None = None
    ) -> None:
        """The `stats` are added to those that a continued reply has."""
        query = """UPDATE messages SET ending = ?, problem = ?,
            tokens = tokens + ?, seconds = seconds + ?, reasoning_seconds = reasoning_seconds + ? WHERE id = ?"""
        try:
            with self._changing(chat_id) as db:
                merge_pieces(db, reply_id)
                db.execute(query, [ending, problem, *astuple(stats or ReplyStats()), reply_id])
        except StorageError:
            self._unsaved_endings[reply_id] = ending, problem
            raise

    def edit(self, message: StoredMessage, text: str, for_model: str | None = None) -> None:
        """The new text is another version, so two tabs that edit one message lose neither. The other parts stay."""
        said = Message(message.role, text, parts=message.parts, speaker=message.speaker)
        edited = NewMessage.of(said, attachments=message.attachments, for_model=[for_model])
        with self._changing(message.chat_id) as db:
            _add_version(db, message.chat_id, message.position, edited, ending="stop")

    def choose(self, message: StoredMessage, version: int) -> None:
        wanted = f"SELECT id FROM messages WHERE {_AT_POSITION} ORDER BY id LIMIT 1 OFFSET ?3"
        offset = (version - 1) % message.versions
        with self._changing(message.chat_id) as db:
            _unchoose(db, message.chat_id, message.position)
            db.execute(
                f"UPDATE messages SET chosen = 1 WHERE id = ({wanted})", [message.chat_id, message.position, offset]
            )

    def set_pinned(self, message: StoredMessage, pinned: bool) -> None:
        with self._changing(message.chat_id) as db:
            db.execute(
                f"UPDATE messages SET pinned = ?3 WHERE {_AT_POSITION}", [message.chat_id, message.position, pinned]
            )

    def set_deleted(self, message: StoredMessage, deleted: bool) -> None:
        """Hide it and whatever quotes it, or bring them back."""
        values = [message.chat_id, message.position, time.time() if deleted else 0]
        quoting = "SELECT chat_id FROM messages WHERE id > (SELECT min(id) FROM messages WHERE {}) AND recalled != ''"
        with self._changing(message.chat_id) as db:
            db.execute(f"UPDATE messages SET deleted = ?3 WHERE {_AT_POSITION}", values)
            db.execute(
                f"UPDATE chats SET revision = revision + 1 WHERE id IN ({quoting.format(_AT_POSITION)})", values[:2]
            )
            hide_titles(db)

    def erase_removed(self, message: StoredMessage | None = None, before: float = math.inf) -> None:
        """Erase this message if it is removed, or all that were removed `before` a time."""
        where, values = (_AT_POSITION, [message.chat_id, message.position]) if message else ("deleted < ?", [before])
        query = f"SELECT chat_id, id FROM messages WHERE deleted AND {where}"
        self._database.erase(lambda db: Ids(messages=db.execute(query, values).fetchall()))

    def end_interrupted(self) -> None:
        """At the start: the replies that a crash cut short."""
        with self._database.transaction() as db:
            unfinished = [reply_id for (reply_id,) in db.execute("SELECT id FROM messages WHERE ending IS NULL")]
        try:
            if unfinished:
                with self._database.transaction() as db:
                    end_unfinished(db)
        except StorageError:
            self._unsaved_endings |= dict.fromkeys(unfinished, ("interrupted", None))

    def _select(self, where: str, *values: object) -> list[StoredMessage]:
        with self._database.transaction() as db:
            messages = [self._from_row(db, row) for row in db.execute(f"{_MESSAGES} WHERE {where}", values)]
            if not (last_quoting := max((message.id for message in messages if message.recalled), default=0)):
                return messages
            removed = texts_of(db, "deleted AND id < ?", [last_quoting])
        if not removed:
            return messages
        recalled = _without_quotes(tuple(message.recalled for message in messages), removed)
        return [replace(message, recalled=rest) for message, rest in zip(messages, recalled, strict=True)]

    def _from_row(self, db: Connection, row: tuple[Any, ...]) -> StoredMessage:
        place, state, attached, version = row[:4], row[4:12], row[12], _version(db, row[13:])
        files = tuple(Attachment(**file) for file in json.loads(attached))
        values: list[Any] = [
            *place,
            text_of(version.parts),
            version.model,
            *state,
            files,
            version.parts,
            version.speaker,
            version.stats,
        ]
        message = StoredMessage(*values)
        if unsaved := self._unsaved_endings.get(message.id):
            return replace(message, ending=unsaved[0], problem=unsaved[1])
        return message

    @contextmanager
    def _changing(self, chat_id: str) -> Iterator[Connection]:
        with self._database.transaction() as db:
            db.execute("UPDATE chats SET revision = revision + 1, updated_at = ? WHERE id = ?", [time.time(), chat_id])
            yield db
        self._changed.send()


def insert(
    db: Connection, chat_id: str, first_position: int, messages: Sequence[NewMessage], ending: Ending | None = "stop"
) -> int:
    """Each message takes a position. Returns the id of the last one's last version."""
    rows, now = [], time.time()
    for position, new in enumerate(messages, start=first_position):
        files = json.dumps([asdict(file) for file in new.attachments], ensure_ascii=False)
        shared = [chat_id, position, new.role, ending, new.created_at or now, new.pinned, files, new.recalled]
        for index, (text, for_model) in enumerate(zip_longest(new.versions, new.for_model)):
            version = new.version(index)
            said = [None if for_model == text else for_model, *to_columns(version.parts), version.speaker]
            stats = vars(version.stats or ReplyStats()).values()
            rows.append([*shared, index == new.chosen, *said, version.model, *stats])
    marks = f"({', '.join('?' * len(_INSERTED))})"
    # Many rows a statement, since the search index is written out after each.
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        db.execute(
            f"INSERT INTO messages ({', '.join(_INSERTED)}) VALUES {', '.join([marks] * len(some))}",
            [value for row in some for value in row],
        )
    return int(db.execute("SELECT last_insert_rowid()").fetchone()[0])


def _version(db: Connection, row: Sequence[Any]) -> VersionDetails:
    message_id, ending, content, listed, speaker, model, *stats = row
    parts = from_columns(content, listed)
    if ending is None:
        parts = with_pieces(db, message_id, parts)
    return VersionDetails(parts, speaker, model, ReplyStats(*stats) if any(stats) else None)


def _next_position(db: Connection, chat_id: str) -> int:
    """After deleted messages too, which Undo may bring back."""
    (last,) = db.execute("SELECT max(place) FROM messages WHERE chat_id = ?", [chat_id]).fetchone()
    return 0 if last is None else int(last) + 1


def _unchoose(db: Connection, chat_id: str, position: int) -> bool:
    """Make way for another version, and say whether the position is pinned. A stale tab may ask for a deleted one."""
    query = f"UPDATE messages SET chosen = 0, deleted = 0 WHERE {_AT_POSITION} RETURNING pinned"
    return any(pinned for (pinned,) in db.execute(query, [chat_id, position]).fetchall())


def _add_version(db: Connection, chat_id: str, position: int, new: NewMessage, ending: Ending | None) -> int:
    return insert(db, chat_id, position, [replace(new, pinned=_unchoose(db, chat_id, position))], ending)
