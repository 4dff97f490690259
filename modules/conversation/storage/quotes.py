"""Finds the lines of recalled text that quote a message, though an extension has cut it up and filled in names."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from sqlite3 import Connection
from typing import Any

from ...contracts.messages import reasoning_of
from ..characters import macros
from ..records import Attachment, with_attachments
from .parts import from_columns

# Chinese and Japanese have no spaces, so each of their characters counts as a word, as each emoji does.
_WORD = re.compile(r"[^\W\u2e80-\U0010ffff]+|[\u2e80-\U0010ffff]")
_SPEAKER = re.compile(r"^- (.{1,80}?: )?")
_LONGEST_NGRAM = 3
# A word of this length, such as a key, may be a piece of one that was cut.
_LONG_WORD = 32

Ngram = tuple[str, ...]


def texts_of(db: Connection, where: str, values: Any = ()) -> tuple[str, ...]:
    """Each form of these messages' words: as shown, as the model reads them, with files, files' names, reasoning."""
    texts: list[str] = []
    query = f"SELECT content, coalesce(for_model, content), attachments, parts FROM messages WHERE {where}"
    for content, for_model, attached, listed in db.execute(query, values):
        files = [Attachment(**file) for file in json.loads(attached)]
        texts += [content, for_model, with_attachments(for_model, files), *(file.name for file in files)]
        texts += filter(None, [reasoning_of(from_columns(content, listed))])
    return tuple(dict.fromkeys(texts))


def without_quotes(recalled: Sequence[str], texts: Collection[str]) -> list[str]:
    words_of = {line: _words(_SPEAKER.sub("", line)) for line in {line for each in recalled for line in _lines(each)}}
    if not words_of:
        return list(recalled)
    quotes = _mostly_in(texts, {line: _ngrams_of(words, len(words)) for line, words in words_of.items()})
    # One name that was filled in would spoil every long n-gram of a short line.
    if with_names := [text for text in texts if macros.fill(text, char="", user="") != text]:
        short = {line: _ngrams_of(words, 1 + len(words) // 8) for line, words in words_of.items()}
        quotes |= _mostly_in(with_names, short)
    whole = "\n".join(texts).casefold()
    quotes |= {line for line, words in words_of.items() for word in words if len(word) >= _LONG_WORD and word in whole}

    def rest_of(each: str) -> str:
        if quotes.isdisjoint(_lines(each)):
            return each
        kept = [line for line in each.split("\n") if line not in quotes]
        return "\n".join(kept) if any(line.startswith("- ") for line in kept) else ""

    return [*map(rest_of, recalled)]


def _mostly_in(texts: Collection[str], ngrams_of: dict[str, set[Ngram]]) -> set[str]:
    wanted, found = set[Ngram]().union(*ngrams_of.values()), set[Ngram]()
    sizes = set(map(len, wanted))
    for words in map(_words, texts):
        for size in sizes:
            found |= wanted.intersection(_ngrams(words, size))
    return {line for line, ngrams in ngrams_of.items() if 2 * len(ngrams & found) > len(ngrams)}


def _lines(recalled: str) -> list[str]:
    """The first is a heading."""
    return recalled.split("\n")[1:]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _ngrams_of(words: Sequence[str], size: int) -> set[Ngram]:
    return set(_ngrams(words, min(_LONGEST_NGRAM, size)))


def _ngrams(words: Sequence[str], size: int) -> Iterator[Ngram]:
    return zip(*(words[start:] for start in range(size)), strict=False)
