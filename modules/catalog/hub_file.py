"""One file of a download: how it is known, resumed and checked."""

import hashlib
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import http_get
from huggingface_hub.hf_api import RepoSibling
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

PARTS = ".*.part"
HASHED_AT_ONCE = 16 << 20

# Called now and then during slow work, which it can end by raising.
Tick = Callable[[], None]


@dataclass(frozen=True)
class HubFile:
    listed: RepoSibling  # mirrors may list neither sizes nor hashes
    revision: str | None
    url: str
    target: Path

    @property
    def name(self) -> str:
        return self.listed.rfilename

    @property
    def size(self) -> int | None:
        return self.listed.size

    @property
    def part(self) -> Path:
        """Named after its content, so that two versions of a file are never joined."""
        return self.target.with_name(f".{self.target.name}.{str(self.listed.blob_id or self.revision)[:12]}.part")

    @property
    def fetched_bytes(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def is_here(self, tick: Tick) -> bool:
        """Only a hash can tell: the weights of two revisions have the same size."""
        return (
            bool(self.listed.lfs or self.listed.blob_id) and self.target.is_file() and self.matches(self.target, tick)
        )

    def matches(self, path: Path, tick: Tick) -> bool:
        """Whether `path` agrees with as much as the hub lists."""
        size = path.stat().st_size
        if self.size not in (None, size):
            return False
        if self.listed.lfs:
            wanted, digest = self.listed.lfs.sha256, hashlib.sha256()
        elif self.listed.blob_id:  # a small file has git's own hash
            wanted, digest = self.listed.blob_id, hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        else:
            return True
        with path.open("rb") as file:
            while block := file.read(HASHED_AT_ONCE):
                tick()
                digest.update(block)
        return digest.hexdigest() == wanted

    def fetch_the_rest(self, tick: Tick) -> None:
        if self.size is not None and self.fetched_bytes >= self.size:
            return
        stream: Any
        with _WatchedFile(self.part, tick) as stream:
            try:
                http_get(
                    self.url,
                    stream,
                    resume_size=stream.tell(),
                    headers=build_hf_headers(),
                    expected_size=self.size,
                    displayed_filename=self.name,
                )
            except HfHubHTTPError as error:
                if error.response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # there was no rest
                    raise
            os.fsync(stream.fileno())  # or a power cut could leave zeros under the final name


class _WatchedFile(io.BufferedWriter):
    """The hub's own cache starts an interrupted file again, and has no way to cancel."""

    def __init__(self, path: Path, tick: Tick) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._tick = tick

    def write(self, data: Any) -> int:
        self._tick()  # first, as the download that replaces a cancelled one may have this file open already
        written = super().write(data)
        self.flush()
        return written
