"""A version's parts in the database: its text in `content`, where SQL can search it, and their list in `parts`.

A reply that is being written grows in the table `pieces`, so that a token does not rewrite all that came before it.
"""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from ...contracts.messages import Part, Reasoning, Text, ToolCall, ToolResult, joined, text_of

# These names, and those of the types' fields, are a stored format.
_TYPES: dict[str, type[Part]] = {"text": Text, "reasoning": Reasoning, "tool_call": ToolCall, "tool_result": ToolResult}
_NAMES = {kind: name for name, kind in _TYPES.items()}
# A row of `pieces` is added to until it has this size, so that a long reply is still read in few rows.
_ROW_CHARACTERS = 1000


def to_columns(parts: Sequence[Part]) -> tuple[str, str | None]:
    """In the list, a text is only its length. A version that is all text needs no list."""
    if all(isinstance(part, Text) for part in parts):
        return text_of(parts), None
    listed = [{"type": "text", "length": len(part.text)} if isinstance(part, Text) else _fields(part) for part in parts]
    return text_of(parts), json.dumps(listed, ensure_ascii=False)


def from_columns(content: str, listed: str | None) -> tuple[Part, ...]:
    parts: list[Part] = []
    for fields in json.loads(listed) if listed else ():
        if fields["type"] == "text":
            parts.append(Text(content[: fields["length"]]))
            content = content[fields["length"] :]
        else:
            parts.append(_part(fields))
    return (*parts, Text(content)) if content else tuple(parts)


def add_pieces(db: Connection, reply_id: int, pieces: Sequence[Part]) -> None:
    """Nothing is added to a reply that has been erased meanwhile."""
    query = "SELECT id, parts FROM pieces WHERE message_id = ? ORDER BY id DESC LIMIT 1"
    row_id, last = db.execute(query, [reply_id]).fetchone() or (None, "[]")
    if len(last) >= _ROW_CHARACTERS:
        row_id, last = None, "[]"
    grown = json.dumps([*map(_fields, joined([*map(_part, json.loads(last)), *pieces]))], ensure_ascii=False)
    db.execute("REPLACE INTO pieces SELECT ?, id, ? FROM messages WHERE id = ?", [row_id, grown, reply_id])


def with_pieces(db: Connection, reply_id: int, parts: Sequence[Part]) -> tuple[Part, ...]:
    rows = db.execute("SELECT parts FROM pieces WHERE message_id = ? ORDER BY id", [reply_id])
    return joined([*parts, *(_part(fields) for (listed,) in rows for fields in json.loads(listed))])


def set_parts(db: Connection, reply_id: int, parts: Sequence[Part]) -> None:
    db.execute("UPDATE messages SET content = ?, parts = ? WHERE id = ?", [*to_columns(parts), reply_id])
    db.execute("DELETE FROM pieces WHERE message_id = ?", [reply_id])


def merge_pieces(db: Connection, reply_id: int) -> None:
    for columns in db.execute("SELECT content, parts FROM messages WHERE id = ?", [reply_id]).fetchall():
        set_parts(db, reply_id, with_pieces(db, reply_id, from_columns(*columns)))


def end_unfinished(db: Connection) -> None:
    for (reply_id,) in db.execute("SELECT id FROM messages WHERE ending IS NULL").fetchall():
        merge_pieces(db, reply_id)
    db.execute("UPDATE messages SET ending = 'interrupted' WHERE ending IS NULL")


def _fields(part: Part) -> dict[str, Any]:
    return {"type": _NAMES[type(part)], **vars(part)}


def _part(fields: dict[str, Any]) -> Part:
    return _TYPES[fields.pop("type")](**fields)
