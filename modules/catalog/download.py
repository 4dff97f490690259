"""Fetches the files that a model needs from the hub, and no others. An interrupted file resumes."""

import glob
import io
import json
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ..config.paths import Paths, inside
from ..contracts.errors import BadModel, Cancelled, StorageError
from ..contracts.generation import Cancel
from ..contracts.models import ADAPTER_FILES, Progress, Report
from .describe import in_bytes
from .files import gguf_sets, shards_of, weight_sets
from .source import HubSource

SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py")
LISTING_SECONDS = 30  # by itself, the hub's client would wait for ever


@dataclass(frozen=True)
class Downloaded:
    name: str
    is_lora: bool


def download(source: HubSource, paths: Paths, report: Report, cancel: Cancel) -> Downloaded:
    try:
        return _download(source, paths, report, cancel)
    except GatedRepoError as error:
        raise BadModel(
            f"{source.repository} is gated; accept its terms on huggingface.co, put your access token "
            "in the HF_TOKEN environment variable, and start Longtalk again."
        ) from error
    except RevisionNotFoundError as error:
        raise BadModel(f"{source.repository} has no branch named {source.branch}; check the spelling.") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise BadModel(
            f"No model named {source.repository} is on this computer or on the hub; check the spelling."
        ) from error
    except HfHubHTTPError as error:
        raise BadModel(
            f"The hub refused {source.repository} (HTTP {error.response.status_code}); "
            "check the name, or try again later."
        ) from error
    except (httpx2.TransportError, OfflineModeIsEnabled, json.JSONDecodeError) as error:  # that is a Wi-Fi's login page
        raise BadModel(
            f"The hub cannot be reached to download {source.repository}; check the internet connection "
            "and try again, and the download goes on where it stopped."
        ) from error
    except OSError as error:
        raise StorageError(
            f"The download of {source.repository} failed ({error.strerror or error}); try it again."
        ) from error


def needed_files(source: HubSource, names: Collection[str]) -> list[str]:
    """In the order of download: the file that makes a folder count as a model comes last."""
    top_level = [name for name in names if "/" not in name]
    small = sorted((name for name in top_level if name.endswith(SMALL_FILES)), key=lambda name: name == "config.json")
    if source.file:
        files = (
            shards_of(source.file)[::-1] if source.file.endswith(".gguf") else [*small, *shards_of(source.file)[::-1]]
        )
    elif "config.json" in names and (copies := weight_sets(top_level)):
        files = [*copies[0], *small]
    elif ggufs := gguf_sets(names):
        files = ggufs[0][::-1]
    elif "adapter_config.json" in names:
        files = [next((name for name in ADAPTER_FILES if name in names), ADAPTER_FILES[0]), "adapter_config.json"]
    else:
        raise BadModel(
            f"{source.repository} holds no model on its {source.branch} branch; try another, as in name:branch."
        )
    if missing := [name for name in files if name not in names]:
        raise BadModel(f"{source.repository} has no file named {missing[0]}; check the list of files on its page.")
    return files


def _download(source: HubSource, paths: Paths, report: Report, cancel: Cancel) -> Downloaded:
    report(Progress("Asking the hub"))
    listing = HfApi().model_info(
        source.repository, revision=source.branch, files_metadata=True, timeout=LISTING_SECONDS
    )
    remote = {file.rfilename: file for file in listing.siblings or ()}
    names = needed_files(source, remote)
    is_lora = "adapter_config.json" in names and "config.json" not in names
    folder = inside(paths.loras if is_lora else paths.models, source.folder_name)

    files = [
        _File(name, inside(folder, name), remote[name].size or 0, remote[name].blob_id or listing.sha) for name in names
    ]
    files = [file for file in files if not file.is_here]
    if huge := [file.name for file in files if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE]:
        raise BadModel(
            f"The hub sends files as large as {huge[0]} only to its own program; "
            f"run `hf download {source.repository} {huge[0]}`, and it will be listed here."
        )
    total = sum(file.size for file in files)
    done = sum(file.part.stat().st_size for file in files if file.part.exists())
    if total - done > (free := shutil.disk_usage(paths.models).free):
        raise StorageError(
            f"{source.repository} needs {in_bytes(total - done)} "
            f"and the disk has {in_bytes(free)} free; make some room."
        )

    def arrived(count: int) -> None:
        nonlocal done
        if cancel.is_set():
            raise Cancelled
        done += count
        report(Progress(f"Downloading {in_bytes(done)} of {in_bytes(total)}", min(1, done / max(1, total))))

    for file in files:  # the parts mark the folder as unfinished until the last of them is whole
        file.part.parent.mkdir(parents=True, exist_ok=True)
        file.part.touch()
    for file in files:
        file.fetch(hf_hub_url(source.repository, file.name, revision=listing.sha), arrived)
    chosen = names[-1] if names[-1].endswith(".gguf") else source.file
    return Downloaded(replace(source, file=chosen).name, is_lora)


@dataclass(frozen=True)
class _File:
    name: str
    target: Path
    size: int
    content_id: str | None

    @property
    def part(self) -> Path:
        """Named after its content, so that two versions of a file are never joined."""
        return self.target.with_name(f".{self.target.name}.{str(self.content_id)[:12]}.part")

    @property
    def is_here(self) -> bool:
        """Weights of another size are damaged. A small file may have been edited on purpose."""
        if not self.target.exists():
            return False
        return self.name.endswith(SMALL_FILES) or self.size in (0, self.target.stat().st_size)

    def fetch(self, url: str, arrived: Callable[[int], None]) -> None:
        stream: Any
        with _WatchedFile(self.part, arrived) as stream:
            if 0 < self.size < stream.tell():  # it could never be resumed
                stream.truncate(stream.seek(0))
            http_get(
                url,
                stream,
                resume_size=stream.tell(),
                headers=build_hf_headers(),
                expected_size=self.size or None,
                displayed_filename=self.name,
            )
        self.part.replace(self.target)
        for outdated in self.target.parent.glob(f".{glob.escape(self.target.name)}.*.part"):
            outdated.unlink()


class _WatchedFile(io.BufferedWriter):
    """The hub's own cache starts an interrupted file again, and has no way to cancel."""

    def __init__(self, path: Path, arrived: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._arrived = arrived

    def write(self, data: Any) -> int:
        self._arrived(len(data))
        written = super().write(data)
        self.flush()
        return written
