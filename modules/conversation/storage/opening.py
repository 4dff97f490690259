"""Opens the chats' database: creates or migrates it, recovers it if it is damaged, or else offers a copy to read."""

import logging
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ...config.storage import replacing
from ...contracts.errors import StorageError
from .backups import Backups, Damaged, check, connect, is_damage, made_at, remove
from .erased_ids import ErasedIds
from .erasure import erase
from .migrations import MIGRATIONS, migrate, version_of
from .recovery import Recovered, open_alone, recover

log = logging.getLogger(__name__)

FAULTS = (sqlite3.Error, OSError, StorageError)


@dataclass(frozen=True)
class Opened:
    connection: sqlite3.Connection
    notice: str | None = None  # what was done about damage
    read_only_because: str | None = None


class _Newer(StorageError):
    pass


class Opener:
    def __init__(self, path: Path, backups: Backups, erased_ids: ErasedIds) -> None:
        self._path, self._backups, self._erased_ids = path, backups, erased_ids

    def open_or_recover(self) -> Opened:
        with suppress(OSError):
            self._backups.clear_unfinished()
        try:
            return Opened(self.open(may_migrate=True))
        except FAULTS as error:
            if is_damage(error):
                return self._recover()
            if isinstance(error, _Newer):
                raise
            if self._backups.release_reserve():
                return self.open_or_recover()
            in_memory, cause = connect(":memory:"), error
        if not self._path.exists():
            raise cause
        try:
            with closing(open_alone(self._path)) as db:
                self._check(db)
                db.backup(in_memory)
        except sqlite3.Error as error:
            if is_damage(error):
                return self._recover()
            raise
        migrate(in_memory)
        return self._read_only(in_memory, cause)

    def open(self, may_migrate: bool) -> sqlite3.Connection:
        is_there = self._path.exists()
        # SQLite would take an empty file for a new database.
        if is_there and not self._path.stat().st_size:
            raise Damaged("the file is empty")
        if not is_there:
            if self._backups.all():
                raise Damaged("the file is missing")
            with replacing(self._path) as unfinished, closing(connect(unfinished)) as new:
                new.execute("PRAGMA synchronous = OFF")
                migrate(new)
        db = connect(self._path)
        try:
            self._check(db)
            if version_of(db) < len(MIGRATIONS):
                if not may_migrate:
                    raise StorageError(f"An older Longtalk is running on {self._path}; close it first.")
                self._backups.add(db, "upgrade-backup")
                migrate(db)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("SELECT 1 FROM chats")  # the first read sets up the WAL
        except BaseException:
            db.close()
            raise
        return db

    def _check(self, db: sqlite3.Connection) -> None:
        if version_of(db) > len(MIGRATIONS):
            raise _Newer(f"{self._path} was written by a newer Longtalk; update this one to open it.")
        check(db)

    def _recover(self) -> Opened:
        size = self._path.stat().st_size if self._path.exists() else None
        recovered = recover(self._path, self._backups.all(), self._erased_ids.read())
        db = recovered.db
        state = "was missing" if size is None else "was damaged" if size else "was empty"
        notice = f"{self._path} {state}. {_outcome(recovered)}"
        try:
            if size is not None:
                notice += f" The file is kept for a week as {self._backups.keep_damaged(self._path)}."
            with replacing(self._path) as unfinished, closing(connect(unfinished)) as new:
                db.backup(new)
                remove(self._path, ("-wal", "-shm", "-journal"))
        except FAULTS as error:
            return self._read_only(db, error, notice)
        finally:
            log.warning("%s", notice)
        db.close()
        return Opened(self.open(may_migrate=False), notice)

    def _read_only(self, in_memory: sqlite3.Connection, cause: Exception, notice: str | None = None) -> Opened:
        with in_memory:
            erase(in_memory, self._erased_ids.read())
        in_memory.execute("PRAGMA query_only = ON")
        problem = (
            f"The chats in {self._path} can be read and exported, but not changed ({str(cause).rstrip('.')}); "
            "check that the disk has room and can be written to, then start Longtalk again."
        )
        log.error("%s", problem)
        return Opened(in_memory, notice, problem)


def _outcome(recovered: Recovered) -> str:
    ids = {message_id for (message_id,) in recovered.db.execute("SELECT id FROM messages")}
    chats, pages = recovered.db.execute("SELECT (SELECT count(*) FROM chats), count(*) FROM pages").fetchone()
    words = f"Recovered: chats, {chats:,}; Notebook pages, {pages:,}; messages, {len(ids):,}"
    if not recovered.last_backup:
        return f"{words}. There was no backup, so whatever could not be read is missing."
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(made_at(recovered.last_backup)))
    return (
        f"{words}, of which {len(ids - recovered.salvaged_ids):,} from the backup of {when}. "
        "What was written since then may be missing."
    )
