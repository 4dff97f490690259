"""Sends what is in a chat's box: at once, or from a queue when the model is loading or still writing."""

import threading
from contextlib import suppress

from ..contracts.errors import BadInput, Cancelled, StorageError, in_words
from ..contracts.signal import Signal
from ..runtime.models import Models
from .records import NewChat, check_length
from .service import Chats
from .storage.drafts import Draft, DraftStore


class Outbox:
    """A queued message that cannot be sent, or is overtaken by Stop or a restart, returns to the box."""

    def __init__(self, drafts: DraftStore, chats: Chats, models: Models, changed: Signal) -> None:
        self.drafts = drafts
        # Why a chat's queue went back to its box.
        self.problems: dict[str | None, str] = {}
        self._chats, self._models, self._changed = chats, models, changed
        self._lock = threading.RLock()
        self._chats_with_a_sender: set[str] = set()
        self._on_their_way: set[int | None] = set()  # too late to take back
        self._is_closed = False
        with suppress(StorageError):  # on a full disk they stay queued, where the user can still take them back
            for draft_id in reversed(drafts.all_queued_ids()):
                drafts.return_to_box(draft_id)

    def send(self, chat_id: str | None, text: str) -> str:
        """`text` goes with the files in the box. Returns the chat's id. If this raises, the box is as it was."""
        draft, status = self.drafts.in_box(chat_id), self._models.status
        if not (check_length(text).strip() or draft.files):
            raise BadInput("Type a message first.")
        self.problems.pop(chat_id, None)
        is_loading = not status.model and bool(status.loading or status.asleep)
        if not (is_loading or (chat_id and (self._chats.is_writing(chat_id) or self.drafts.queued(chat_id)))):
            chat_id = self._chats.send(
                chat_id, text, attachments=self.drafts.attachments(draft), beginning=draft.beginning_in_use
            )
            self.drafts.empty_box(draft, chat_id)
            return chat_id
        with self._lock:
            chat_id = chat_id or self._chats.store.create(NewChat(""))
            self.drafts.empty_box(draft, chat_id, queueing=text)
            if chat_id not in self._chats_with_a_sender:
                self._chats_with_a_sender.add(chat_id)
                threading.Thread(target=self._send_queue, args=(chat_id,), daemon=True).start()
        return chat_id

    def take_back(self, chat_id: str, draft_id: int, *, discard: bool = False) -> None:
        with self._lock:
            if draft_id not in [draft.id for draft in self._waiting(chat_id)]:
                raise BadInput("That message has just been sent; edit or remove it in the chat.")
            (self.drafts.discard if discard else self.drafts.return_to_box)(draft_id)

    def stop(self, chat_id: str) -> None:
        """Whoever stops a reply does not want the next one to begin."""
        try:
            self._take_all_back(chat_id)
        finally:
            self._chats.stop(chat_id)

    def close(self) -> None:
        self._is_closed = True

    def _send_queue(self, chat_id: str) -> None:
        try:
            while draft := self._next(chat_id):
                with suppress(Cancelled):
                    self._send_queued(chat_id, draft)
        except Exception as error:
            with self._lock, suppress(StorageError):
                self._chats_with_a_sender.discard(chat_id)
                if not self._is_closed and self._waiting(chat_id):
                    self.problems[chat_id] = in_words(error)
                    self._take_all_back(chat_id)
            self._changed.send()

    def _next(self, chat_id: str) -> Draft | None:
        with self._lock:
            if not self._is_closed and (waiting := self._waiting(chat_id)):
                return waiting[0]
            self._chats_with_a_sender.discard(chat_id)
            return None

    def _send_queued(self, chat_id: str, draft: Draft) -> None:
        def is_still_wanted() -> bool:
            with self._lock:
                if self._is_closed or draft not in self._waiting(chat_id):
                    return False
                self._on_their_way.add(draft.id)
                return True

        try:
            files, beginning = self.drafts.attachments(draft), draft.beginning_in_use
            self._chats.send(
                chat_id, draft.text, attachments=files, beginning=beginning, is_still_wanted=is_still_wanted
            )
            self.drafts.discard(draft.id)
        finally:
            self._on_their_way.discard(draft.id)

    def _waiting(self, chat_id: str) -> list[Draft]:
        return [draft for draft in self.drafts.queued(chat_id) if draft.id not in self._on_their_way]

    def _take_all_back(self, chat_id: str) -> None:
        with self._lock:
            for draft in reversed(self._waiting(chat_id)):
                self.drafts.return_to_box(draft.id)
