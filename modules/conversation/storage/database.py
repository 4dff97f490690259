"""The SQLite file that holds the chats: its transactions, its failures, and the one way of erasing from it."""

import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...config.storage import PRIVATE_FILE
from ...contracts.errors import StorageError
from .backups import RESERVE_BYTES, Backups, connect, is_damage, made_at, remove
from .erased_ids import ErasedIds, Ids
from .erasure import Erased, erase, erase_traces
from .migrations import MIGRATIONS, version_of
from .opening import FAULTS, Opened, Opener

log = logging.getLogger(__name__)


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
        self._opener = Opener(path, self.backups, self._erased_ids)
        with self._explained():
            opened = self._opener.open_or_recover() if is_sole_user else Opened(self._opener.open(may_migrate=False))
        self._connection, self.notice = opened.connection, opened.notice
        self.problem = self._read_only_because = opened.read_only_because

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
                self._notify_erased(erased)
                with suppress(StorageError):  # maintenance tries again
                    self._finish_erasing()

    def resume_erasing(self) -> None:
        """At the start: the file may be a backup that was put back by hand, or a kill have cut an erasure short."""
        with self._erasing_lock:
            with self.transaction() as db:
                if erase(db, self._erased_ids.read()):
                    self._erasing.touch(PRIVATE_FILE)
            if self._erasing.exists():
                self._notify_erased(Erased())
                self._finish_erasing()

    def maintain(self, backup_seconds: float) -> None:
        """Back up what has changed, unless the last backup is younger than `backup_seconds`."""
        with self._erasing_lock, suppress(*FAULTS):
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
                self._connection, self._read_only_because = self._opener.open(may_migrate=True), None

    def _back_up(self) -> None:
        try:
            with closing(connect(self._path)) as own:  # so that the chat does not wait for it
                self.backups.add(own)
        except FAULTS as error:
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

    def _notify_erased(self, erased: Erased) -> None:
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
