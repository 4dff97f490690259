"""A conversation that its owner keeps, such as a client of the API, in the shape of a stored one."""

from collections.abc import Sequence

from ...contracts.messages import Message
from ..hooks import Said
from ..records import StoredMessage


def split_system_text(messages: Sequence[Message]) -> tuple[str, Sequence[Message]]:
    """The system text at the start, which never leaves, and the rest, which is one message at least."""
    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages) - 1)
    return "\n\n".join(message.content for message in messages[:lead]), messages[lead:]


class InMemoryHistory:
    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages

    def shown(self, chat_id: str, *, start: int = 0, end: int | None = None, last: int = -1) -> list[StoredMessage]:
        positions = range(len(self._messages))[start:end]
        return [self._as_stored(position) for position in (positions if last < 0 else positions[-last:])]

    def pinned(self, chat_id: str, end: int) -> list[StoredMessage]:
        return []

    def count(self, chat_id: str, end: int | None) -> int:
        return len(self._messages[:end])

    def said(self, chat_id: str, end: int | None = None) -> list[Said]:
        return [(message.role, message.content) for message in self._messages[:end]]

    def _as_stored(self, position: int) -> StoredMessage:
        message = self._messages[position]
        return StoredMessage(
            position, "", position, message.role, message.content, parts=message.parts, speaker=message.speaker
        )
