"""What one browser tab shows, and what has to be sent to bring it up to date."""

from typing import Any

from ...config.schema import Settings
from ...contracts.models import ALL_SAMPLERS
from ...conversation.prompts import limits_for
from ...conversation.records import Chat
from ...runtime.models import LoadedModel, Status
from ..services import Services
from .fragments import Drawn
from .outlook import Outlook
from .pictures import avatar_url
from .stretch import Stretch

PAGE_CHATS = 50


class View:
    """The tab holds ids and HTML only."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.chats.store
        self.stretch = Stretch(self._store.messages, None)
        self.chats_shown = PAGE_CHATS
        self._slots, self._cards = Drawn(), Drawn()
        self._outlook = Outlook()
        self._behind_controls: dict[str, Any] = {}

    def open(self, chat_id: str | None, around: int | None = None) -> None:
        self.stretch = Stretch(self._store.messages, chat_id, around)

    def changes(self) -> dict[str, Any]:
        services, stretch = self._services, self.stretch
        chat, settings, status = self._store.chat(stretch.chat_id), services.settings.current, services.models.status
        cast = services.chats.cast_of(chat)
        messages = stretch.messages(chat) if chat else []
        outlook = self._outlook = self._outlook.given(
            (chat, cast, status.model, settings),
            lambda: services.chats.prompt_for(chat, status.model) if chat and status.model else None,
        )
        limits = limits_for(status.model, settings) if status.model else None
        avatar = avatar_url(cast.character)
        has_earlier, has_later = bool(chat and stretch.has_earlier), bool(chat and stretch.has_later)
        writing = any(message.ending is None for message in messages) or services.chats.is_writing(
            stretch.chat_id or ""
        )
        problems = [self._store.problem, services.settings.problem, *services.extensions.problems]

        slots: dict[str, dict[str, Any]] = {
            "chats": self._list_of_chats(chat),
            "heading": {"chat": chat, "character": cast.character},
            "earlier": {"more": has_earlier},
            "later": {"more": has_later},
            "welcome": {"status": status, "empty": not (messages or has_earlier), "cast": cast},
            "meter": {"limits": limits, "outlook": outlook, "can_show_prompt": True},
            "limits": {
                "limits": limits,
                "planned_for_less": status.model and status.model.spec.wishes.reserve_tokens < settings.reserve_tokens,
            },
            "samplers": {"ignored": _ignored_samplers(status.model) if status.model else None},
            "cancel": {"loading": status.loading},
            "badge": {"status": status},
            "model": {"status": status},
            "problem": {"problems": [*filter(None, problems)]},
        }
        first_in_view, dropped = (
            (outlook.prompt.first_place, outlook.prompt.dropped_messages) if outlook.prompt else (0, 0)
        )
        cards = {
            f"turn-{message.chat_id}-{message.place}": {
                "message": message,
                "cast": cast,
                "avatar": avatar,
                "newest": message is messages[-1] and not has_later,
                "dropped": dropped if message.place == first_in_view else 0,
            }
            for message in messages
        }
        return {
            "chat": chat and chat.id,
            "writing": writing,
            "atEnd": not has_later,
            "theme": settings.theme,
            "slots": self._slots.changes(slots),
            "order": list(cards),
            "cards": self._cards.changes(cards, template="message"),
            "stale": self._stale_controls(settings, status),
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

    def _stale_controls(self, settings: Settings, status: Status) -> list[str]:
        """What has changed behind Gradio's controls: keys of settings, "loaded" and "library"."""
        now = dict(settings) | {
            "loaded": status.model,
            "library": (settings.model_folders, status.loading, [*status.loras]),
        }
        before, self._behind_controls = self._behind_controls, now
        return [key for key, value in now.items() if key not in before or before[key] != value]


def _ignored_samplers(model: LoadedModel) -> list[str]:
    return [Settings.controls()[key].label for key in sorted(ALL_SAMPLERS - model.info.samplers)]
