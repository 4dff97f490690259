"""The SQLite file that holds the chats: its versions and its failures."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..contracts.errors import StorageError
from .migrations import MIGRATIONS


class Database:
    def __init__(self, path: Path) -> None:
        # Why the last change failed, until one succeeds.
        self.problem: str | None = None
        # What was done about damage, until the user has read it.
        self.notice: str | None = None
        self._path = path
        self._lock = threading.Lock()
        with self._explained():
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._migrate()
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
            )

    @contextmanager
    def transaction(self, *, survive_power_loss: bool = True) -> Iterator[sqlite3.Connection]:
        """Every commit survives a crash of the program; waiting for the disk as well is optional."""
        with self._lock, self._explained():
            with self._connection:
                self._connection.execute(f"PRAGMA synchronous = {'FULL' if survive_power_loss else 'NORMAL'}")
                yield self._connection
                is_change = self._connection.in_transaction
            if is_change:
                self.problem = None

    def erase_traces(self, *, of_messages: bool = True) -> None:
        """What was deleted lingers in the log, and a message in the search index as well."""
        if of_messages:
            with self.transaction() as db:
                db.execute("INSERT INTO search (search) VALUES ('optimize')")
        with self.transaction() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _migrate(self) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise StorageError(f"{self._path} was written by a newer Longtalk; update this one to open it.")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            self._connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            damaged = getattr(error, "sqlite_errorname", None) in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            remedy = (
                "restore it from a backup, or move it aside"
                if damaged
                else "check that the disk has room and can be written to"
            )
            self.problem = f"The chats in {self._path} cannot be used ({error}); {remedy}."
            raise StorageError(self.problem) from error
