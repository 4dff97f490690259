"""One chat's forgotten messages, cut into passages that can be found by their words and by their meaning."""

import re
import sqlite3
import textwrap
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

import numpy as np
from longtalk.plugins import Said

from .embedder import Vectors

PASSAGE_CHARACTERS = 300
MAX_QUERY_WORDS = 48
KEYWORD_HITS = 200
# A score is the cosine, plus this much for the passage that has the question's words best.
KEYWORD_WEIGHT = 0.15
# Below this, a passage is more likely to mislead than to help.
LEAST_SCORE = 0.2
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")  # noqa: RUF001


class Index:
    """It is told each time which messages count, so one that was edited or deleted is never found again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passages: list[tuple[str, str]] = []  # speaker and text
        self.sources: dict[str, str] = {}  # the text of the message that each passage was cut from
        self._rows_of: dict[Said, range] = {}
        self._vectors: Vectors | None = None  # a row of zeros until a passage is embedded
        self._waiting: dict[str, list[int]] = {}
        self._words = sqlite3.connect(":memory:", check_same_thread=False)
        self._words.execute("CREATE VIRTUAL TABLE words USING fts5 (text, content = '', tokenize = 'porter unicode61')")

    @property
    def is_empty(self) -> bool:
        return not self._rows_of

    def add(self, messages: Sequence[Said], as_read: Callable[[Said], tuple[str, str]]) -> None:
        with self._lock, self._words:
            # What the user said is asked about most, so it is embedded first.
            new = sorted(
                {said: None for said in messages if said not in self._rows_of}, key=lambda said: said[0] != "user"
            )
            for said in new:
                (speaker, text), first = as_read(said), len(self._passages)
                for row, passage in enumerate(_passages_of(text), start=first):
                    self._passages.append((speaker, passage))
                    self.sources[passage] = said[1]
                    self._waiting.setdefault(passage, []).append(row)
                    self._words.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [row, passage])
                self._rows_of[said] = range(first, len(self._passages))

    def waiting(self) -> list[str]:
        """The passages that have no vector yet."""
        with self._lock:
            return list(self._waiting)

    def set_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        with self._lock:
            for passage, vector in vectors.items():
                self._with_room_for_all(len(vector))[self._waiting.pop(passage, [])] = vector

    def search(self, messages: Sequence[Said], question: str, embedding: Vectors | None, count: int) -> list[str]:
        """The best passages of `messages`, each after its speaker's name. Without an `embedding`, by keywords alone."""
        with self._lock:
            scores = KEYWORD_WEIGHT * self._keyword_scores(question)
            by_keywords = scores > 0
            if embedding is not None and self._vectors is not None:
                scores += self._with_room_for_all(len(embedding))[: len(scores)] @ embedding
                is_waiting = np.zeros(len(scores), bool)
                is_waiting[[*chain.from_iterable(self._waiting.values())]] = True
                is_good = (scores >= LEAST_SCORE) | (is_waiting & by_keywords)
            else:
                is_good = by_keywords
            rows = np.fromiter(chain.from_iterable(map(self._rows_of.__getitem__, messages)), np.intp)
            rows = np.unique(rows[is_good[rows]])
            best = rows[np.argsort(-scores[rows], kind="stable")[:count]]
            return list(dict.fromkeys(": ".join(self._passages[row]) for row in best))

    def _keyword_scores(self, question: str) -> Vectors:
        """From 0 to 1."""
        scores = np.zeros(len(self._passages), np.float32)
        if words := list(dict.fromkeys(re.findall(r"\w+", question.lower())))[-MAX_QUERY_WORDS:]:
            query = " OR ".join(f'"{word}"' for word in words)
            hits = self._words.execute(
                "SELECT rowid, -rank FROM words(?) ORDER BY rank LIMIT ?", [query, KEYWORD_HITS]
            ).fetchall()
            for row, score in hits:
                scores[row] = score / hits[0][1]
        return scores

    def _with_room_for_all(self, width: int) -> Vectors:
        old = np.zeros((0, width), np.float32) if self._vectors is None else self._vectors
        if len(old) < len(self._passages):
            self._vectors = np.concatenate(
                [old, np.zeros((len(self._passages) * 5 // 4 - len(old), width), np.float32)]
            )
        return old if self._vectors is None else self._vectors


def _passages_of(text: str) -> list[str]:
    """Whole sentences where they fit."""
    passages: list[str] = []
    for sentence in filter(str.strip, SENTENCE_END.split(text)):
        for piece in textwrap.wrap(sentence, PASSAGE_CHARACTERS) if len(sentence) > PASSAGE_CHARACTERS else [sentence]:
            if passages and len(passages[-1]) + len(piece) < PASSAGE_CHARACTERS:
                passages[-1] += f" {piece}"
            else:
                passages.append(piece)
    return passages
