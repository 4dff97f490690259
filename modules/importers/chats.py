"""Chat logs: text-generation-webui's JSON, old and new, and the JSONL of SillyTavern and TavernAI."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ..contracts.errors import BadInput
from ..contracts.models import Role
from ..conversation.characters.documents import parse_json
from ..conversation.characters.fields import Fields
from ..conversation.records import Attachment, NewChat, NewMessage

_GREETING_MARK = "<|BEGIN-VISIBLE-CHAT|>"
_ROLES: tuple[Role, Role] = ("user", "assistant")
_DATE_FORMATS = ("%b %d, %Y %H:%M", "%B %d, %Y %I:%M%p", "%Y-%m-%d @%Hh %Mm %Ss %fms", "%Y-%m-%d@%Hh%Mm%Ss")
_YEAR_3000 = 32_503_680_000  # a larger number counts milliseconds


@dataclass(frozen=True)
class Log:
    chat: NewChat
    last_message: str  # as the file has it


def is_pairs(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return "internal" in document or "data_visible" in document or isinstance(document.get("data"), list)


def read_pairs(document: dict[str, Any]) -> Log:
    """The visible copy is HTML, so the model's own copy is read."""
    log = Fields(document, "The chat")
    metadata = log.part("metadata")
    messages = []
    for row, pair in enumerate(log.items("internal", "data")):
        if not isinstance(pair, list) or len(pair) != len(_ROLES):
            raise BadInput(f"Exchange {row + 1} should be a pair of texts, the user's and the reply.")
        texts = Fields(dict(zip(_ROLES, pair, strict=True)), f"Exchange {row + 1}")
        for role in _ROLES:
            message = _paired_message(role, texts.text(role), metadata.part(f"{role}_{row}"))
            if message.versions[message.chosen] != _GREETING_MARK and (any(message.versions) or message.attachments):
                messages.append(message)
    return Log(_chat(messages), _last_of(messages))


def read_lines(text: str) -> Log:
    """One message a line, after a header that group chats lack."""
    lines = list(_lines(text))
    header = lines.pop(0) if lines and _is_header(lines[0]) else Fields({}, "The header")
    speakers = [line.text("name") for line in lines]
    messages = [_line_message(line) for line in lines]
    cast = list(
        dict.fromkeys(name for name, said in zip(speakers, messages, strict=True) if name and said.role != "user")
    )
    named = header.text("character_name")
    last = _last_of(messages)
    if named in ("", "unused") and len(cast) > 1:  # a group: the text has to say who speaks
        messages = [_signed(message, name) for name, message in zip(speakers, messages, strict=True)]
    chat = replace(
        _chat(messages),
        character_name=(", ".join(cast) if named in ("", "unused") else named) or None,
        note=header.part("chat_metadata").text("note_prompt"),
    )
    return Log(chat, last)


def _lines(text: str) -> Iterator[Fields]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):  # splitlines() would split at U+2028 too
        if line.strip():
            yield Fields(parse_json(line, first_line=number), f"Line {number}")


def _is_header(line: Fields) -> bool:
    return "mes" not in line.rest and bool(line.rest.keys() & {"user_name", "character_name", "chat_metadata"})


def _paired_message(role: Role, text: str, details: Fields) -> NewMessage:
    versions = [Fields(version, "A message's version").text("content") for version in details.items("versions")]
    model = details.text("model_name")
    return replace(
        _with_versions(role, text, versions, details.number("current_version_index")),
        created_at=_time(details.text("timestamp")),
        model=None if model in ("", "None") else model,
        attachments=_attachments(details.items("attachments")),
    )


def _line_message(line: Fields) -> NewMessage:
    if "mes" not in line.rest:
        raise line.lacks("mes")
    swipes = [swipe if isinstance(swipe, str) else "" for swipe in line.items("swipes")]
    extra = line.part("extra")
    role: Role = "user" if line.flag("is_user") else "assistant"
    return replace(
        _with_versions(role, line.text("mes"), swipes, line.number("swipe_id")),
        created_at=_time(line.text("send_date")),
        model=extra.text("model") or None,
        attachments=_attachments(extra.items("files")),
        pinned=extra.flag("pinned"),
    )


def _attachments(documents: Sequence[Any]) -> list[Attachment]:
    """Those that are kept elsewhere, as pictures are, have no text here."""
    files = (Fields(document, "An attachment") for document in documents)
    return [Attachment(file.text("name"), text) for file in files if (text := file.text("content", "text"))]


def _with_versions(role: Role, text: str, versions: Sequence[str], chosen: int | None) -> NewMessage:
    """`text` is what was on show. An edit may have changed it and left the list as it was."""
    if chosen is not None and 0 <= chosen < len(versions) and versions[chosen] == text:
        return NewMessage(role, versions, chosen)
    versions = versions if text in versions else [*versions, text]
    return NewMessage(role, versions, versions.index(text))


def _signed(message: NewMessage, name: str) -> NewMessage:
    if message.role == "user" or not name:
        return message
    return replace(message, versions=[f"{name}: {text}" for text in message.versions])


def _chat(messages: Sequence[NewMessage]) -> NewChat:
    times = [message.created_at for message in messages if message.created_at]
    return NewChat("", messages, created_at=min(times, default=None), updated_at=max(times, default=None))


def _last_of(messages: Sequence[NewMessage]) -> str:
    return messages[-1].versions[messages[-1].chosen] if messages else ""


def _time(text: str) -> float | None:
    """A date in an unknown form is not worth refusing a chat for."""
    if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
        return float(text) / (1000 if float(text) > _YEAR_3000 else 1)
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(text).timestamp()
    for form in _DATE_FORMATS:
        with suppress(ValueError, OverflowError, OSError):
            return datetime.strptime(text, form).timestamp()
    return None
