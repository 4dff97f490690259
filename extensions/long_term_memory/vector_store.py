"""Keeps the passages' vectors from one run to the next. It holds no text, and can be deleted at any time."""

import hashlib
import sqlite3
import threading
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from .embedder import Vectors


class VectorStore:
    def __init__(self, file: Path) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(file, check_same_thread=False)
        self._db.executescript(
            """
            PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
            CREATE TABLE IF NOT EXISTS vectors (
                chat TEXT, digest BLOB, source BLOB, vector BLOB, PRIMARY KEY (chat, digest)
            );
            CREATE INDEX IF NOT EXISTS vectors_by_source ON vectors (source);
            """
        )

    def keep_only(self, chat_id: str, model: str, passages: Collection[str]) -> dict[str, Vectors]:
        """Forget the chat's other vectors, and return those that are known of these passages."""
        wanted = {_digest(model, passage): passage for passage in passages}
        with self._lock, self._db:
            rows = self._db.execute("SELECT digest, vector FROM vectors WHERE chat = ?", [chat_id]).fetchall()
            stale = [(chat_id, digest) for digest, _ in rows if digest not in wanted]
            self._db.executemany("DELETE FROM vectors WHERE chat = ? AND digest = ?", stale)
        return {wanted[digest]: np.frombuffer(vector, np.float32) for digest, vector in rows if digest in wanted}

    def add(self, chat_id: str, model: str, vectors: Mapping[str, Vectors], sources: Mapping[str, str]) -> None:
        """`sources` has the text of the message that each passage was cut from."""
        rows = [
            (chat_id, _digest(model, passage), _digest(sources[passage]), vector.tobytes())
            for passage, vector in vectors.items()
        ]
        with self._lock, self._db:
            self._db.executemany("REPLACE INTO vectors VALUES (?, ?, ?, ?)", rows)

    def erase(self, chat_ids: Collection[str], texts: Collection[str]) -> None:
        """The vectors of these chats, and of these messages in whichever chat they were recalled."""
        with self._lock:
            with self._db:
                self._db.executemany("DELETE FROM vectors WHERE chat = ?", [(chat_id,) for chat_id in chat_ids])
                self._db.executemany("DELETE FROM vectors WHERE source = ?", [(_digest(text),) for text in texts])
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _digest(*texts: str) -> bytes:
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=16).digest()
