"""Builds a sound database in memory from whatever rows can still be read, and fills in the rest from backups."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from .backups import DRAFT_TABLES, connect
from .erased_ids import Ids
from .erasure import erase, erase_traces
from .migrations import MIGRATIONS, migrate, version_of
from .parts import end_unfinished

TABLES = ("chats", "messages", "pieces", "pages", "passages", *DRAFT_TABLES)
# After this many row ids in a row that cannot be read, the rest of a table is taken for lost.
MAX_MISSES = 100_000

# Rows from different times, some of them without their neighbours, are made to agree.
_MENDING = """
    INSERT INTO chats (id, title, created_at, updated_at)
        SELECT chat_id, 'Recovered chat', min(created_at), max(created_at) FROM messages
        WHERE chat_id NOT IN (SELECT id FROM chats) GROUP BY chat_id;
    UPDATE messages SET deleted = 1 WHERE (chat_id, place) IN removed;
    DROP TABLE removed;
    UPDATE messages SET chosen = 1 WHERE id IN (
        SELECT max(id) FROM messages WHERE NOT deleted GROUP BY chat_id, place HAVING NOT total(chosen)
    );
    DELETE FROM passages WHERE page_id NOT IN (SELECT id FROM pages);
    INSERT OR IGNORE INTO passages SELECT id, '', NULL FROM pages;
    DELETE FROM drafts WHERE chat_id NOT IN (SELECT id FROM chats);
    DELETE FROM draft_files WHERE draft_id NOT IN (SELECT id FROM drafts);
    DELETE FROM open_edits WHERE message_id NOT IN (SELECT id FROM messages);
    PRAGMA foreign_keys = ON;
"""


@dataclass(frozen=True)
class Recovered:
    db: Connection
    last_backup: Path | None  # the newest of those that could be read
    salvaged_ids: set[int]  # of the messages that the damaged file itself gave


def recover(damaged: Path, backups: Sequence[Path], erased: Ids) -> Recovered:
    """Of two copies of a row, the one from the earlier file in the list stays."""
    db = _empty(len(MIGRATIONS))
    _add_file(db, damaged, TABLES)
    salvaged_ids = {message_id for (message_id,) in db.execute("SELECT id FROM messages")}
    db.execute("CREATE TEMP TABLE removed AS SELECT chat_id, place FROM messages WHERE deleted")
    tables = [table for table in TABLES if table not in DRAFT_TABLES]
    readable = [backup for backup in backups if _add_file(db, backup, tables)]
    db.execute("UPDATE messages SET attachments = '[]' WHERE NOT json_valid(attachments)")
    erase(db, erased)
    db.executescript(_MENDING)
    erase_traces(db)
    return Recovered(db, next(iter(readable), None), salvaged_ids)


def _empty(version: int) -> Connection:
    db = connect(":memory:")
    db.execute("PRAGMA foreign_keys = OFF")
    migrate(db, version)
    return db


def _add_file(db: Connection, path: Path, tables: Sequence[str]) -> bool:
    """Whether it could be opened."""
    if not (path.exists() and path.stat().st_size):
        return False
    with suppress(sqlite3.Error, UnicodeError), closing(open_alone(path)) as source:
        source.execute("PRAGMA writable_schema = ON")  # or a file that was cut short is refused whole
        if (version := version_of(source)) >= len(MIGRATIONS):
            _add_rows(db, source, tables)
        else:
            with closing(_empty(version)) as older:
                _add_rows(older, source, tables)
                migrate(older)
                _add_rows(db, older, tables)
        _end_replies(db)
        return True
    return False


def _end_replies(db: Connection) -> None:
    """After each file, since its pieces belong to a reply only as that file has it."""
    with db:
        db.execute("UPDATE messages SET parts = NULL WHERE parts NOT NULL AND NOT json_valid(parts)")
        db.execute("DELETE FROM pieces WHERE NOT json_valid(parts)")
        end_unfinished(db)
        db.execute("DELETE FROM pieces")


def open_alone(path: Path) -> Connection:
    """It reads the WAL without the file that connections share, for which a full disk has no room."""
    db = sqlite3.connect(path)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def _add_rows(db: Connection, source: Connection, tables: Sequence[str]) -> None:
    with db:
        for table in tables:
            if not (columns := [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]):
                continue
            names, marks = ", ".join(columns), ", ".join("?" * len(columns))
            insert = f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({marks})"
            for row in _readable_rows(source, table, names):
                if not db.execute(insert, row).rowcount and table == "messages" and "chosen" in columns:
                    row[columns.index("chosen")] = False  # another version has been chosen since
                    db.execute(insert, row)


def _readable_rows(source: Connection, table: str, names: str) -> Iterator[list[object]]:
    """Each row is looked up afresh, which steps over a damaged page where a scan would end."""
    query = f"SELECT rowid, {names} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
    wanted = misses = 0
    while misses < MAX_MISSES:
        try:
            row = source.execute(query, [wanted]).fetchone()
        except sqlite3.Error, UnicodeError, OverflowError:
            wanted, misses = wanted + 1, misses + 1
            continue
        if row is None or row[0] < wanted:
            return
        wanted, misses = row[0] + 1, 0
        yield list(row[1:])
