"""Erases messages, chats and pages from a database, with everything in it that was derived from them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from sqlite3 import Connection
from typing import Any

from .erased_ids import Ids
from .quotes import texts_of, without_quotes
from .titles import erase_titles


@dataclass(frozen=True)
class Erased:
    chat_ids: Sequence[str] = ()  # of the chats that go whole
    message_ids: Sequence[int] = ()  # theirs too, the oldest first
    texts: Sequence[str] = ()  # of those messages: as shown, as the model read them, and with their files
    oldest_in_chats: Mapping[str, int] = field(default_factory=dict)  # of those messages, by chat


def _erase_recalled(db: Connection, erased: Erased) -> None:
    query = "SELECT id, chat_id, recalled FROM messages WHERE id > ? AND recalled != ''"
    rows = db.execute(query, [erased.message_ids[0]]).fetchall()
    for (reply_id, chat_id, old), new in zip(rows, without_quotes([row[2] for row in rows], erased.texts), strict=True):
        if new != old:
            db.execute("UPDATE messages SET recalled = ? WHERE id = ?", [new, reply_id])
            db.execute("UPDATE chats SET revision = revision + 1 WHERE id = ?", [chat_id])


# A table that derives rows from a message joins in with ON DELETE CASCADE, as drafts do, or else with an entry here.
# Each is called just before the messages are deleted, in the same transaction, and for each backup too.
DERIVED: tuple[Callable[[Connection, Erased], None], ...] = (
    lambda db, erased: erase_titles(db, erased.texts),
    _erase_recalled,
)

_CHATS = "SELECT value FROM json_each(:chats)"
_MESSAGES = f"""id IN (
    SELECT id FROM messages WHERE chat_id IN ({_CHATS})
    UNION SELECT messages.id FROM json_each(:messages) CROSS JOIN messages
    ON messages.id = json_extract(value, '$[1]') AND chat_id = json_extract(value, '$[0]')
)"""


def erase(db: Connection, ids: Ids) -> Erased | None:
    """None if none of it is here. Traces stay in the search index and the WAL until `erase_traces`."""
    values = {kind: json.dumps(each) for kind, each in asdict(ids).items()}

    def column(query: str) -> list[Any]:
        return [value for (value,) in db.execute(query, values)]

    erased = Erased(
        column(f"SELECT id FROM chats WHERE id IN ({_CHATS})"),
        column(f"SELECT id FROM messages WHERE {_MESSAGES} ORDER BY id"),
        texts_of(db, _MESSAGES, values),
        dict(db.execute(f"SELECT chat_id, min(id) FROM messages WHERE {_MESSAGES} GROUP BY chat_id", values)),
    )
    if erased.message_ids:
        db.execute(f"UPDATE messages SET deleted = 1 WHERE {_MESSAGES} AND NOT deleted", values)
        for erase_derived in DERIVED:
            erase_derived(db, erased)
        db.execute(f"DELETE FROM messages WHERE {_MESSAGES}", values)
    db.execute(f"DELETE FROM chats WHERE id IN ({_CHATS})", values)
    pages = db.execute("DELETE FROM pages WHERE id IN (SELECT value FROM json_each(:pages))", values).rowcount
    # A restored database must not give out an erased id again.
    last_id = max((message_id for _, message_id in ids.messages), default=0)
    if last_id > db.execute("SELECT total(seq) FROM sqlite_sequence WHERE name = 'messages'").fetchone()[0]:
        db.execute("DELETE FROM sqlite_sequence WHERE name = 'messages'")
        db.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?)", [last_id])
    return erased if pages or erased.chat_ids or erased.message_ids else None


def erase_traces(db: Connection) -> bool:
    """False if another connection still reads the WAL."""
    with db:
        db.execute("INSERT INTO search (search) VALUES ('optimize')")
    return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
