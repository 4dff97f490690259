"""What one browser tab shows, and what has to be sent to bring it up to date."""

from dataclasses import dataclass
from typing import Any

from ...config.schema import Settings
from ...contracts.errors import LongtalkError
from ...contracts.models import ALL_SAMPLERS
from ...conversation.prompts import Prompt, limits_for
from ...conversation.records import Chat, StoredMessage
from ...runtime.models import LoadedModel, Status
from ..services import Services
from .fragments import fragment

PAGE_MESSAGES = 40
PAGE_CHATS = 50


@dataclass(frozen=True)
class Outlook:
    """The prompt for a chat's newest message, or the reason why there can be none."""

    prompt: Prompt | None = None
    problem: str | None = None


class View:
    """The tab holds ids and HTML only. Each piece is drawn again only if its values changed."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.chats.store
        self.chat_id: str | None = None
        self.chats_shown = PAGE_CHATS
        self._messages_shown = PAGE_MESSAGES
        self._drawn: dict[str, dict[str, Any]] = {}
        self._behind_controls: dict[str, Any] = {}

    def open(self, chat_id: str | None) -> None:
        self.chat_id, self._messages_shown = chat_id, PAGE_MESSAGES

    def show_earlier(self) -> None:
        self._messages_shown += PAGE_MESSAGES

    def changes(self) -> dict[str, Any]:
        services, chat = self._services, self._store.chat(self.chat_id)
        settings, status = services.settings.current, services.models.status
        # Asked before the messages are read, so that a reply never looks finished too early.
        writing = services.chats.reply_under_way(chat.id) if chat else None
        outlook = self.outlook(chat, status.model)
        messages = self._latest_messages(chat)
        limits = limits_for(status.model, settings) if status.model else None
        chats = self._store.chats(self.chats_shown + 1)

        slots: dict[str, dict[str, Any]] = {
            "chats": {"chats": chats[: self.chats_shown], "current": chat, "more": len(chats) > self.chats_shown},
            "heading": {"title": chat and chat.title},
            "earlier": {"more": bool(messages) and messages[0].place > 0},
            "welcome": {"status": status, "empty": not messages},
            "meter": {"limits": limits, "outlook": outlook},
            "limits": {
                "limits": limits,
                "planned_for_less": status.model and status.model.spec.wishes.reserve_tokens < settings.reserve_tokens,
            },
            "samplers": {"ignored": _ignored_samplers(status.model) if status.model else None},
            "cancel": {"loading": status.loading},
            "badge": {"status": status},
            "model": {"status": status},
            "problem": {"problem": services.settings.problem},
        }
        first_in_view = _first_in_view(outlook.prompt, messages)
        cards = {
            f"message-{message.id}": {
                "message": message,
                "writing": message.id == writing,
                "newest": message is messages[-1],
                "dropped": outlook.prompt.dropped_messages if outlook.prompt and message.id == first_in_view else 0,
            }
            for message in messages
        }
        drawn, self._drawn = self._drawn, slots | cards
        return {
            "chat": chat and chat.id,
            "writing": writing is not None,
            "theme": settings.theme,
            "slots": {name: fragment(name, **values) for name, values in slots.items() if values != drawn.get(name)},
            "order": list(cards),
            "cards": {key: fragment("message", **values) for key, values in cards.items() if values != drawn.get(key)},
            "stale": self._stale_controls(settings, status),
        }

    def outlook(self, chat: Chat | None, model: LoadedModel | None) -> Outlook:
        question = self._services.chats.newest_question(chat) if chat else None
        if not (chat and question and model):
            return Outlook()
        try:
            return Outlook(self._services.chats.prompt_for(chat, question, model))
        except LongtalkError as error:
            return Outlook(problem=str(error))

    def _latest_messages(self, chat: Chat | None) -> list[StoredMessage]:
        return self._store.messages.shown(chat.id, last=self._messages_shown) if chat else []

    def _stale_controls(self, settings: Settings, status: Status) -> list[str]:
        """What has changed behind Gradio's controls: keys of settings, "loaded" and "library"."""
        now = dict(settings) | {
            "loaded": status.model,
            "library": (settings.model_folders, status.loading, [*status.loras]),
        }
        before, self._behind_controls = self._behind_controls, now
        return [key for key, value in now.items() if key not in before or before[key] != value]


def _first_in_view(prompt: Prompt | None, messages: list[StoredMessage]) -> int | None:
    if prompt is None:
        return None
    return prompt.first_id or next((message.id for message in reversed(messages) if message.role == "user"), None)


def _ignored_samplers(model: LoadedModel) -> list[str]:
    return [Settings.controls()[key].label for key in sorted(ALL_SAMPLERS - model.info.samplers)]
