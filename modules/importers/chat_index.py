"""The chats of one import. A file is here already only if a stored chat says, today, all that the file says."""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..config.paths import numbered
from ..contracts.messages import reasoning_of, text_of
from ..conversation.records import Chat, NewChat, NewMessage, split_reasoning
from ..conversation.storage.chats import ChatStore
from ..runtime.chat_format import Speakers
from .character_index import CharacterIndex
from .chats import ChatLog
from .results import Outcome, Result, counted, imported_if
from .versions import with_reasoning_apart


class ChatIndex:
    def __init__(self, store: ChatStore, character_index: CharacterIndex) -> None:
        self._store, self._characters = store, character_index

    def save(self, path: Path, log: ChatLog) -> Result:
        facts = {"messages": len(log.chat.messages), "last_message": log.last_message}
        if not log.chat.messages:
            return Result(path, "chat", Outcome.NOTHING, "no messages", facts, log.notes)
        filed_under = None if log.exported_id else _character_folder(path)
        chat = self._with_character(log.chat, filed_under)
        saved_at = path.stat().st_mtime
        chat = replace(chat, created_at=chat.created_at or saved_at, updated_at=chat.updated_at or saved_at)
        chat = replace(chat, messages=[*map(with_reasoning_apart, chat.messages)])

        digests = numbered(_fingerprint(log, filed_under))
        # Where the file came from, and what it became in earlier imports. These may have gone on since.
        relatives = [self._store.chat(log.exported_id)]
        while earlier := self._store.imported_as(digest := next(digests)):
            relatives.append(earlier)
        is_new = not any(self._holds(one, chat) for one in relatives if one) and not self._has_duplicate(chat)
        if is_new := is_new and self._store.add_imported(chat, digest):
            self._by_last_text[_last_text(chat)] += filter(None, [self._store.imported_as(digest)])

        name = chat.character_name
        summary = counted(len(chat.messages), "message") + (f" with {name}" if name else "")
        notes = ["It differs from the chat that is here, so both are kept."] if is_new and any(relatives) else []
        return Result(path, "chat", imported_if(is_new), summary, facts, (*notes, *log.notes))

    def _with_character(self, chat: NewChat, filed_under: str | None) -> NewChat:
        if one := self._characters.find(filed_under, chat.character_name, chat.character_id):
            return replace(chat, character_id=one.id, character_name=one.name, character_nickname=one.nickname)
        name = chat.character_name or filed_under
        return replace(chat, character_id=None, character_name=None if name == Speakers.assistant else name)

    def _has_duplicate(self, chat: NewChat) -> bool:
        alike = self._by_last_text[_last_text(chat)]
        return any(_is_with_the_same(one, chat) and self._holds(one, chat, may_be_longer=False) for one in alike)

    def _holds(self, stored: Chat, chat: NewChat, may_be_longer: bool = True) -> bool:
        messages = self._store.messages.with_versions(stored.id)
        is_long_enough = len(messages) >= len(chat.messages) if may_be_longer else len(messages) == len(chat.messages)
        return (
            is_long_enough
            and stored.note == chat.note
            and all(map(_says_all_of, messages, chat.messages, strict=False))
        )

    @cached_property
    def _by_last_text(self) -> defaultdict[int, list[Chat]]:
        """By its hash. It spares reading every stored chat for every file."""
        chats = defaultdict(list)
        for chat in self._store.chats():
            for last in self._store.messages.shown(chat.id, last=1):
                chats[hash(last.content)].append(chat)
        return chats


def _last_text(chat: NewChat) -> int:
    return hash(chat.messages[-1].versions[chat.messages[-1].chosen])


def _fingerprint(log: ChatLog, filed_under: str | None) -> str:
    """It is stored, so it has to come out the same in every release."""

    def texts(message: NewMessage) -> list[str]:
        speaker = message.version(message.chosen).speaker if log.is_group and message.role != "user" else ""
        return [f"{speaker}: {text}" if speaker else text for text in message.versions]

    content = [filed_under, log.chat.character_name, [(message.role, texts(message)) for message in log.chat.messages]]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _says_all_of(stored: NewMessage, imported: NewMessage) -> bool:
    def frame(message: NewMessage) -> object:
        return message.role, message.chosen, message.pinned, [*message.attachments]

    has_all = frame(stored) == frame(imported) and len(stored.versions) >= len(imported.versions)
    return has_all and all(_is_same_version(stored, imported, index) for index in range(len(imported.versions)))


def _is_same_version(stored: NewMessage, imported: NewMessage, index: int) -> bool:
    """What was imported before messages had parts lacks separate reasoning, and has a group's speaker in its text."""
    here, there, text = stored.version(index), imported.version(index), stored.versions[index]
    if there.speaker and not here.speaker and text.startswith(label := f"{there.speaker}: "):
        text = text_of(split_reasoning(text.removeprefix(label)))
    is_same_reasoning = len({reasoning_of(here.parts), reasoning_of(there.parts)} - {""}) < 2
    return is_same_reasoning and imported.versions[index] in (text, stored.versions[index])


def _is_with_the_same(stored: Chat, chat: NewChat) -> bool:
    if stored.character_id and chat.character_id:
        return stored.character_id == chat.character_id
    names = (stored.character_name or Speakers.assistant, stored.character_nickname)
    return (chat.character_name or Speakers.assistant) in names


def _character_folder(path: Path) -> str | None:
    """chats/NAME/…, logs/chat/NAME/…, or the logs/NAME_persistent.json of 2023."""
    folder = path.absolute().parent
    if folder.parent.name in ("chat", "chats"):
        return folder.name
    return path.stem.removesuffix("_persistent") if path.stem.endswith("_persistent") else None
