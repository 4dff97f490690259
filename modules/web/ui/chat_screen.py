"""The commands of the Chat tab."""

import threading
from collections.abc import Iterator
from typing import Any

from ...contracts.errors import BadInput
from ...conversation.records import Attachment
from ..services import Services
from .fragments import fragment
from .live import OUT_OF_DATE
from .view import PAGE_CHATS, View


class ChatScreen:
    def __init__(self, services: Services) -> None:
        self._services, self._chats = services, services.chats
        self._view = View(services)
        self._closed = threading.Event()
        self._impersonation = threading.Event()  # set to end it

    def changes(self) -> dict[str, Any]:
        return self._view.changes()

    def close(self) -> None:
        self._closed.set()
        self._impersonation.set()

    def perform(self, command: dict[str, Any]) -> str | Iterator[str] | None:
        """Those that have a result are here, and the others in `_do`."""
        match command:
            case {"do": "impersonate", "chat": str() | None as chat_id, "text": str(typed)}:
                self._impersonation = threading.Event()
                return self._chats.impersonate(chat_id, typed, self._impersonation)
            case {"do": "search", "query": str(query)}:
                return fragment("hits", hits=self._chats.store.search(query))
            case {"do": "source", "message": int(message_id)}:
                return self._chats.message(message_id).content
            case {"do": "note", "chat": str(chat_id)}:
                return self._chats.chat(chat_id).note
            case {"do": "prompt", "chat": str(chat_id)}:
                model = self._services.models.require()
                return model.process.decode(self._chats.prompt_for(self._chats.chat(chat_id), model).ids)
        self._do(command)
        return None

    def _do(self, command: dict[str, Any]) -> None:
        chats, view, beginning = self._chats, self._view, str(command.get("beginning", ""))
        match command:
            case {"do": "open_latest"}:
                view.open(self._first_chat())
            case {"do": "open", "chat": str() | None as chat_id}:
                view.open(chat_id)
            case {"do": "open_at", "chat": str(chat_id), "place": int(place)}:
                view.open(chat_id, place)
            case {"do": "character", "character": str(character_id), "fresh": bool(fresh)}:
                view.open(chats.with_character(character_id, fresh=fresh))
            case {"do": "earlier"}:
                view.stretch.add_earlier()
            case {"do": "later"}:
                view.stretch.add_later()
            case {"do": "more_chats"}:
                view.chats_shown += PAGE_CHATS

            case {"do": "typing", "chat": str() | None as chat_id, "text": str(text)}:
                chats.expect(chat_id, text, _attachments(command))
            case {"do": "send", "chat": str() | None as chat_id, "text": str(text)}:
                shown = view.stretch.chat_id
                chat_id = chats.send(
                    chat_id,
                    text,
                    attachments=_attachments(command),
                    beginning=beginning,
                    is_still_wanted=lambda: not self._closed.is_set(),
                )
                if view.stretch.chat_id == shown:  # unless the user has moved on while it waited
                    view.open(chat_id)
            case {"do": "regenerate", "chat": str(chat_id)}:
                chats.regenerate(chat_id, command.get("message"), beginning)
            case {"do": "continue", "chat": str(chat_id)}:
                chats.continue_reply(chat_id)
            case {"do": "stop", "chat": str() | None as chat_id}:
                self._impersonation.set()
                chats.stop(chat_id or "")

            case {"do": "edit", "message": int(message_id), "text": str(text)}:
                chats.edit(message_id, text)
            case {"do": "version", "message": int(message_id), "version": int(version)}:
                chats.choose_version(message_id, version)
            case {"do": "pin" | "unpin" as verb, "message": int(message_id)}:
                chats.set_pinned(message_id, verb == "pin")
            case {"do": "remove" | "restore" as verb, "message": int(message_id)}:
                chats.set_deleted(message_id, verb == "remove")
            case {"do": "branch", "message": int(message_id)}:
                view.open(chats.branch(message_id))

            case {"do": "set_note", "chat": str(chat_id), "text": str(text)}:
                chats.store.set_note(chats.chat(chat_id).id, text)
            case {"do": "rename", "chat": str(chat_id), "title": str(title)}:
                chats.store.rename(chat_id, title)
            case {"do": "delete", "chat": str(chat_id)}:
                chats.delete(chat_id)
            case {"do": "cancel_loading"}:
                self._services.models.cancel_loading()
            case _:
                raise BadInput(OUT_OF_DATE)

    def _first_chat(self) -> str | None:
        wanted = self._services.first_character
        if wanted and self._services.characters.get(wanted):
            return self._chats.with_character(wanted)
        return next((chat.id for chat in self._chats.store.chats(limit=1)), None)


def _attachments(command: dict[str, Any]) -> list[Attachment]:
    return [Attachment(str(file["name"]), str(file["text"])) for file in command.get("attachments", ())]
