"""Builds the prompts of stored chats, at a cost that does not grow with the chat."""

from dataclasses import dataclass

from ..config.schema import Settings
from ..contracts.models import Message
from ..runtime.models import LoadedModel
from .store import ChatStore
from .window import History, Limits, fit_window

REMEMBERED_CHATS = 4
REMEMBERED_PROMPTS = 8


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    dropped_messages: int
    # The oldest stored message in view; None if the prompt holds only text that is not saved yet.
    first_id: int | None


def limits_for(model: LoadedModel, settings: Settings) -> Limits:
    return Limits(settings.max_prompt_tokens, settings.max_new_tokens, model.info.context_tokens)


class Prompts:
    def __init__(self, store: ChatStore) -> None:
        self._store = store

    def build(self, model: LoadedModel, settings: Settings, chat_id: str | None, end: int | None, text: str) -> Prompt:
        """The prompt that answers `text`, when the user says it at the place `end`."""
        stored = [message for message in self._store.messages.shown(chat_id or "", end=end) if message.content]
        messages = [*(Message(message.role, message.content) for message in stored), Message("user", text)]
        history = History()
        history.extend(messages, model.format.estimate(messages))
        pinned = [Message("system", settings.system_prompt)] if settings.system_prompt.strip() else []
        window = fit_window(pinned, history, model.format.encode, limits_for(model, settings), settings.history_step)
        cut = window.dropped_messages
        return Prompt(window.ids, cut, stored[cut].id if cut < len(stored) else None)
