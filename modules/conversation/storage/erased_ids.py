"""The ids of what has been erased. They are kept outside the database, so that no recovery brings any of it back."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ...config.storage import PRIVATE_FILE


@dataclass(frozen=True)
class Ids:
    chats: Sequence[str] = ()
    pages: Sequence[str] = ()
    messages: Sequence[tuple[str, int]] = ()  # with its chat's id, since a new database counts from 1 again

    def __bool__(self) -> bool:
        return bool(self.chats or self.pages or self.messages)


class ErasedIds:
    """A line for each, such as `chat 3f0c…` or `message 3f0c… 17`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def adding(self, ids: Ids) -> Iterator[None]:
        """Around the erasure. If that fails they are taken out again, since the user may go on using what is left."""
        lines = [f"chat {chat}" for chat in ids.chats] + [f"page {page}" for page in ids.pages]
        lines += [f"message {chat} {message}" for chat, message in ids.messages]
        self._path.touch(PRIVATE_FILE)
        size = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                # A line counts only with its full stop, and begins afresh after one that was cut short.
                file.write("".join(f"\n{line} ." for line in lines).encode())
                file.flush()
                os.fsync(file.fileno())
            yield
        except Exception:
            os.truncate(self._path, size)
            raise

    def read(self) -> Ids:
        chats, pages, messages = [], [], []
        with suppress(FileNotFoundError):
            for line in self._path.read_text("utf-8-sig", errors="replace").splitlines():
                match line.split():
                    case ["chat", chat, "."]:
                        chats.append(chat)
                    case ["page", page, "."]:
                        pages.append(page)
                    case ["message", chat, message, "."] if message.isdecimal():
                        messages.append((chat, int(message)))
        return Ids(chats, pages, messages)
