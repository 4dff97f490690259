"""Lets the model remember turns that have left its view, when they bear on your message."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from longtalk.plugins import BadInput, Erased, Host, Moment, Said

from .embedder import Embedder, EmbedderFailed, Vectors
from .index import Index
from .vector_store import VectorStore

params: dict[str, Any] = {
    "display_name": "Long-term memory",
    "model": "sentence-transformers/all-MiniLM-L6-v2",
    "share": 0.25,
    "other_chats": False,
}
labels = {
    "other_chats": ("Also recall other chats with this character", ""),
    "share": ("Share of the prompt", "For what is recalled: above 0, and at most 0.5. From the next start."),
    "model": ("Embedding model", "A sentence-transformers model, from the next start. Empty uses keywords alone."),
}

HEADING = "From earlier in this conversation:"
MAX_PASSAGES = 12
REMEMBERED_CHATS = 3
# A question waits for the batch that is being embedded, so batches are small.
BATCH_PASSAGES = 8
QUESTION_SECONDS = 2
QUESTION_CHARACTERS = 1000


def validate_params(params: dict[str, Any]) -> None:
    if not (isinstance(params["share"], int | float) and 0 < params["share"] <= 0.5):
        raise BadInput("The share of the prompt must be above 0 and at most 0.5.")
    if not isinstance(params["model"], str):
        raise BadInput("The embedding model must be a name, or empty for keywords alone.")


def setup(host: Host) -> None:
    memory = Memory(host)
    host.add_context(memory.recall, heading=HEADING, share=params["share"], prepare=memory.prepare)
    host.add_route("/status", memory.status)
    host.on_erase(memory.erase)
    host.on_close(memory.close)


class Memory:
    def __init__(self, host: Host) -> None:
        self._host, self._store = host, VectorStore(host.derived_folder() / "vectors.sqlite3")
        for earlier in host.data_folder().glob("vectors.sqlite3*"):  # these cannot be traced to their messages
            earlier.unlink()
        self._embedder = Embedder(model) if (model := params["model"].strip()) else None
        self._index_of = lru_cache(REMEMBERED_CHATS)(lambda _key: Index())
        self._embedding: set[Index] = set()
        # Held to store a vector or to erase, so that none is stored after its message was erased.
        self._storing = threading.Lock()

    def recall(self, moment: Moment) -> list[str]:
        embedder, question = self._embedder, moment.question[-QUESTION_CHARACTERS:]
        asked = embedder.embed([question]) if embedder and embedder.is_ready else None
        index, messages = self._update_index(moment)
        embedding: Vectors | None = None
        with suppress(TimeoutError, CancelledError), self._falling_back():
            embedding = asked.result(QUESTION_SECONDS)[0] if asked else None
        return index.search(messages, question, embedding, MAX_PASSAGES)

    def prepare(self, moment: Moment) -> None:
        self._update_index(moment)

    def status(self) -> dict[str, int]:
        return {"waiting": sum(len(index.waiting()) or 1 for index in list(self._embedding))}

    def erase(self, erased: Erased) -> None:
        with self._storing:
            self._index_of.cache_clear()
            self._embedding.clear()
            self._store.erase(erased.chat_ids, erased.texts)

    def close(self) -> None:
        embedder, self._embedder = self._embedder, None
        if embedder:
            embedder.close()
        with self._storing:
            self._embedding.clear()
            self._store.close()

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except EmbedderFailed as failure:
            embedder, self._embedder = self._embedder, None
            if embedder:
                embedder.close()
                self._host.warn(f"{failure}. Until the next start, it recalls by keywords alone.")

    def _update_index(self, moment: Moment) -> tuple[Index, Sequence[Said]]:
        messages = [*self._of_other_chats(moment.chat_id), *moment.forgotten()]
        index = self._index_of(moment.chat_id or tuple(messages[:1]))  # a client of the API names no chat
        is_new = index.is_empty
        index.add(messages, moment.as_read)
        if self._embedder and index not in self._embedding and index.waiting():
            self._embedding.add(index)
            arguments = (self._embedder, index, moment.chat_id, is_new)
            threading.Thread(target=self._embed_the_rest, args=arguments, daemon=True).start()
        return index, messages

    def _of_other_chats(self, chat_id: str | None) -> list[Said]:
        chats = {chat.id: chat for chat in self._host.chats()} if params["other_chats"] else {}
        if not (own := chats.pop(chat_id or "", None)):
            return []
        alike = [chat for chat in chats.values() if chat.character_id == own.character_id]
        return [said for chat in alike for said in self._host.words_of(chat)]

    def _embed_the_rest(self, embedder: Embedder, index: Index, chat_id: str | None, is_new: bool) -> None:
        """The API's conversations are their clients' to keep, so nothing of them is stored."""
        # It ends early when Longtalk stops or the disk is full, and the next message starts it again.
        with suppress(CancelledError, RuntimeError, sqlite3.Error), self._falling_back():
            if chat_id and is_new:
                index.set_vectors(self._store.keep_only(chat_id, embedder.model, index.waiting()))
            if not embedder.is_ready:
                embedder.embed([""]).result()
            while index in self._embedding and (batch := index.waiting()[:BATCH_PASSAGES]):
                vectors = dict(zip(batch, embedder.embed(batch).result(), strict=True))
                index.set_vectors(vectors)
                with self._storing:
                    if chat_id and index in self._embedding:
                        self._store.add(chat_id, embedder.model, vectors, index.sources)
        self._embedding.discard(index)
