"""Where the user's files are, and the only code that turns a name into a path."""

import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PureWindowsPath

import platformdirs

from ..contracts.errors import BadInput, StorageError

MAX_STEM_BYTES = 120

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]+')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(?=\s*\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Paths:
    root: Path
    settings_file: Path | None = None

    @property
    def settings(self) -> Path:
        return self.settings_file or self.root / "settings.yaml"

    @property
    def chats(self) -> Path:
        return self.root / "chats.sqlite3"

    @property
    def lock(self) -> Path:
        return self.root / ".in-use"

    @property
    def last_model(self) -> Path:
        return self.root / "last-model.txt"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def loras(self) -> Path:
        return self.root / "loras"

    @property
    def characters(self) -> Path:
        return self.root / "characters"

    @property
    def presets(self) -> Path:
        return self.root / "presets"

    @property
    def extensions(self) -> Path:
        return self.root / "extensions"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def extension_data(self) -> Path:
        return self.root / "extension-data"

    @property
    def derived(self) -> Path:
        """What extensions have worked out from messages."""
        return self.cache / "derived"

    @property
    def saved_caches(self) -> Path:
        """Chats' KV caches."""
        return self.cache / "kv"

    @property
    def private(self) -> list[Path]:
        """Whatever holds the user's words, pictures or passwords."""
        chats = [*self.root.glob("chats.sqlite3*"), self.root / "chats-backups", self.root / "chats-erased.txt"]
        folders = [self.characters, self.presets, self.extension_data, self.derived, self.cache / "thumbnails"]
        return [*chats, *folders, self.saved_caches, self.settings, self.root / "CMD_FLAGS.txt"]

    def create(self) -> None:
        try:
            for folder in (self.models, self.loras):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self.unusable(error) from error

    def unusable(self, error: OSError) -> StorageError:
        return StorageError(
            f"Cannot use {self.root} for Longtalk's files ({error.strerror}); "
            "choose another folder with --user-data-dir."
        )


def default_root() -> Path:
    checkout = Path(__file__).resolve().parents[2]
    is_checkout = (checkout / "server.py").is_file() and (checkout / "pyproject.toml").is_file()
    return checkout if is_checkout else platformdirs.user_data_path("longtalk", appauthor=False)


def is_plain_name(name: str) -> bool:
    """Whether `name` stays inside any folder that it is joined to, on every system."""
    path = PureWindowsPath(name)  # the stricter reading: either slash, and drive letters
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def inside(folder: Path, name: str) -> Path:
    """Links that the user placed in `folder` are followed; a name cannot lead out by itself."""
    if not is_plain_name(name):
        raise BadInput(f"{name!r} is not the name of something inside {folder}.")
    return folder / name


def safe_stem(name: str, most_bytes: int = MAX_STEM_BYTES) -> str:
    """As much of `name` as every system allows in the name of a file."""
    encoding = sys.getfilesystemencoding()
    stem = " ".join(_UNSAFE.sub(" ", name).split()).encode(encoding, "ignore")[:most_bytes].decode(encoding, "ignore")
    stem = stem.strip(" .") or "Unnamed"
    return f"_{stem}" if _DEVICE.match(stem) else stem


def numbered(stem: str) -> Iterator[str]:
    """The names to try until one is free: Amy, Amy 2, Amy 3 and so on."""
    yield stem
    yield from (f"{stem} {number}" for number in count(2))


def as_disks_compare(name: str) -> str:
    """Windows and macOS take Amy and amy for one file, and macOS the two ways of writing Zoë as well."""
    return unicodedata.normalize("NFC", name).casefold()
