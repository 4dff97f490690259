"""Chat logs: text-generation-webui's JSON, old and new; Agnai's; the JSONL of SillyTavern, TavernAI and Chub."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ..contracts.errors import BadInput
from ..contracts.messages import Role, reasoning_of
from ..conversation.characters.formats.documents import parse_json
from ..conversation.characters.formats.fields import Fields
from ..conversation.records import Attachment, NewChat, NewMessage, check_length
from .dates import parse_time
from .left_behind import left_behind
from .versions import swipe_details, without_speakers

_SIGNS_OF_A_HEADER = frozenset({"user_name", "character_name", "chat_metadata"})
_NO_NAME = ("", "unused")
_GREETING_MARK = "<|BEGIN-VISIBLE-CHAT|>"
_ROLES: tuple[Role, Role] = ("user", "assistant")


@dataclass(frozen=True)
class ChatLog:
    chat: NewChat  # with its texts as the file has them
    last_message: str  # as the file has it
    notes: tuple[str, ...] = ()
    exported_id: str | None = None  # of the chat that Longtalk wrote the file from
    is_group: bool = False


def is_pairs(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return "internal" in document or "data_visible" in document or isinstance(document.get("data"), list)


def is_agnai_chat(document: Any) -> bool:
    messages = document.get("messages") if isinstance(document, dict) else None
    if not isinstance(messages, list):
        return False
    return any(isinstance(one, dict) and "msg" in one for one in messages) or "sampleChat" in document


def is_lines(text: str) -> bool:
    with suppress(BadInput):
        return is_line_list([parse_json(line[0]) for line in islice(re.finditer(r"\S[^\r\n]*", text), 2)])
    return False


def is_line_list(document: Any) -> bool:
    """The lines of a JSONL chat as one JSON list."""
    lines = document[:2] if isinstance(document, list) else []
    return any(isinstance(one, dict) and ("mes" in one or len(one.keys() & _SIGNS_OF_A_HEADER) > 1) for one in lines)


def read_pairs(document: dict[str, Any]) -> ChatLog:
    """The visible copy is HTML, so the model's own copy is read."""
    log = Fields(document, "The chat")
    metadata = log.part("metadata")
    messages, unread = [], []
    for row, pair in enumerate(log.items("internal", "data")):
        if not isinstance(pair, list) or len(pair) != len(_ROLES):
            raise BadInput(f"Exchange {row + 1} should be a pair of texts, the user's and the reply.")
        texts = Fields(dict(zip(_ROLES, pair, strict=True)), f"Exchange {row + 1}")
        for role in _ROLES:
            message = _paired_message(role, texts.text(role), details := metadata.part(f"{role}_{row}"))
            unread += details.unread()
            if message.versions[message.chosen] != _GREETING_MARK and (any(message.versions) or message.attachments):
                messages.append(message)
    return ChatLog(_chat(messages), _last_of(messages), left_behind([*unread, *metadata.unread(), *log.unread()]))


def read_agnai_chat(document: dict[str, Any]) -> ChatLog:
    log = Fields(document, "The chat")
    lines = [Fields(line, f"Message {number}") for number, line in enumerate(log.items("messages"), 1)]
    messages = [_agnai_message(line) for line in lines]
    if (greeting := log.text("greeting")) and not (messages and messages[0].role == "assistant"):
        messages.insert(0, NewMessage("assistant", [greeting]))
    chat = replace(_chat(messages), title=log.text("name"))
    return ChatLog(chat, _last_of(messages), left_behind(name for part in (log, *lines) for name in part.unread()))


def read_lines(text: str) -> ChatLog:
    """One message a line, after a header that group chats lack."""
    return _from_lines(list(_lines(text)))


def read_line_list(document: list[Any]) -> ChatLog:
    return _from_lines([Fields(line, f"Item {number}") for number, line in enumerate(document, 1)])


def _from_lines(lines: list[Fields]) -> ChatLog:
    header = lines.pop(0) if lines and _is_header(lines[0]) else Fields({}, "The header")
    hidden = sum(line.flag("is_system") for line in lines)
    messages = [_line_message(line) for line in lines]
    users, characters = (_speakers(messages, role) for role in _ROLES)
    user, named = (header.text(key) for key in ("user_name", "character_name"))
    is_group = named in _NO_NAME and len(characters) > 1
    metadata = header.part("chat_metadata")
    own = metadata.part("longtalk")
    # The chat's own two are left unnamed, so that a rename holds. Other programs' headers may be out of date.
    usual = {"user": [user], "assistant": [named]}
    if "id" not in own.rest:
        usual["user"] += users[-1:]
        usual["assistant"] += characters if len(characters) == 1 else []
    messages = [without_speakers(message, usual[message.role]) for message in messages]
    chat = replace(
        _chat(messages),
        character_name=(", ".join(characters) if named in _NO_NAME else named) or None,
        note=check_length(metadata.text("note_prompt"), "The author's note"),
    )
    if exported_id := own.text("id"):
        chat = replace(
            chat,
            title=own.text("title"),
            character_id=own.text("character_id") or None,
            character_name=own.text("character_name") or None,
            character_nickname=own.text("character_nickname"),
        )
    notes = left_behind(name for part in (header, metadata, *lines) for name in part.unread())
    if hidden:
        notes += (f"Longtalk hides no messages, so the model will see the {hidden:,} that were hidden.",)
    return ChatLog(chat, _last_of(messages), notes, exported_id or None, is_group)


