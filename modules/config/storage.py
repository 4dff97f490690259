"""Keeps the user's files whole and private: none is ever half written, and one Longtalk at a time has the folder."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..contracts.errors import StorageError
from .paths import Paths

# A Longtalk that has just been told to stop takes about this long to do so.
HANDOVER_SECONDS = 3
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


class InUse(StorageError):
    """Another Longtalk has the folder."""


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as unfinished:
        unfinished.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to fill. Either all of it is at `path` afterwards, or the whole old one. A link stays a link."""
    path = path.resolve()
    unfinished = path.with_name(f".unfinished-{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        unfinished.touch(PRIVATE_FILE, exist_ok=False)
        yield unfinished
        with unfinished.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # there is no old file, or the disk knows no permissions
            shutil.copymode(path, unfinished)
        unfinished.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write {path} ({error.strerror}).") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


def make_private(paths: Paths) -> None:
    """Take from other accounts their rights to what holds the user's words. Links inside a folder are not followed."""
    for top in paths.private:
        for path in [top, *(inner for inner in top.rglob("*") if not inner.is_symlink())]:
            with suppress(OSError):  # it is not there, or the disk knows no permissions
                if (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & ~0o077)


@contextmanager
def sole_use_of(paths: Paths, *, wait: bool = True) -> Iterator[None]:
    """A second server would take the first one's replies for the remains of a crash. The lock ends with the process."""
    lock = FileLock(paths.lock, timeout=HANDOVER_SECONDS if wait else 0)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(
            f"Longtalk is already running on the files in {paths.root}. Use that one or close it, "
            "or give this one a folder of its own with --user-data-dir."
        ) from None
    except OSError as error:
        raise paths.unusable(error) from error
    try:
        yield
    finally:
        lock.release()
