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
            CREATE TABLE IF NOT EXISTS vectors (chat TEXT, digest BLOB, vector BLOB, PRIMARY KEY (chat, digest));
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

    def add(self, chat_id: str, model: str, vectors: Mapping[str, Vectors]) -> None:
        rows = [(chat_id, _digest(model, passage), vector.tobytes()) for passage, vector in vectors.items()]
        with self._lock, self._db:
            self._db.executemany("REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    def forget_chats_but(self, chat_ids: Collection[str]) -> None:
        with self._lock, self._db:
            gone = [row for row in self._db.execute("SELECT DISTINCT chat FROM vectors") if row[0] not in chat_ids]
            self._db.executemany("DELETE FROM vectors WHERE chat = ?", gone)


def _digest(model: str, passage: str) -> bytes:
    return hashlib.blake2b(f"{model}\0{passage}".encode(), digest_size=16).digest()
