"""A chat as a file: Markdown to read, or SillyTavern's JSON Lines, which keep every version and can be imported."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from .prompt import reasoning
from .prompt.participants import Participants
from .records import Chat, NewMessage


def as_markdown(chat: Chat, participants: Participants, messages: Sequence[NewMessage]) -> str:
    sections = [f"# {chat.title}"]
    for message in messages:
        text = participants.spoken(message.versions[message.chosen])
        sections += [
            f"## {_speaker(message, participants)}",
            *(f"*Attached: {file.name}*" for file in message.attachments),
            reasoning.parse(text).answer if message.role == "assistant" else text,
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
    extra = {
        "model": message.version(message.chosen).model,
        "pinned": message.pinned,
        "for_model": any(text is not None for text in message.for_model) and message.for_model,
        "files": [{"name": file.name, "text": file.text} for file in message.attachments],
    }
    return {
        "name": _speaker(message, participants),
        "is_user": message.role == "user",
        "is_system": False,  # SillyTavern's word for hidden
        "send_date": datetime.fromtimestamp(message.created_at or 0, UTC).isoformat(timespec="milliseconds"),
        "mes": message.versions[message.chosen],
        "swipes": message.versions,
        "swipe_id": message.chosen,
        "extra": {key: value for key, value in extra.items() if value},
    }


def _speaker(message: NewMessage, participants: Participants) -> str:
    return participants.names.user if message.role == "user" else participants.names.assistant
