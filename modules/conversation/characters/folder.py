"""A folder of the user's files, read afresh only where it has changed. Files with one stem make one item."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...config.paths import as_disks_compare, inside, numbered, safe_stem
from ...config.storage import write_whole
from ...contracts.errors import BadInput, StorageError

CLOCK_TICK_SECONDS = 2  # of the coarsest file system: a second change within one tick leaves the same time


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def id(self) -> str: ...


@dataclass(frozen=True)
class _Reading[Item: Named]:
    stamp: object
    item: Item | None = None
    problem: str | None = None


class Folder[Item: Named]:
    def __init__(self, path: Path, suffixes: Sequence[str], read: Callable[[Sequence[Path]], Item]) -> None:
        """`read` is given the files of one stem, in the order of `suffixes`."""
        self.path = path
        self.lock = threading.RLock()
        self._suffixes, self._read = suffixes, read
        self._readings: dict[str, _Reading[Item]] = {}
        self._names: dict[str, list[str]] = {}
        self._taken: set[str] = set()  # the stems, as disks compare them
        self._listed_at: float | None = None
        self._batches = 0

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

    def of(self, stem: str) -> list[Path]:
        with self.lock:
            return [self.path / name for name in self._list().get(stem, [])]

    def has(self, stem: str) -> bool:
        """The disk is asked too: it may ignore case, and in a batch the listing lacks what has just been dropped."""
        return bool(self.of(stem)) or any(os.path.exists(self.path / f"{stem}{suffix}") for suffix in self._suffixes)

    def free_stem(self, name: str, is_reserved: Callable[[str], bool] = lambda _: False) -> str:
        """Hold the lock until it is used."""
        self._list()
        unlisted = (stem for stem in numbered(safe_stem(name)) if as_disks_compare(stem) not in self._taken)
        return next(stem for stem in unlisted if not (self.has(stem) or is_reserved(stem)))

    def write(self, name: str, data: bytes) -> None:
        with self._changing():
            write_whole(path := inside(self.path, name), data)
            self._readings.pop(path.stem, None)
            self._note(name)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """For writing thousands. Meanwhile the folder is not listed after each, so what is dropped there waits."""
        with self.lock:
            self._list()
            self._batches += 1
        try:
            yield
        finally:
            with self.lock:
                self._batches -= 1

    def move(self, moves: Mapping[Path, Path]) -> None:
        with self._changing():
            for old, new in moves.items():
                new.parent.mkdir(parents=True, exist_ok=True)
                old.rename(new)
                self._list_afresh()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                yield
            except OSError as error:
                raise StorageError(f"Cannot write to {self.path} ({error.strerror}).") from error
            finally:
                self._listed_at = None

    def _read_all(self) -> list[_Reading[Item]]:
        with self.lock:
            self._readings = {stem: self._reading(stem, names) for stem, names in self._list().items()}
            return list(self._readings.values())

    def _reading(self, stem: str, names: Sequence[str]) -> _Reading[Item]:
        stamp = None
        try:
            status = os.stat(f"{self.path}/{names[0]}")  # noqa: PTH116 (a Path costs more than the call)
            stamp = (names, status.st_mtime_ns, status.st_size)
            if stem not in self._readings or self._readings[stem].stamp != stamp:
                self._readings[stem] = _Reading(stamp, self._read([self.path / name for name in names]))
        except BadInput as error:
            self._readings[stem] = _Reading(stamp, problem=f"{names[0]}: {error}")
        except OSError as error:
            self._readings[stem] = _Reading(None, problem=f"{names[0]}: It cannot be read ({error.strerror}).")
        return self._readings[stem]

    def _list(self) -> dict[str, list[str]]:
        """The names of each stem's files."""
        try:
            if not self._batches and (modified := self.path.stat().st_mtime) != self._listed_at:
                self._list_afresh()
                self._listed_at = modified if time.time() - modified > CLOCK_TICK_SECONDS else None
        except OSError:
            self._names, self._taken, self._listed_at = {}, set(), None
        return self._names

    def _list_afresh(self) -> None:
        self._names, self._taken = {}, set()
        for name in os.listdir(self.path):  # noqa: PTH208
            self._note(name)

    def _note(self, name: str) -> None:
        stem, _, _ = name.rpartition(".")
        if name[0] != "." and _suffix_of(name) in self._suffixes:
            names = {*self._names.get(stem, ()), name}
            self._names[stem] = sorted(names, key=lambda name: (self._suffixes.index(_suffix_of(name)), name))
            self._taken.add(as_disks_compare(stem))


def _suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()
