"""Chats with characters: which character a chat is with, and the names and greetings that it takes from them."""

import threading
from contextlib import suppress
from dataclasses import replace

from ..config.store import SettingsStore
from ..contracts.errors import BadInput, StorageError
from ..contracts.messages import text_of, with_text
from .characters import Character, Characters
from .generation.tasks import GenerationTasks
from .hooks import HookContext, Hooks
from .prompt.participants import Participants
from .records import NewChat, NewMessage, VersionDetails, split_reasoning
from .storage.chats import ChatStore


class RolePlayChats:
    def __init__(
        self, store: ChatStore, characters: Characters, settings: SettingsStore, hooks: Hooks, tasks: GenerationTasks
    ) -> None:
        self._store, self._messages, self._characters = store, store.messages, characters
        self._settings, self._hooks, self._tasks = settings, hooks, tasks
        # Held while chats are matched with characters, and taken before any chat's own lock.
        self._lock = threading.RLock()

    def open(self, character_id: str, *, fresh: bool = False) -> str:
        """The latest chat with this character, or a new one that holds its greetings as versions."""
        character = self._character(character_id)
        with self._lock:
            self._try_sync(character)
            if not fresh and (latest := self._store.chats(1, character_id)):
                return latest[0].id
            chat = NewChat(character.name, self._greeting(character), character.id, character.name)
            return self._store.create(replace(chat, character_nickname=character.nickname))

    def set_character(self, chat_id: str, character_id: str | None) -> None:
        """From now on the chat is with this character, or with none. What has been said stays."""
        character = None if character_id is None else self._character(character_id)
        with self._lock:
            with self._tasks.lock(chat_id):
                self._store.set_character(self._store.require(chat_id).id, character)
            if character:
                self.sync(character)

    def sync(self, character: Character) -> None:
        """Bring its chats up to date: its names, which outlast its file, and the greetings of those not yet begun."""
        with self._lock:
            self._store.remember_names(character)
            for chat_id in self._store.untouched(character.id):
                with self._tasks.lock(chat_id):
                    if chat_id in self._store.untouched(character.id):  # a message may have been on its way
                        self._renew_greeting(chat_id, character)

    def sync_all(self) -> None:
        """At the start: characters' files may have been edited by hand."""
        for character_id in {chat.character_id for chat in self._store.chats()}:
            if character := self._characters.get(character_id or ""):
                self._try_sync(character)

    def _character(self, character_id: str) -> Character:
        if not (character := self._characters.get(character_id)):
            raise BadInput("That character is no longer there; pick another in the Characters tab.")
        return character

    def _try_sync(self, character: Character) -> None:
        with suppress(StorageError):  # on a full disk its chats can still be read
            self.sync(character)

    def _greeting(self, character: Character) -> list[NewMessage]:
        greetings, settings = [*map(split_reasoning, character.greetings)], self._settings.current
        names = Participants.of(None, self._characters, settings).names
        hooks = self._hooks.outside_a_reply(HookContext(settings, True, names, character_id=character.id))
        texts, details = [*map(text_of, greetings)], [*map(VersionDetails, greetings)]
        shown = [*map(hooks.modify_output, texts)]
        return [NewMessage("assistant", shown, for_model=texts, details=details)] if texts else []

    def _renew_greeting(self, chat_id: str, character: Character) -> None:
        old = next(iter(self._messages.with_versions(chat_id)), NewMessage("assistant", []))
        written = [
            with_text(old.version(index).parts, text or old.versions[index]) for index, text in enumerate(old.for_model)
        ]
        if written != [*map(split_reasoning, character.greetings)]:
            chosen = old.chosen if old.chosen < len(character.greetings) else 0
            greeting = [replace(new, chosen=chosen, pinned=old.pinned) for new in self._greeting(character)]
            self._messages.set_greeting(chat_id, greeting)
