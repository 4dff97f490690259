"""A folder of the user's files, read afresh only where it has changed. Files with one stem make one item."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from ...config.paths import inside
from ...contracts.errors import BadInput, StorageError

MAX_STEM_BYTES = 120
CLOCK_TICK_SECONDS = 2  # of the coarsest file system: a second change within one tick leaves the same time

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]+')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(?=\s*\.|$)", re.IGNORECASE)


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def id(self) -> str: ...


Item = TypeVar("Item", bound=Named)


@dataclass(frozen=True)
class _Reading(Generic[Item]):
    stamp: object
    item: Item | None = None
    problem: str | None = None


class Shelf(Generic[Item]):
    def __init__(self, folder: Path, suffixes: Sequence[str], read: Callable[[Sequence[Path]], Item]) -> None:
        """`read` is given the files of one stem, in the order of `suffixes`."""
        self.folder = folder
        self.lock = threading.RLock()
        self._suffixes, self._read = suffixes, read
        self._readings: dict[str, _Reading[Item]] = {}
        self._names: dict[str, list[str]] = {}
        self._listed_at: float | None = None

    def all(self) -> list[Item]:
        items = [reading.item for reading in self._read_all() if reading.item]
        return sorted(items, key=lambda item: (item.name.casefold(), item.id))

    def problems(self) -> list[str]:
        return [reading.problem for reading in self._read_all() if reading.problem]

    def get(self, stem: str) -> Item | None:
        with self.lock:
            names = self._list().get(stem)
            return self._reading(stem, names).item if names else None

    def find(self, name: str) -> Item | None:
        """By stem, else by name in any case."""
        return self.get(name) or next((item for item in self.all() if item.name.casefold() == name.casefold()), None)

    def names(self) -> list[list[str]]:
        """Of each item's files."""
        with self.lock:
            return list(self._list().values())

    def files(self, stem: str) -> list[Path]:
        with self.lock:
            return [self.folder / name for name in self._list().get(stem, [])]

    def free_stem(self, name: str) -> str:
        """Hold the lock until it is used. Windows and macOS take Amy and amy for one file."""
        taken, stem = {stem.casefold() for stem in self._list()}, safe_stem(name)
        stems = (stem if number == 1 else f"{stem} {number}" for number in count(1))
        return next(stem for stem in stems if stem.casefold() not in taken)

    def write(self, name: str, data: bytes) -> None:
        """Either the whole new file is on the disk afterwards, or the whole old one."""
        path, partial = inside(self.folder, name), self.folder / f".{os.getpid()}.partial"
        with self._changing():
            try:
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            self._readings.pop(path.stem, None)

    def discard(self, paths: Sequence[Path]) -> str:
        """Move files into the `deleted` folder, and return the receipt that `restore` takes."""
        receipt = f"{time.strftime('%Y-%m-%d %H.%M.%S')} {time.time_ns() % 10**9:09}"
        folder = self.folder / "deleted" / receipt
        self._move({path: folder / path.name for path in paths})
        return receipt

    def restore(self, receipt: str) -> str:
        """Return the stem, which is a new one if the old one has been taken since."""
        folder = inside(self.folder / "deleted", receipt)
        with self._changing():
            if not (paths := list(folder.glob("*"))):
                raise BadInput(f"It is no longer in {folder.parent}.")
            stem = self.free_stem(paths[0].stem) if self.files(paths[0].stem) else paths[0].stem
            self._move({path: self.folder / f"{stem}{path.suffix}" for path in paths})
            folder.rmdir()
        return stem

    def _move(self, moves: Mapping[Path, Path]) -> None:
        with self._changing():
            for old, new in moves.items():
                new.parent.mkdir(parents=True, exist_ok=True)
                old.rename(new)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                yield
            except OSError as error:
                raise StorageError(f"Cannot write to {self.folder} ({error.strerror}).") from error
            finally:
                self._listed_at = None

    def _read_all(self) -> list[_Reading[Item]]:
        with self.lock:
            self._readings = {stem: self._reading(stem, names) for stem, names in self._list().items()}
            return list(self._readings.values())

    def _reading(self, stem: str, names: Sequence[str]) -> _Reading[Item]:
        stamp = None
        try:
            status = os.stat(f"{self.folder}/{names[0]}")  # noqa: PTH116 (a Path costs more than the call)
            stamp = (names, status.st_mtime_ns, status.st_size)
            if stem not in self._readings or self._readings[stem].stamp != stamp:
                self._readings[stem] = _Reading(stamp, self._read([self.folder / name for name in names]))
        except BadInput as error:
            self._readings[stem] = _Reading(stamp, problem=f"{names[0]}: {error}")
        except OSError as error:
            self._readings[stem] = _Reading(None, problem=f"{names[0]}: It cannot be read ({error.strerror}).")
        return self._readings[stem]

    def _list(self) -> dict[str, list[str]]:
        """The names of each stem's files."""
        try:
            modified = self.folder.stat().st_mtime
            if modified == self._listed_at:
                return self._names
            names = os.listdir(self.folder)  # noqa: PTH208
        except OSError:
            return {}
        by_suffix: dict[str, list[str]] = {suffix: [] for suffix in self._suffixes}
        for name in names:
            if name[0] != ".":
                by_suffix.get(name[name.rfind(".") :].lower(), []).append(name)
        self._names = {}
        for suffix, group in by_suffix.items():
            for name in group:
                self._names.setdefault(name[: -len(suffix)], []).append(name)
        self._listed_at = modified if time.time() - modified > CLOCK_TICK_SECONDS else None
        return self._names


def safe_stem(name: str) -> str:
    """As much of `name` as every system allows in the name of a file."""
    stem = " ".join(_UNSAFE.sub(" ", name).split()).encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
    stem = stem.strip(" .?") or "Unnamed"
    return f"_{stem}" if _DEVICE.match(stem) else stem
