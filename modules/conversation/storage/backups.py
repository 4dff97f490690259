"""Copies of the chats' database, and the damaged files that are kept beside them. Each expires after a week."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from errno import ENOSPC
from pathlib import Path

from ...config.storage import PRIVATE_FOLDER, replacing, write_whole

EXPIRY_SECONDS = 7 * 24 * 3600
RESERVE_BYTES = 2 << 20
# Drafts change all the time, and one that was sent or cleared must not come back.
DRAFT_TABLES = ("drafts", "draft_files", "open_edits")

_TIME = "%Y%m%dT%H%M%S.%fZ"


class Backups:
    """A file is named TIME-KIND.sqlite3, since erasing from it must not make it younger."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reserve = folder / "reserve"

    def all(self, kind: str = "*backup") -> list[Path]:
        """The newest first."""
        return sorted(filter(made_at, self.folder.glob(f"*-{kind}.sqlite3")), reverse=True)

    def add(self, db: sqlite3.Connection, kind: str = "backup") -> None:
        """Only a sound copy takes the place of an older one. The two newest stay, and the oldest."""
        (size,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        if not self._has_room_for(size):
            raise OSError(ENOSPC, "the disk has no room for a backup")
        with replacing(self._new_path(kind)) as unfinished, closing(connect(unfinished)) as copy:
            db.backup(copy)
            copy.execute("PRAGMA journal_mode = OFF")
            check(copy)
            with copy:
                for (table,) in copy.execute("SELECT name FROM sqlite_master").fetchall():
                    if table in DRAFT_TABLES:
                        copy.execute(f"DELETE FROM {table}")
        for old in self.all(kind)[2:-1]:
            remove(old)

    def keep_damaged(self, path: Path) -> Path:
        """With its WAL. They are copied, so that a kill during the recovery leaves them where they were."""
        kept = self._new_path("damaged")
        for suffix in ("", "-wal"):
            if (file := Path(f"{path}{suffix}")).exists():
                write_whole(Path(f"{kept}{suffix}"), file.read_bytes())
        return kept

    def expire(self) -> None:
        for path in self.all("*"):
            if time.time() - made_at(path) > EXPIRY_SECONDS:
                remove(path)

    def clear_unfinished(self) -> None:
        for path in self.folder.glob(".unfinished-*"):
            path.unlink()

    def keep_reserve(self) -> None:
        """Even deleting takes room on the disk, so some is held for that. Random bytes cannot be compressed away."""
        if not self._reserve.exists() and self._has_room_for(RESERVE_BYTES):
            write_whole(self._reserve, os.urandom(RESERVE_BYTES))

    def release_reserve(self) -> bool:
        with suppress(OSError):
            self._reserve.unlink()
            return True
        return False

    def release_oldest(self) -> bool:
        with suppress(OSError, IndexError):
            remove(self.all()[-1])
            return True
        return False

    def _has_room_for(self, size: int) -> bool:
        """Without taking the last of it from the chats themselves."""
        return shutil.disk_usage(self.folder.parent).free > size + 2 * RESERVE_BYTES

    def _new_path(self, kind: str) -> Path:
        self.folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
        return self.folder / f"{datetime.fromtimestamp(time.time(), UTC).strftime(_TIME)}-{kind}.sqlite3"


def made_at(path: Path) -> float:
    """0 for a file that someone else has named."""
    with suppress(ValueError):
        return datetime.strptime(path.name.partition("-")[0], _TIME).replace(tzinfo=UTC).timestamp()
    return 0


def connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")
    return db


class Damaged(sqlite3.DatabaseError):
    pass


def check(db: sqlite3.Connection) -> None:
    """Reads every page, and raises an error for which `is_damage` holds."""
    if db.execute("SELECT CAST(quick_check AS BLOB) FROM pragma_quick_check").fetchone() != (b"ok",):
        raise Damaged("database disk image is malformed")


def is_damage(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, Damaged) or name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def remove(path: Path, suffixes: tuple[str, ...] = ("-wal", "-shm", "-journal", "")) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