def _speakers(messages: Sequence[NewMessage], role: Role) -> list[str]:
    names = (message.details[message.chosen].speaker for message in messages if message.role == role)
    return list(dict.fromkeys(filter(None, names)))


def _lines(text: str) -> Iterator[Fields]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):  # splitlines() would split at U+2028 too
        if line.strip():
            yield Fields(parse_json(line, first_line=number), f"Line {number}")


def _is_header(line: Fields) -> bool:
    return "mes" not in line.rest and bool(line.rest.keys() & _SIGNS_OF_A_HEADER)


def _paired_message(role: Role, text: str, details: Fields) -> NewMessage:
    versions = [Fields(version, "A message's version").text("content") for version in details.items("versions")]
    model = details.text("model_name")
    return replace(
        _with_versions(role, text, versions, details.number("current_version_index")),
        created_at=parse_time(details.text("timestamp")),
        model=None if model in ("", "None") else model,
        attachments=_take_attachments(details, "attachments"),
    )


def _line_message(line: Fields) -> NewMessage:
    if "mes" not in line.rest:
        raise line.lacks("mes")
    swipes = [_text_of(swipe, line.what) for swipe in line.items("swipes")]
    extra = line.part("extra")
    role: Role = "user" if line.flag("is_user") else "assistant"
    message = _with_versions(role, _text_of(line.take("mes"), line.what), swipes, line.number("swipe_id"))
    for_model = [text if isinstance(text, str) else None for text in extra.items("for_model")]
    message = replace(
        message,
        created_at=parse_time(line.text("send_date")),
        details=swipe_details(line, extra, message),
        attachments=_take_attachments(extra, "files") + _take_attachments(extra, "file"),
        pinned=extra.flag("pinned"),
        for_model=for_model[: len(message.versions)],
    )
    line.rest |= extra.rest
    return message


def _agnai_message(line: Fields) -> NewMessage:
    if "msg" not in line.rest:
        raise line.lacks("msg")
    role: Role = "user" if line.text("userId") else "assistant"
    message = _with_versions(role, line.text("msg"), line.texts("retries"), None)
    return replace(message, created_at=parse_time(line.text("createdAt")))


def _text_of(version: Any, what: str) -> str:
    """Chub wraps each text in an object."""
    wrapped = Fields(version if isinstance(version, dict) else {"message": version}, what)
    if "message" not in wrapped.rest:
        raise wrapped.lacks("message")
    return wrapped.text("message")


def _take_attachments(message: Fields, name: str) -> list[Attachment]:
    """Those that are kept elsewhere, as pictures are, have no text here, and stay among the unread fields."""
    listed = message.take(name) or []
    attachments = []
    for document in listed if isinstance(listed, list) else [listed]:
        file = Fields(document, "An attachment")
        if text := file.text("content", "text"):
            attachments.append(Attachment(file.text("name"), text))
        else:
            message.rest[name] = document
    return attachments


def _with_versions(role: Role, text: str, versions: Sequence[str], chosen: int | None) -> NewMessage:
    """`text` is what was on show. An edit may have changed it and left the list as it was."""
    if chosen is not None and 0 <= chosen < len(versions) and versions[chosen] == text:
        return NewMessage(role, versions, chosen)
    versions = versions if text in versions else [*versions, text]
    return NewMessage(role, versions, versions.index(text))


def _chat(messages: Sequence[NewMessage]) -> NewChat:
    for number, message in enumerate(messages, 1):
        files = "".join(file.text for file in message.attachments)
        check_length(max([*message.versions, *filter(None, message.for_model)], key=len) + files, f"Message {number}")
        for version in message.details:
            check_length(reasoning_of(version.parts), f"The reasoning of message {number}")
    times = [message.created_at for message in messages if message.created_at]
    return NewChat("", messages, created_at=min(times, default=None), updated_at=max(times, default=None))


def _last_of(messages: Sequence[NewMessage]) -> str:
    return messages[-1].versions[messages[-1].chosen] if messages else ""
