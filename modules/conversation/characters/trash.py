"""The `deleted` folder. What leaves the characters' folder at one time lies there in a folder named by its receipt."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from ...config.paths import as_disks_compare
from ...contracts.errors import BadInput
from .character import Character
from .folder import Folder
from .pictures import is_picture

_TIME = "%Y-%m-%d %H.%M.%S"
# The first release wrote no reason.
_RECEIPT = re.compile(r"(?P<time>\d{4}-\d\d-\d\d \d\d\.\d\d\.\d\d) (?P<nanoseconds>\d{9})(?: (?P<reason>\w+))?")


@dataclass(frozen=True)
class Deleted:
    receipt: str
    name: str
    deleted_at: float


@dataclass(frozen=True)
class _Entry:
    files: Folder[Character]
    discarded_at: float
    reason: str | None


class Trash:
    def __init__(self, home: Folder[Character], open_folder: Callable[[Path], Folder[Character]]) -> None:
        self._home, self._open_folder = home, open_folder
        self._path = home.path / "deleted"
        self._entries: dict[str, _Entry | None] = {}

    def discard(self, paths: Sequence[Path], reason: Literal["deleted", "replaced"]) -> str:
        """Return the receipt that `restore` takes."""
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        receipt = f"{time.strftime(_TIME, time.localtime(seconds))} {nanoseconds:09} {reason}"
        self._home.move({path: self._path / receipt / path.name for path in paths})
        return receipt

    def characters(self) -> list[Deleted]:
        """Newest first."""
        found = []
        with self._home.lock:
            later: list[_Entry] = []
            for receipt, entry in self._list().items():
                whole = (one for one in entry.files.all() if self._was_deleted(one, entry, later))
                found += [Deleted(receipt, one.name, entry.discarded_at) for one in whole]
                later.append(entry)
        return found

    def stems(self) -> set[str]:
        """As disks compare them."""
        with self._home.lock:
            entries = self._list().values()
            return {as_disks_compare(Path(names[0]).stem) for entry in entries for names in entry.files.names()}

    def restore(self, receipt: str, free_stem: Callable[[str], str]) -> str:
        """Return the stem, which is the old one unless a file has been put in its place."""
        with self._home.lock:
            entry = self._list().get(receipt)
            if not entry or not (character := next(iter(entry.files.all()), None)):
                raise BadInput(f"This character has been restored already, or is no longer in {self._path}.")
            stem = free_stem(character.id) if self._home.has(character.id) else character.id
            self._home.move({path: self._home.path / f"{stem}{path.suffix}" for path in entry.files.of(character.id)})
            entry.files.remove_if_empty()
        return stem

    def _was_deleted(self, character: Character, entry: _Entry, later: Sequence[_Entry]) -> bool:
        """Without a reason the files tell: a save replaces one card, or pictures, and leaves a .yaml file behind."""
        if entry.reason:
            return entry.reason == "deleted"
        paths = entry.files.of(character.id)
        if paths[0].suffix.lower() == ".yaml" or (len(paths) > 1 and not is_picture(paths[0])):
            return True
        folders = [self._home, *(other.files for other in later)]
        return not any(path.suffix == ".yaml" for folder in folders for path in folder.of(character.id))

    def _list(self) -> dict[str, _Entry]:
        """Newest first. Each entry is opened once, and reads its files again only if they change."""
        receipts = sorted((path.name for path in self._path.glob("*")), reverse=True)
        self._entries = {receipt: self._entries.get(receipt) or self._open(receipt) for receipt in receipts}
        return {receipt: entry for receipt, entry in self._entries.items() if entry}

    def _open(self, receipt: str) -> _Entry | None:
        if not (parts := _RECEIPT.fullmatch(receipt)):
            return None
        try:
            seconds = datetime.strptime(parts["time"], _TIME).timestamp()
        except ValueError:
            return None
        return _Entry(
            self._open_folder(self._path / receipt), seconds + int(parts["nanoseconds"]) / 1e9, parts["reason"]
        )
