"""The SQLite file that holds the chats: its versions, its failures, and the one way of erasing from it."""

import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...config.storage import PRIVATE_FILE, replacing
from ...contracts.errors import StorageError
from .backups import RESERVE_BYTES, Backups, Damaged, check, connect, is_damage, made_at, remove
from .erased_ids import ErasedIds, Ids
from .erasure import Erased, erase, erase_traces
from .migrations import MIGRATIONS, migrate, version_of
from .recovery import Recovered, open_alone, recover

log = logging.getLogger(__name__)

_FAULTS = (sqlite3.Error, OSError, StorageError)


class Database:
    def __init__(self, path: Path, *, is_sole_user: bool = True) -> None:
        """Only the sole user of the folder may migrate or recover the file, which a running server has open."""
        # Why the last change failed, until one succeeds.
        self.problem: str | None = None
        # What was done about damage, until the user has read it.
        self.notice: str | None = None
        # For what is derived from messages and kept elsewhere.
        self.on_erase: list[Callable[[Erased], object]] = []
        self.backups = Backups(path.with_name(f"{path.stem}-backups"))
        self._path, self._erased_ids = path, ErasedIds(path.with_name(f"{path.stem}-erased.txt"))
        # There from the start of an erasure until its last trace is gone, so that a kill cannot leave one.
        self._erasing = path.with_name(f".{path.stem}-erasing")
        self._lock, self._erasing_lock = threading.Lock(), threading.RLock()
        self._read_only_because: str | None = None
        self._backup_fault: str | None = None
        with self._explained():
            self._connection = self._open_or_recover() if is_sole_user else self._open(may_migrate=False)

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

    def erase(self, select: Callable[[sqlite3.Connection], Ids], *, at_any_cost: bool = False) -> None:
        """Erase for good what `select` names. On a full disk, backups make room for it `at_any_cost`."""
        with self._erasing_lock:
            while True:
                try:
                    if at_any_cost:
                        self._reopen()
                    erased = self._erase(select)
                    break
                except StorageError as error:
                    may_cost_a_backup = at_any_cost and self._is_disk_full(error)
                    if not (self.backups.release_reserve() or (may_cost_a_backup and self.backups.release_oldest())):
                        raise
            if erased:
                self._tell_of(erased)
                with suppress(StorageError):  # maintenance tries again
                    self._finish_erasing()

    def resume_erasing(self) -> None:
        """At the start: the file may be a backup that was put back by hand, or a kill have cut an erasure short."""
        with self._erasing_lock:
            with self.transaction() as db:
                if erase(db, self._erased_ids.read()):
                    self._erasing.touch(PRIVATE_FILE)
            if self._erasing.exists():
                self._tell_of(Erased())
                self._finish_erasing()

    def maintain(self, backup_seconds: float) -> None:
        """Back up what has changed, unless the last backup is younger than `backup_seconds`."""
        with self._erasing_lock, suppress(*_FAULTS):
            self.backups.expire()
            if self._erasing.exists():
                self._finish_erasing()
            self.backups.keep_reserve()
            last = max(map(made_at, self.backups.all("backup")), default=0)
            files = [file.stat() for file in (self._path, Path(f"{self._path}-wal")) if file.exists()]
            is_changed = any(file.st_size and file.st_mtime > last - 1 for file in files)
            if is_changed and not self._read_only_because and abs(time.time() - last) >= backup_seconds:
                self._back_up()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _is_disk_full(self, error: StorageError) -> bool:
        is_said = getattr(error.__cause__, "sqlite_errorname", "") == "SQLITE_FULL"
        return is_said or shutil.disk_usage(self._path.parent).free < RESERVE_BYTES

    def _reopen(self) -> None:
        """The file itself, in place of a copy that could only be read."""
        with self._lock, self._explained():
            if self._read_only_because:
                self._connection, self._read_only_because = self._open(may_migrate=True), None

    def _back_up(self) -> None:
        try:
            with closing(connect(self._path)) as own:  # so that the chat does not wait for it
                self.backups.add(own)
        except _FAULTS as error:
            fault = f"The chats could not be backed up ({str(error).rstrip('.')}); {_remedy(error)}."
            if fault != self._backup_fault:
                log.warning("%s", fault)
                if is_damage(error):  # the sooner they are recovered, the more of it the last backup holds
                    self.notice = fault
            self._backup_fault = fault

    def _erase(self, select: Callable[[sqlite3.Connection], Ids]) -> Erased | None:
        with self.transaction() as db:
            if not (ids := select(db)):
                return None
            self._erasing.touch(PRIVATE_FILE)
            with self._erased_ids.adding(ids):
                erased = erase(db, ids)
                db.commit()
        self.problem = None
        return erased

    def _tell_of(self, erased: Erased) -> None:
        for listener in self.on_erase:
            listener(erased)

    def _finish_erasing(self) -> None:
        with self.transaction() as db:
            is_done = erase_traces(db)
        with self._explained():
            ids = self._erased_ids.read()
            for backup in self.backups.all():
                _erase_from_backup(backup, ids)
            if is_done:
                self._erasing.unlink(missing_ok=True)

    def _open_or_recover(self) -> sqlite3.Connection:
        with suppress(OSError):
            self.backups.clear_unfinished()
        try:
            return self._open(may_migrate=True)
        except _FAULTS as error:
            if is_damage(error):
                return self._recover()
            if isinstance(error, _Newer):
                raise
            if self.backups.release_reserve():
                return self._open_or_recover()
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
        return self._for_reading(in_memory, cause)

    def _open(self, may_migrate: bool) -> sqlite3.Connection:
        is_there = self._path.exists()
        # SQLite would take an empty file for a new database.
        if is_there and not self._path.stat().st_size:
            raise Damaged("the file is empty")
        if not is_there:
            if self.backups.all():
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
                self.backups.add(db, "upgrade-backup")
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

    def _recover(self) -> sqlite3.Connection:
        size = self._path.stat().st_size if self._path.exists() else None
        recovered = recover(self._path, self.backups.all(), self._erased_ids.read())
        db = recovered.db
        state = "was missing" if size is None else "was damaged" if size else "was empty"
        self.notice = f"{self._path} {state}. {_outcome(recovered)}"
        try:
            if size is not None:
                self.notice += f" The file is kept for a week as {self.backups.keep_damaged(self._path)}."
            with replacing(self._path) as unfinished, closing(connect(unfinished)) as new:
                db.backup(new)
                remove(self._path, ("-wal", "-shm", "-journal"))
        except _FAULTS as error:
            return self._for_reading(db, error)
        finally:
            log.warning("%s", self.notice)
        db.close()
        return self._open(may_migrate=False)

    def _for_reading(self, in_memory: sqlite3.Connection, cause: Exception) -> sqlite3.Connection:
        with in_memory:
            erase(in_memory, self._erased_ids.read())
        in_memory.execute("PRAGMA query_only = ON")
        self.problem = self._read_only_because = (
            f"The chats in {self._path} can be read and exported, but not changed ({str(cause).rstrip('.')}); "
            "check that the disk has room and can be written to, then start Longtalk again."
        )
        log.error("%s", self.problem)
        return in_memory

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.problem = (
                self._read_only_because or f"The chats in {self._path} cannot be used ({error}); {_remedy(error)}."
            )
            raise StorageError(self.problem) from error


def _remedy(error: Exception) -> str:
    if is_damage(error):
        return "close Longtalk and start it again, which recovers them"
    return "check that the disk has room and can be written to"


class _Newer(StorageError):
    pass


def _erase_from_backup(path: Path, ids: Ids) -> None:
    """One from before an upgrade stays as it is until it expires. One that cannot be written to goes."""
    try:
        with closing(connect(path)) as db:
            if version_of(db) == len(MIGRATIONS):
                with db:
                    erase(db, ids)
                erase_traces(db)
    except sqlite3.Error:
        remove(path)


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
