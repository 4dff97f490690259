"""Finds messages in every chat. The index narrows them down, and the text itself decides."""

import re
from dataclasses import dataclass
from itertools import product

from ...contracts.errors import BadInput
from .database import Database
from .messages import SHOWN

MAX_QUERY_CHARACTERS = 500
CHARACTERS_BEFORE, CHARACTERS_AFTER = 24, 80
# The index and LIKE stop reading at a NUL, and so does a function that is given text and not bytes.
_HAS_NUL = "instr(content, char(0))"


@dataclass(frozen=True)
class Hit:
    chat_id: str
    title: str
    position: int | None = None  # None where it is the chat's name that matches
    before: str = ""
    found: str = ""
    after: str = ""


def search(database: Database, query: str, limit: int) -> list[Hit]:
    """What holds every word of `query`, in any case: chats by their names, then messages, the newest first."""
    if len(query) > MAX_QUERY_CHARACTERS:
        raise BadInput(f"A search may have {MAX_QUERY_CHARACTERS} characters; use fewer words.")
    if not (words := query.replace("\0", " ").split()):
        return []
    patterns = [re.compile(re.escape(word), re.IGNORECASE) for word in words]
    trigrams = {word[start : start + 3].replace('"', '""') for word in words for start in range(len(word) - 2)}
    values = {"trigrams": " ".join(f'"{trigram}"' for trigram in trigrams), "limit": limit}
    if trigrams:
        narrowed = (
            f"messages.id IN (SELECT rowid FROM search(:trigrams) UNION ALL SELECT id FROM messages WHERE {_HAS_NUL})"
        )
    else:  # words under three characters, as most Chinese ones are, are looked for in every message
        spellings = {f"spelling{number}": spelling for number, spelling in enumerate(_spellings(max(words, key=len)))}
        narrowed = " OR ".join([*(f"content LIKE :{name}" for name in spellings), _HAS_NUL])
        values |= spellings

    def holds_all(encoded: bytes) -> bool:
        text = encoded.decode()
        return all(pattern.search(text) for pattern in patterns)

    with database.transaction() as db:
        db.create_function("holds_all", 1, holds_all)
        chats = db.execute(
            "SELECT id, title FROM chats WHERE holds_all(CAST(title || ' ' || coalesce(character_name, '') AS BLOB)) "
            "ORDER BY updated_at DESC LIMIT :limit",
            values,
        ).fetchall()
        messages = db.execute(
            "SELECT chat_id, title, place, content FROM messages CROSS JOIN chats ON chats.id = chat_id "
            f"WHERE ({narrowed}) AND {SHOWN} AND holds_all(CAST(content AS BLOB)) "
            "ORDER BY messages.id DESC LIMIT :limit",
            values,
        ).fetchall()
    return [
        *(Hit(*chat) for chat in chats),
        *(Hit(chat_id, title, position, *_excerpt(text, patterns[0])) for chat_id, title, position, text in messages),
    ]


def _spellings(word: str) -> set[str]:
    """As patterns for LIKE, which ignores capitals only in ASCII."""
    letters = ({letter} if letter.isascii() else {letter, letter.lower(), letter.upper()} for letter in word)
    return {f"%{''.join(spelling)}%" for spelling in product(*letters)}


def _excerpt(text: str, pattern: re.Pattern[str]) -> tuple[str, str, str]:
    start, end = next(pattern.finditer(text)).span()
    before = text[:start] if start <= CHARACTERS_BEFORE else f"…{text[start - CHARACTERS_BEFORE : start]}"
    return before, text[start:end], text[end : end + CHARACTERS_AFTER]
