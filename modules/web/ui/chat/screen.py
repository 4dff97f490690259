"""The commands and fields of the Chat tab. Each names its chat or message, so a stale tab cannot hit another."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from ...services import Services
from ..live.fields import AS_IT_IS, Codec, Field, FieldPath
from ..live.screen import Screen, command
from .view import PAGE_CHATS, ChatView

MORE_VERSIONS = 3
_THINKING_CODECS = {"switch": Codec(parse=lambda is_on: "on" if is_on else "off"), "effort": AS_IT_IS}


class ChatScreen(Screen):
    name = "chat"

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._chats, self._outbox, self._drafts = services.chats, services.outbox, services.outbox.drafts
        self._view = ChatView(services)
        self._impersonation = threading.Event()  # set to end it
        self._is_hidden = False
        self._chats.versions_ahead.viewers.add(self._chat_in_sight)

    def changes(self) -> dict[str, Any]:
        return self._view.changes()

    def close(self) -> None:
        self._chats.versions_ahead.viewers.discard(self._chat_in_sight)
        self._impersonation.set()

    def field(self, path: FieldPath) -> Field:
        match path:
            case ("draft", str() | None as chat_id, "text" | "beginning" | "uses_beginning" as part):
                return Field(getattr(self._drafts.in_box(chat_id), part), partial(self._drafts.set, chat_id, part))
            case ("edit", int(message_id)):
                message = self._chats.message(message_id)
                edit = self._drafts.open_edits(message.chat_id).get(message.position)
                return Field(edit.text if edit else None, partial(self._drafts.set_edit, message_id))
            case ("note", str(chat_id)):
                return Field(self._chats.chat(chat_id).note, partial(self._chats.store.set_note, chat_id))
            case ("thinking", "switch" | "effort" as control):
                settings = self._services.settings
                return Field(
                    settings.current.thinking,
                    lambda choice: settings.update(thinking=choice),
                    _THINKING_CODECS[control],
                )
        return super().field(path)

    # Finding a chat

    @command
    def resume(self, chat: str | None = None, latest: bool = False, span: tuple[int, int | None] | None = None) -> None:
        self.open(self._first_chat() if latest else chat)
        if span:
            self._view.window.span = span

    @command
    def open(self, chat: str | None, position: int | None = None) -> None:
        self._impersonation.set()
        self._view.open(chat, position)

    @command
    def visibility(self, is_hidden: bool) -> None:
        self._is_hidden = is_hidden

    @command
    def open_character(self, character: str, fresh: bool = False) -> None:
        self.open(self._chats.role_play.open(character, fresh=fresh))

    @command
    def earlier(self) -> None:
        self._view.window.add_earlier()

    @command
    def later(self) -> None:
        self._view.window.add_later()

    @command
    def more_chats(self) -> None:
        self._view.chats_shown += PAGE_CHATS

    @command
    def search(self, query: str) -> str:
        return self._slots.draw("hits", hits=self._chats.store.search(query))

    # The box

    @command
    def typing(self, chat: str | None) -> None:
        draft = self._drafts.in_box(chat)
        self._chats.prefill(chat, draft.text, self._drafts.attachments(draft))

    @command
    def send(self, chat: str | None, text: str) -> None:
        window = self._view.window
        chat = self._outbox.send(chat, text)
        if self._view.window is window:  # unless the user has moved on meanwhile
            self._view.open(chat)

    @command
    def take_back(self, chat: str, draft: int, discard: bool = False) -> None:
        self._outbox.take_back(chat, draft, discard=discard)

    @command
    def detach(self, file: int) -> None:
        self._drafts.detach(file)

    @command
    def impersonate(self, chat: str | None, text: str) -> Iterator[str]:
        self._impersonation = threading.Event()
        return self._chats.impersonate(chat, text, self._impersonation)

    @command
    def stop(self, chat: str | None) -> None:
        self._impersonation.set()
        if chat:
            self._outbox.stop(chat)

    # A message

    @command
    def regenerate(self, chat: str, message: int | None = None) -> None:
        self._chats.regenerate(chat, message, self._drafts.in_box(chat).beginning_in_use)

    @command
    def more_versions(self, chat: str, message: int) -> None:
        self._chats.regenerate(chat, message, self._drafts.in_box(chat).beginning_in_use, MORE_VERSIONS)

    @command
    def continue_reply(self, chat: str) -> None:
        self._chats.continue_reply(chat)

    @command
    def open_edit(self, message: int) -> None:
        if (edit := self.field(("edit", message))).value is None:
            edit.save(self._chats.message(message).content)

    @command
    def save_edit(self, message: int, text: str) -> None:
        self._chats.edit(message, text)
        self._drafts.close_edit(message)

    @command
    def close_edit(self, message: int) -> None:
        self._drafts.close_edit(message)

    @command
    def version(self, message: int, version: int) -> None:
        self._chats.choose_version(message, version)

    @command
    def pin(self, message: int, pinned: bool) -> None:
        self._chats.set_pinned(message, pinned)

    @command
    def remove(self, message: int, removed: bool = True) -> None:
        self._chats.set_deleted(message, removed)

    @command
    def erase(self, message: int) -> None:
        self._chats.erase_removed(message)

    @command
    def branch(self, message: int) -> None:
        self.open(self._chats.branch(message))

    # The chat

    @command
    def rename(self, chat: str, title: str) -> None:
        self._chats.store.rename(self._chats.chat(chat).id, title)

    @command
    def delete(self, chat: str) -> None:
        self._chats.delete(chat)

    @command
    def characters(self, chat: str) -> str:
        current = self._chats.chat(chat).character_id
        return self._slots.draw("characters", characters=self._services.characters.all(), current=current)

    @command
    def set_character(self, chat: str, character: str) -> None:
        self._chats.role_play.set_character(chat, character or None)

    @command
    def prompt(self, chat: str) -> str:
        model, beginning = self._services.models.require(), self._drafts.in_box(chat).beginning_in_use
        return model.process.decode(self._chats.prompt_for(self._chats.chat(chat), model, beginning).ids)

    def _chat_in_sight(self) -> str | None:
        return None if self._is_hidden else self._view.window.chat_id

    def _first_chat(self) -> str | None:
        wanted = self._services.first_character
        if wanted and self._services.characters.get(wanted):
            return self._chats.role_play.open(wanted)
        if (unsent := self._drafts.in_box(None)).text or unsent.files:
            return None
        return next((chat.id for chat in self._chats.store.chats(limit=1)), None)
