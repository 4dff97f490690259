"""Sending, stopping and retrying. A reply belongs to its chat, not to the tab that asked for it."""

import logging
import threading
from dataclasses import dataclass

from ..config.schema import Settings
from ..config.store import SettingsStore
from ..contracts.errors import BadInput, Cancelled, LongtalkError, StorageError
from ..contracts.generation import Cancel, Request, Token
from ..contracts.signal import Signal
from ..runtime.models import LoadedModel, Models
from ..runtime.reply import Finished, choose_seed, without_leading_space, write_reply
from .prompts import Prompt, Prompts, limits_for
from .records import Chat, Ending, NewChat, NewMessage, StoredMessage
from .store import ChatStore

log = logging.getLogger(__name__)

MAX_MESSAGE_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class _Writing:
    reply_id: int
    cancel: threading.Event


class Chats:
    def __init__(self, store: ChatStore, models: Models, settings: SettingsStore, changed: Signal) -> None:
        self.store = store
        self._models, self._settings, self._changed = models, settings, changed
        self._prompts = Prompts(store)
        self._writing: dict[str, _Writing] = {}
        # Changes to chats take turns; each waits here for the reply under way in its own chat.
        self._turn = threading.Condition()

    def send(self, chat_id: str | None, text: str, withdrawn: Cancel | None = None) -> str:
        """Save `text` and start the reply; return the chat's id, which is new if there was no chat.

        It waits for the model and for the reply before it, and meanwhile can be `withdrawn`.
        Nothing is saved if this raises, so the caller still has the only copy of the text.
        """
        if not text.strip():
            raise BadInput("Type a message first.")
        if len(text) > MAX_MESSAGE_CHARACTERS:
            raise BadInput(
                f"A message may have {MAX_MESSAGE_CHARACTERS:,} characters, and this has {len(text):,}; shorten it."
            )
        self.wait(chat_id)
        model = self._models.require()
        with self._turn:
            self.wait(chat_id)
            if withdrawn and withdrawn.is_set():
                raise Cancelled
            chat, settings = self.store.chat(chat_id), self._settings.current
            prompt = self._prompts.build(model, settings, chat_id, None, text)
            chat_id = chat.id if chat else self.store.create(NewChat(text))
            reply_id = self.store.messages.add_turn(chat_id, NewMessage("user", [text]), model.name)
            self._start(chat_id, reply_id, model, prompt, settings)
        return chat_id

    def retry(self, chat_id: str) -> None:
        """Answer the newest message again."""
        model = self._models.require()
        with self._turn:
            chat, settings = self.store.chat(chat_id), self._settings.current
            if chat and chat_id not in self._writing and (question := self.newest_question(chat)):
                prompt = self.prompt_for(chat, question, model)
                self._start(
                    chat_id,
                    self.store.messages.start_reply(chat_id, question.place + 1, model.name),
                    model,
                    prompt,
                    settings,
                )

    def stop(self, chat_id: str) -> None:
        if writing := self._writing.get(chat_id):
            writing.cancel.set()

    def wait(self, chat_id: str | None) -> None:
        """Return once no reply is being written in this chat."""
        with self._turn:
            self._turn.wait_for(lambda: chat_id not in self._writing)

    def delete(self, chat_id: str) -> None:
        with self._turn:
            self.stop(chat_id)
            self.store.delete(chat_id)

    def close(self) -> None:
        for chat_id in list(self._writing):
            self.stop(chat_id)
            self.wait(chat_id)

    def reply_under_way(self, chat_id: str) -> int | None:
        return writing.reply_id if (writing := self._writing.get(chat_id)) else None

    def newest_question(self, chat: Chat) -> StoredMessage | None:
        latest = self.store.messages.shown(chat.id, last=2)
        return next((message for message in reversed(latest) if message.role == "user"), None)

    def prompt_for(self, chat: Chat, question: StoredMessage, model: LoadedModel) -> Prompt:
        """What the model is given to answer `question`, under the present settings."""
        return self._prompts.build(model, self._settings.current, chat.id, question.place, question.content)

    def _start(self, chat_id: str, reply_id: int, model: LoadedModel, prompt: Prompt, settings: Settings) -> None:
        max_new_tokens = limits_for(model, settings).reply_tokens(len(prompt.ids))
        request = Request(
            prompt.ids,
            max_new_tokens,
            settings.sampling,
            choose_seed(settings.seed),
            reserve_tokens=settings.reserve_tokens,
        )
        stop_strings = [*settings.stop_strings, *model.format.stop_strings]
        self._writing[chat_id] = _Writing(reply_id, threading.Event())
        threading.Thread(target=self._write, args=(chat_id, model, request, stop_strings), daemon=True).start()
        self._changed.send()

    def _write(self, chat_id: str, model: LoadedModel, request: Request, stop_strings: list[str]) -> None:
        writing = self._writing[chat_id]
        ending: Ending = "error"
        problem = None
        try:
            for event in without_leading_space(write_reply(model.process, request, stop_strings, writing.cancel)):
                if isinstance(event, Token) and event.text:
                    self.store.messages.extend_reply(writing.reply_id, event.text)
                elif isinstance(event, Finished):
                    ending = event.reason
        except LongtalkError as error:
            problem = str(error)
            log.error("%s", problem)
        finally:
            try:
                self.store.messages.finish_reply(chat_id, writing.reply_id, ending, problem)
            except StorageError as error:
                log.error("%s", error)
            with self._turn:
                del self._writing[chat_id]
                self._turn.notify_all()
            self._changed.send()
