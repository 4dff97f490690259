"""What the Chat tab of one browser tab shows, and what has to be sent to bring it up to date."""

from collections.abc import Sequence
from typing import Any

from ....conversation.prompt.builder import Prompt
from ....conversation.prompt.limits import chat_limits_for
from ....conversation.prompt.participants import Participants
from ....conversation.records import Chat, StoredMessage
from ...services import Services
from ..characters.thumbnails import avatar_url
from ..live.memo import Memo
from ..live.templates import Slots
from .message_window import MessageWindow

PAGE_CHATS = 50


class ChatView:
    """The tab holds ids and HTML only."""

    def __init__(self, services: Services) -> None:
        self._services, self._store, self._drafts = services, services.chats.store, services.outbox.drafts
        self.window = MessageWindow(self._store.messages, None)
        self.chats_shown = PAGE_CHATS
        self._slots, self._turns = Slots("chat/slots.html"), Slots("chat/message.html")
        self._preview = Memo[Prompt]()
        self._box_sent: object = None

    def open(self, chat_id: str | None, around: int | None = None) -> None:
        self.window = MessageWindow(self._store.messages, chat_id, around)

    def changes(self) -> dict[str, Any]:
        services, window = self._services, self.window
        chat, settings, status = self._store.chat(window.chat_id), services.settings.current, services.models.status
        chat_id, participants, model = chat.id if chat else None, services.chats.participants_of(chat), status.model
        # In the order in which a message passes through them, so that it is never missed between two.
        draft, queued = self._drafts.in_box(chat_id), self._drafts.queued(chat_id)
        messages = window.messages(chat) if chat else []
        has_earlier, has_later = bool(chat and window.has_earlier), bool(chat and window.has_later)
        self._preview = self._preview.updated(
            (chat, participants, model, settings),
            lambda: services.chats.prompt_for(chat, model) if chat and model else None,
        )
        slots: dict[str, dict[str, Any]] = {
            "chats": self._list_of_chats(chat),
            "heading": {"chat": chat, "character": participants.character},
            "note": {"chat": chat},
            "earlier": {"more": has_earlier},
            "later": {"more": has_later},
            "welcome": {"status": status, "is_empty": not (messages or has_earlier), "participants": participants},
            "queue": {"queued": queued, "problem": services.outbox.problems.get(chat_id), "has_model": bool(model)},
            "files": {"files": draft.files},
            "thinking": {
                "choices": model.format.thinking.choices if model else (),
                "chosen": model and model.format.thinking.under(settings.thinking),
            },
            "meter": {"limits": model and chat_limits_for(model, settings), "preview": self._preview},
        }
        turns = self._turns_of(messages, participants, ends_the_chat=not has_later)
        box = {
            "chat": chat_id,
            "text": draft.text,
            "beginning": draft.beginning,
            "uses_beginning": draft.uses_beginning,
        }
        is_box_new, self._box_sent = box != self._box_sent, box
        return {
            "chat": chat_id,
            "model": model and model.name,
            "writing": any(message.ending is None for message in messages) or services.chats.is_writing(chat_id or ""),
            "atEnd": not has_later,
            "span": window.span,
            "box": box if is_box_new else None,
            "slots": self._slots.changes(slots),
            "order": list(turns),
            "turns": self._turns.changes(turns, macro="turn"),
        }

    def _turns_of(
        self, messages: Sequence[StoredMessage], participants: Participants, ends_the_chat: bool
    ) -> dict[str, dict[str, Any]]:
        prompt, avatar = self._preview.value, avatar_url(participants.character)
        edits = self._drafts.open_edits(self.window.chat_id)
        last = messages[-2:] if ends_the_chat else []
        return {
            f"turn-{message.chat_id}-{message.position}": {
                "message": message,
                "participants": participants,
                "avatar": avatar,
                "is_newest": bool(last) and message is last[-1],
                "dropped": prompt.dropped_messages if prompt and message.position == prompt.first_position else 0,
                "edit": (edit := edits.get(message.position)),
                "can_answer_again": bool(edit) and message.role == "user" and message in last,
            }
            for message in messages
        }

    def _list_of_chats(self, current: Chat | None) -> dict[str, Any]:
        chats = self._store.chats(self.chats_shown + 1)
        character_ids = {chat.character_id for chat in chats if chat.character_id}
        return {
            "chats": chats[: self.chats_shown],
            "avatars": {key: avatar_url(self._services.characters.get(key)) for key in character_ids},
            "current": current and current.id,
            "more": len(chats) > self.chats_shown,
        }
