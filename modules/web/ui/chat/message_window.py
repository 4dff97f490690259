"""The part of a chat that a tab shows."""

from ....conversation.records import Chat, StoredMessage
from ....conversation.storage.messages import MessageStore

PAGE_MESSAGES = 40


class MessageWindow:
    """It starts at a fixed position, so nothing that is being read leaves the page when a message arrives."""

    def __init__(self, store: MessageStore, chat_id: str | None, around: int | None = None) -> None:
        self.chat_id = chat_id
        self.has_earlier = self.has_later = False
        self._store = store
        self._end = None if around is None else around + PAGE_MESSAGES // 2
        self._start = self._page_before(self._end)
        self._messages: list[StoredMessage] = []
        self._read_for: object = None

    @property
    def span(self) -> tuple[int, int | None]:
        return self._start, self._end

    @span.setter
    def span(self, span: tuple[int, int | None]) -> None:
        self._start, self._end = span

    def add_earlier(self) -> None:
        self._start = self._page_before(self._start)

    def add_later(self) -> None:
        self._end = self._end and self._end + PAGE_MESSAGES

    def messages(self, chat: Chat) -> list[StoredMessage]:
        """While a reply grows, it alone is read again."""
        store, start, end = self._store, self._start, self._end
        if self._read_for != (wanted := (chat.revision, start, end)):
            self.has_earlier = bool(store.shown(chat.id, end=start, last=1))
            self.has_later = end is not None and bool(store.shown(chat.id, start=end, last=1))
            if not self.has_later:
                self._end = end = None
            self._messages, self._read_for = store.shown(chat.id, start=start, end=end), wanted
        return [message if message.ending else store.find(message.id) or message for message in self._messages]

    def _page_before(self, end: int | None) -> int:
        page = self._store.shown(self.chat_id or "", end=end, last=PAGE_MESSAGES)
        return page[0].position if len(page) == PAGE_MESSAGES else 0
