"""The work on the chats' database that nobody asks for: erasing what can no longer be undone, and backups."""

import threading
import time
from contextlib import suppress

from ...contracts.errors import StorageError
from .database import Database
from .messages import MessageStore

UNDO_SECONDS = 600
BACKUP_SECONDS = 600
ROUND_SECONDS = 60


class Maintenance:
    """No failure here stops Longtalk: on a full disk, the chats can still be read."""

    def __init__(self, database: Database, messages: MessageStore) -> None:
        self._database, self._messages, self._closing = database, messages, threading.Event()
        with suppress(StorageError):
            database.resume_erasing()
        messages.end_interrupted()
        self._erase(undo_seconds=None)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._erase(undo_seconds=None)
        self._database.maintain(backup_seconds=0)

    def _run(self) -> None:
        self._database.maintain(BACKUP_SECONDS)
        while not self._closing.wait(ROUND_SECONDS):
            self._erase(UNDO_SECONDS)
            self._database.maintain(BACKUP_SECONDS)

    def _erase(self, undo_seconds: float | None) -> None:
        with suppress(StorageError):
            self._messages.erase_removed(before=float("inf") if undo_seconds is None else time.time() - undo_seconds)
