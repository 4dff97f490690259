"""Builds the prompts of stored chats, at a cost that does not grow with the chat."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..config.schema import Settings
from ..contracts.models import Message
from ..runtime.models import LoadedModel
from .store import ChatStore, StoredMessage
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


class _Branch:
    """One chat's messages with their sizes. Saved messages never change, so each is counted once."""

    def __init__(self, model: LoadedModel) -> None:
        self.history = History()
        self.ids: list[int] = []
        self._model = model
        self._length_at: dict[int, int] = {}

    def move_to(self, head_id: int | None, store: ChatStore, unsaved: Sequence[Message]) -> None:
        new = store.branch(head_id, after=self._length_at)
        joint = new[0].parent_id if new else head_id
        length = 0 if joint is None else self._length_at.get(joint, 0)
        # A reply that was stopped before its first word is no part of the conversation.
        spoken = [message for message in new if message.content]
        messages = [*map(_plain, spoken), *unsaved]
        sizes = self._model.format.estimate(messages)

        for abandoned in self.ids[length:]:
            del self._length_at[abandoned]
        self.ids[length:] = [message.id for message in spoken]
        self._length_at |= {message.id: length + number for number, message in enumerate(spoken, start=1)}
        self.history.truncate(length)
        self.history.extend(messages, sizes)


def _plain(message: StoredMessage) -> Message:
    return Message(message.role, message.content)


class Prompts:
    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._branch_of = lru_cache(REMEMBERED_CHATS)(lambda model, _chat_id: _Branch(model))
        self._build = lru_cache(REMEMBERED_PROMPTS)(self._build_afresh)

    def build(
        self, model: LoadedModel, settings: Settings, chat_id: str | None, after_id: int | None, text: str
    ) -> Prompt:
        """The prompt that answers `text`, when the user says it after the message `after_id`."""
        with self._lock:
            limits = limits_for(model, settings)
            return self._build(model, limits, settings.system_prompt, settings.history_step, chat_id, after_id, text)

    def _build_afresh(
        self,
        model: LoadedModel,
        limits: Limits,
        system: str,
        step_share: float,
        chat_id: str | None,
        after_id: int | None,
        text: str,
    ) -> Prompt:
        branch = self._branch_of(model, chat_id)
        branch.move_to(after_id, self._store, [Message("user", text)])
        pinned = [Message("system", system)] if system.strip() else []
        window = fit_window(pinned, branch.history, model.format.encode, limits, step_share)
        cut = window.dropped_messages
        return Prompt(window.ids, cut, branch.ids[cut] if cut < len(branch.ids) else None)
