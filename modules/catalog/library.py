"""The models and LoRAs on this computer, by name."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache

from ..config.paths import Paths, inside, is_plain_name
from ..contracts.errors import BadModel
from .describe import describe, folder_of, gguf_in, weights_of
from .files import WEIGHT_SUFFIXES, gguf_sets, weight_sets
from .source import HubSource

# Deep enough for `owner/name/quantisation/file.gguf`.
MAX_DEPTH = 3
ADDED_SUMMARY = "loaded by an extension"


class Library:
    def __init__(
        self, paths: Paths, more_folders: Callable[[], Sequence[str | Path]] = tuple, lora_folders: Sequence[Path] = ()
    ) -> None:
        self.paths = paths
        self._more_folders = more_folders
        self._lora_roots = [paths.loras, *(folder.expanduser().absolute() for folder in lora_folders)]
        # Extensions' loaders as "FILE:FUNCTION", by the suffix of the files that each one loads.
        self.added_loaders: dict[str, str] = {}

    def models(self) -> dict[str, Path]:
        """Each name is one that `find` accepts. Where two folders have a name, the first wins."""
        found: dict[str, Path] = {}
        for root in self._roots():
            added = (file for suffix in self.added_loaders for file in root.glob(f"*{suffix}"))
            for path in (*_models_under(root, MAX_DEPTH), *added):
                found.setdefault(path.relative_to(root).as_posix(), path)
        for name, path in _hub_cache_models():
            found.setdefault(name, path)
        return dict(sorted(found.items(), key=lambda item: item[0].casefold()))

    def find(self, name: str) -> Path | None:
        """`name` is a name in a model folder, a path, or a hub model that was already downloaded."""
        source = HubSource.parse(name)
        for known in filter(is_plain_name, [name, source.name] if source else [name]):
            for root in self._roots():
                if _is_complete_download(path := inside(root, known)):
                    return path
        if name and os.path.exists(path := Path(name).expanduser()):
            return Path(os.path.normpath(path.absolute()))  # not resolved: in the hub cache, links carry the names
        return _in_hub_cache(source) if source else None

    def own_name(self, name: str) -> str:
        """One name for a model however it was asked for, so that its settings are found again."""
        path, source = self.find(name), HubSource.parse(name)
        if path is None:
            return source.name if source else name
        if source and path == _in_hub_cache(source):
            return source.name
        path = gguf_in(path) or path
        short_names = (path.relative_to(root).as_posix() for root in self._roots() if root in path.parents)
        return next((short for short in short_names if self.find(short) == path), str(path))

    def needs_download(self, name: str, *, recheck: bool = False) -> HubSource | None:
        """The hub's copy of a model that is not here, or of one of our downloads that is not whole or is rechecked."""
        source, path = HubSource.parse(name), self.find(name)
        if source and path and path == inside(self.paths.models, source.name):
            with suppress(BadModel):
                describe(path)
                return source if recheck else None
            return source
        return None if path else source

    def last_used(self) -> str | None:
        try:
            return self.paths.last_model.read_text(encoding="utf-8", errors="replace").strip() or None
        except OSError:
            return None

    def note_used(self, name: str | None) -> None:
        with suppress(OSError):  # the only cost is picking the model again at the next start
            self.paths.last_model.write_text(name or "", encoding="utf-8")

    def loras(self) -> list[str]:
        patterns = ("*/adapter_config.json", "*/*/adapter_config.json")
        found = ((root, file) for root in self._lora_roots for pattern in patterns for file in root.glob(pattern))
        return sorted({file.parent.relative_to(root).as_posix() for root, file in found})

    def find_lora(self, name: str) -> Path:
        folders = [inside(root, name) for root in self._lora_roots if is_plain_name(name)]
        for folder in (*folders, Path(name).expanduser().absolute()):
            if os.path.isdir(folder):
                return folder
        raise BadModel(f"There is no LoRA named {name}; put its folder in {self.paths.loras}.")

    def has_loader_for(self, name: str) -> bool:
        path = self.find(name)
        return not (path and path.is_file()) or path.suffix.lower() in (*WEIGHT_SUFFIXES, ".gguf", *self.added_loaders)

    def summary(self, path: Path) -> str:
        try:
            return ADDED_SUMMARY if path.suffix in self.added_loaders else str(describe(path))
        except BadModel:
            return "cannot be loaded as it is"

    def _roots(self) -> list[Path]:
        return [self.paths.models, *(Path(folder).expanduser().absolute() for folder in self._more_folders())]


def _is_complete_download(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_dir() and any(path.rglob(".*.part")))


def _models_under(folder: Path, depth: int) -> Iterator[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:  # a drive that is not plugged in, or a folder that is not ours to read
        return
    names = [entry.name for entry in entries if os.path.isfile(entry)]
    is_model = "config.json" in names and depth < MAX_DEPTH
    ggufs, copies = gguf_sets(names), weight_sets(names)
    if is_model and (copies or not ggufs):
        yield folder
    yield from (folder / files[0] for files in ggufs)
    yield from filter(_is_a_copy_of_its_own, (folder / files[0] for files in copies))
    if depth and not is_model:
        for entry in filter(os.path.isdir, entries):
            yield from _models_under(Path(entry), depth - 1)


def _is_a_copy_of_its_own(file: Path) -> bool:
    """Such as `x-4bit-128g.pt`, where the folder that it belongs to loads other weights."""
    folder = folder_of(file)
    try:
        return "bit" in file.name and (folder / "config.json").is_file() and file not in weights_of(folder)
    except (BadModel, OSError):
        return False


def _in_hub_cache(source: HubSource) -> Path | None:
    """Other programs may have fetched only a part of a model, such as its tokenizer."""
    cached = try_to_load_from_cache(source.repository, source.file or "config.json", revision=source.branch)
    if not isinstance(cached, str):
        return None
    path = Path(cached) if source.file else Path(cached).parent
    try:
        describe(path)
    except BadModel:
        return None
    return path


def _hub_cache_models() -> Iterator[tuple[str, Path]]:
    for reference in sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*/refs/[!.]*")):
        if not reference.is_file():
            continue
        repository = reference.parents[1].name.removeprefix("models--").replace("--", "/", 1)
        snapshot = reference.parents[1] / "snapshots" / reference.read_text(errors="replace").strip()
        ggufs = gguf_sets([file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*.gguf")])
        files: list[str | None] = [first for first, *_ in ggufs]
        if _can_chat(snapshot / "config.json"):
            files.append(None)
        for file in files:
            source = HubSource(repository, reference.name, file)
            if path := _in_hub_cache(source):
                yield source.name, path


def _can_chat(config: Path) -> bool:
    """The cache is shared, and also holds models for speech, pictures and search."""
    text = config.read_bytes() if config.is_file() else b""
    return (
        b"ForCausalLM" in text
        or b"LMHeadModel" in text
        or (b"ForConditionalGeneration" in text and b"text_config" in text)
    )
