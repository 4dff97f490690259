"""A chat as a file: Markdown to read, or SillyTavern's JSON Lines, which keep every version and can be imported."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ..contracts.messages import reasoning_of
from .prompt.participants import Participants
from .records import Chat, NewMessage, ReplyStats


def as_markdown(chat: Chat, participants: Participants, messages: Sequence[NewMessage]) -> str:
    sections = [f"# {chat.title}"]
    for message in messages:
        sections += [
            f"## {_speaker(message, message.chosen, participants)}",
            *(f"*Attached: {file.name}*" for file in message.attachments),
            participants.spoken(message.versions[message.chosen]),
        ]
    return "\n\n".join(sections) + "\n"


def as_json_lines(chat: Chat, participants: Participants, messages: Sequence[NewMessage]) -> str:
    # What SillyTavern's form has no place for. Its `character_name` is whatever the replies are signed with.
    own = {
        "id": chat.id,
        "title": chat.title,
        "character_id": chat.character_id,
        "character_name": participants.character.name if participants.character else chat.character_name,
        "character_nickname": participants.character.nickname if participants.character else chat.character_nickname,
    }
    header = {
        "user_name": participants.names.user,
        "character_name": participants.names.assistant,
        "chat_metadata": {"note_prompt": chat.note, "longtalk": own},
    }
    lines = [header, *(_line(message, participants) for message in messages)]
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def _line(message: NewMessage, participants: Participants) -> dict[str, Any]:
    swipes = [_swipe(message, index, participants) for index in range(len(message.versions))]
    extra = {
        "pinned": message.pinned,
        "for_model": any(text is not None for text in message.for_model) and message.for_model,
        "files": [{"name": file.name, "text": file.text} for file in message.attachments],
    }
    return {
        **swipes[message.chosen],
        "is_user": message.role == "user",
        "is_system": False,  # SillyTavern's word for hidden
        "mes": message.versions[message.chosen],
        "swipes": message.versions,
        "swipe_id": message.chosen,
        "swipe_info": swipes,
        "extra": swipes[message.chosen]["extra"] | _known(extra),
    }


def _swipe(message: NewMessage, index: int, participants: Participants) -> dict[str, Any]:
    version, sent = message.version(index), round(message.created_at or 0, 3)
    stats = version.stats or ReplyStats()
    extra = {
        "model": version.model,
        "reasoning": reasoning_of(version.parts),
        "reasoning_duration": round(stats.reasoning_seconds * 1000),
        "token_count": stats.tokens,
    }
    times = {"gen_started": _date(sent), "gen_finished": _date(sent + round(stats.seconds, 3))} if stats.seconds else {}
    return {"name": _speaker(message, index, participants), "send_date": _date(sent), **times, "extra": _known(extra)}


def _speaker(message: NewMessage, index: int, participants: Participants) -> str:
    names = participants.names
    return message.version(index).speaker or (names.user if message.role == "user" else names.assistant)


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
