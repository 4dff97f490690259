"""The folders in which the worker saves chats' KV caches. They hold the chats' words, and are erased with them.

Each reply gets a folder, named after the newest message that there then was. So the files of earlier folders hold
nothing of a later message.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ...config.paths import inside
from ...config.storage import PRIVATE_FOLDER
from ...contracts.generation import SavedCache
from .erasure import Erased

ERASING = ".erasing"


class SavedCaches:
    def __init__(self, root: Path) -> None:
        self._root = root

    def for_reply(self, chat_id: str, newest_message_id: int, most_bytes: int) -> SavedCache | None:
        """None if nothing is to be saved, or nothing can be."""
        if not most_bytes:
            self.erase(Erased())
            return None
        chat = inside(self._root, chat_id)
        for folder in chat.glob("*"):
            with suppress(OSError):
                folder.rmdir()  # if nothing was saved in it
        with suppress(OSError):
            self._root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            chat.mkdir(PRIVATE_FOLDER, exist_ok=True)
            return SavedCache(Path(tempfile.mkdtemp(prefix=f"{newest_message_id}-", dir=chat)), most_bytes)
        return None

    def erase(self, erased: Erased) -> None:
        """One that names nothing may stand for anything."""
        chats = (
            [inside(self._root, chat_id) for chat_id in erased.chat_ids] if erased != Erased() else self._root.glob("*")
        )
        later = [
            folder
            for chat_id, oldest in erased.oldest_in_chats.items()
            for folder in inside(self._root, chat_id).glob("*")
            if not (newest := folder.name.partition("-")[0]).isdecimal() or int(newest) >= oldest
        ]
        for folder in [*later, *chats]:
            with suppress(OSError):  # moved first, so that the worker can add nothing
                folder = folder.rename(self._root / f"{ERASING}-{folder.name}")
            shutil.rmtree(folder, ignore_errors=True)
