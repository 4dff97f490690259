"""A chat's automatic title, which is a copy of a message's first words and so goes when that message does."""

from collections.abc import Collection
from sqlite3 import Connection

from .quotes import texts_of

MAX_TITLE_CHARACTERS = 80
UNTITLED, BRANCH = "Untitled", "Branch of "

_OPENING = """
    SELECT iif(trim(content, char(32, 9, 10, 13)) = '', json_extract(attachments, '$[0].name'), content) FROM messages
    WHERE chat_id = ? AND role = 'user' AND chosen AND NOT deleted ORDER BY place LIMIT 1
"""


def as_title(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= MAX_TITLE_CHARACTERS else line[: MAX_TITLE_CHARACTERS - 1].rstrip() + "…"


def branch_title(title: str) -> str:
    return as_title(BRANCH + title.removeprefix(BRANCH))


def opening_of(db: Connection, chat_id: str) -> str | None:
    """The user's first words, or the name of the file that came without any."""
    return next((text for (text,) in db.execute(_OPENING, [chat_id])), None)


def name_if_unnamed(db: Connection, chat_id: str) -> None:
    """After the user's first message."""
    for title, name in db.execute("SELECT title, character_name FROM chats WHERE id = ?", [chat_id]).fetchall():
        if title in (UNTITLED, as_title(name or "")):
            db.execute("UPDATE chats SET title = ? WHERE id = ?", [as_title(opening_of(db, chat_id) or title), chat_id])


def hide_titles(db: Connection) -> None:
    """Replace those that quote a removed message, and bring back those whose message has been brought back."""
    removed = _titles_from(db, "deleted")
    chat_ids = {chat_id for (chat_id,) in db.execute("SELECT chat_id FROM messages WHERE deleted")}
    query = "SELECT id, title, coalesce(hidden_title, title), character_name FROM chats"
    for chat_id, title, own, name in db.execute(query).fetchall():
        is_branch = own.startswith(BRANCH)
        is_quote = own in removed and (is_branch or chat_id in chat_ids)
        # A branch that has its own copy of the message is named after that.
        if is_quote and own not in _titles_from(db, "chat_id = ? AND NOT deleted", chat_id):
            other = as_title(opening_of(db, chat_id) or name or UNTITLED)
            values = [branch_title(other) if is_branch else other, own, chat_id]
        elif title != own:
            values = [own, None, chat_id]
        else:
            continue
        db.execute("UPDATE chats SET title = ?, hidden_title = ? WHERE id = ?", values)


def erase_titles(db: Connection, texts: Collection[str]) -> None:
    hide_titles(db)
    erased = _titles(texts)
    for chat_id, hidden in db.execute("SELECT id, hidden_title FROM chats WHERE hidden_title NOT NULL").fetchall():
        if hidden in erased:
            db.execute("UPDATE chats SET hidden_title = NULL WHERE id = ?", [chat_id])


def _titles_from(db: Connection, where: str, *values: object) -> set[str]:
    return _titles(texts_of(db, where, values))


def _titles(texts: Collection[str]) -> set[str]:
    titles = set(map(as_title, texts))
    return titles | set(map(branch_title, titles))
