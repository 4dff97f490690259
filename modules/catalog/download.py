"""Fetches the files that a model needs from the hub, and no others: whole, and all of one revision."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from pathlib import Path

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

from ..config.paths import Paths, inside, is_plain_name, numbered
from ..contracts.errors import BadModel, Cancelled, StorageError
from ..contracts.generation import Cancel
from ..contracts.models import ADAPTER_FILES, Progress, Report
from .describe import in_bytes
from .files import STANDARD, WEIGHT_SUFFIXES, gguf_sets, shards_of, weight_sets
from .hub_file import PARTS, HubFile, Tick
from .source import HubSource

log = logging.getLogger(__name__)

SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py")
LISTING_SECONDS = 30  # by itself, the hub's client would wait for ever
RETRY_SECONDS = (1, 2, 4, 8, 15)
CANCEL_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Downloaded:
    name: str
    is_lora: bool


def download(source: HubSource, paths: Paths, report: Report, cancel: Cancel) -> Downloaded:
    try:
        return _Download(source, paths, report, cancel).run()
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
        status = error.response.status_code
        raise BadModel(
            f"The hub is too busy to send {source.repository} (HTTP {status}); try again later, "
            "and the download goes on where it stopped."
            if _may_pass(error)
            else f"The hub refused {source.repository} (HTTP {status}); check the name and HF_TOKEN."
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


@dataclass(frozen=True)
class _Download:
    """Files stay parts until all of them are whole, so a folder never holds a mix of two revisions."""

    source: HubSource
    paths: Paths
    report: Report
    cancel: Cancel

    def run(self) -> Downloaded:
        self._say("Asking the hub")
        repository = self.source.repository
        ask = partial(HfApi().model_info, revision=self.source.branch, files_metadata=True, timeout=LISTING_SECONDS)
        listing = self._with_retries(lambda: ask(repository))
        listed = {file.rfilename: file for file in listing.siblings or ()}
        names = needed_files(self.source, listed)
        is_lora = "adapter_config.json" in names and "config.json" not in names
        folder = inside(self.paths.loras if is_lora else self.paths.models, self.source.folder_name)

        def file_named(name: str) -> HubFile:
            url = hf_hub_url(repository, name, revision=listing.sha)
            return HubFile(listed[name], listing.sha, url, inside(folder, name))

        files = [file for file in map(file_named, names) if not file.is_here(partial(self._checking, file))]
        # Another file of this repository may be half done, and can still be resumed.
        others = map(file_named, filter(is_plain_name, listed.keys() - set(names)))
        for outdated in set(folder.rglob(PARTS)) - {file.part for file in (*files, *others)}:
            outdated.unlink()
        self._check_sizes(files)

        for file in files:  # the parts mark the folder as unfinished
            file.part.parent.mkdir(parents=True, exist_ok=True)
            file.part.touch()
        for file in files:
            self._fetch(file, partial(self._downloading, files))
        if any(STANDARD.fullmatch(name) for name in names):
            _set_aside_earlier_weights(folder, listed)
        for file in files:
            _put_in_place(file)
        chosen = names[-1] if names[-1].endswith(".gguf") else self.source.file
        return Downloaded(replace(self.source, file=chosen).name, is_lora)

    def _check_sizes(self, files: Sequence[HubFile]) -> None:
        repository = self.source.repository
        if huge := [file.name for file in files if (file.size or 0) > constants.MAX_HTTP_DOWNLOAD_SIZE]:
            raise BadModel(
                f"The hub sends files as large as {huge[0]} only to its own program; "
                f"run `hf download {repository} {huge[0]}`, and it will be listed here."
            )
        needed = sum(file.size - file.fetched_bytes for file in files if file.size)
        if needed > (free := shutil.disk_usage(self.paths.models).free):
            raise StorageError(
                f"{repository} needs {in_bytes(needed)} and the disk has {in_bytes(free)} free; make some room."
            )

    def _fetch(self, file: HubFile, tick: Tick) -> None:
        for _ in range(2):  # the first may have gone on from a damaged part
            self._with_retries(lambda: file.fetch_the_rest(tick))
            if file.matches(file.part, partial(self._checking, file)):
                return tick()
            file.part.write_bytes(b"")
        raise BadModel(
            f"{file.name} of {self.source.repository} arrived damaged twice; try again later, or on another network."
        )

    def _with_retries[T](self, attempt: Callable[[], T]) -> T:
        """The hub's client tries again by itself when a connection breaks, but not when a server is in trouble."""
        for seconds in RETRY_SECONDS:
            try:
                return attempt()
            except HfHubHTTPError as error:
                if not _may_pass(error):
                    raise
            deadline = time.monotonic() + seconds
            self._say("The hub is busy; trying again")
            while time.monotonic() < deadline and not self.cancel.is_set():
                time.sleep(CANCEL_POLL_SECONDS)
            self._say("Asking the hub")
        return attempt()

    def _checking(self, file: HubFile) -> None:
        self._say(f"Checking {file.name}")

    def _downloading(self, files: Sequence[HubFile]) -> None:
        done = sum(file.fetched_bytes for file in files)
        if any(file.size is None for file in files):
            return self._say(f"Downloading {in_bytes(done)}")
        total = sum(file.size or 0 for file in files)
        return self._say(f"Downloading {in_bytes(done)} of {in_bytes(total)}", min(1, done / max(1, total)))

    def _say(self, words: str, fraction: float | None = None) -> None:
        self.report(Progress(words, fraction))
        if self.cancel.is_set():
            raise Cancelled


def _may_pass(error: HfHubHTTPError) -> bool:
    return error.response.is_server_error or error.response.status_code == HTTPStatus.TOO_MANY_REQUESTS


def _put_in_place(file: HubFile) -> None:
    is_small = file.name.endswith(SMALL_FILES)  # and so it may have been edited on purpose
    if is_small and file.target.is_file() and file.target.read_bytes() != file.part.read_bytes():
        _set_aside(file.target)
    file.part.replace(file.target)


def _set_aside_earlier_weights(folder: Path, listed: Collection[str]) -> None:
    """A repository that has been sharded anew has other names, and the old ones could be loaded in their place."""
    for path in list(folder.iterdir()):
        if STANDARD.fullmatch(path.name) and path.suffix in WEIGHT_SUFFIXES and path.name not in listed:
            _set_aside(path)


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{name}.old") for name in numbered(path.name))
    kept = path.replace(next(name for name in names if not name.exists()))
    log.warning("%s is not the hub's present file, and is kept as %s.", path, kept.name)
