"""Keeps the user's files whole: none is ever half written, and one Longtalk at a time has the folder."""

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


def write_whole(path: Path, data: bytes) -> None:
    """Either the whole new file is on the disk afterwards, or the whole old one. A link stays a link."""
    path = path.resolve()
    unfinished = path.with_name(f".unfinished-{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("xb") as file:
            with suppress(OSError):  # there is no old file, or the disk knows no permissions
                shutil.copymode(path, unfinished)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write {path} ({error.strerror}).") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


@contextmanager
def sole_use_of(paths: Paths) -> Iterator[None]:
    """A second server would take the first one's replies for the remains of a crash. The lock ends with the process."""
    lock = FileLock(paths.lock, timeout=HANDOVER_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise StorageError(
            f"Longtalk is already running on the files in {paths.root}. Use that one or close it, "
            "or give this one a folder of its own with --user-data-dir."
        ) from None
    except OSError as error:
        raise paths.unusable(error) from error
    try:
        yield
    finally:
        lock.release()
