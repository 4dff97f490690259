"""Which files to import, given files, plain folders, and the folders of text-generation-webui and SillyTavern."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..contracts.errors import BadInput
from ..conversation.characters.formats.documents import DOCUMENTS

MAX_FOLDERS = 5000

_SUFFIXES = (*DOCUMENTS, ".jsonl", ".lorebook", ".settings", ".charx", ".png", ".webp")
# Where either program keeps a user's files: today, and before 2024 or 2025.
_HOMES = (".", "user_data", "data/[!_]*", "public")
_IN_A_HOME = (
    *("worlds/*", "characters/*"),
    *("presets/*", "TextGen Settings/*", "KoboldAI Settings/*", "OpenAI Settings/*"),
    *("chats/*/*", "group chats/*", "logs/chat/*/*", "logs/instruct/*", "logs/*.json"),
    *("settings.json", "settings.yaml", "models/config-user.yaml"),
)
_SIGNS_OF_A_PROGRAM = ("server.py", "server.js", "user_data", "logs", "TextGen Settings", "models")


@dataclass(frozen=True)
class Source:
    path: Path
    is_named: bool  # by the user, as against found in a folder


def sources_in(path: Path) -> list[Source]:
    if not os.path.isdir(path):
        return [Source(path, is_named=True)]
    if found := [Source(file, is_named=False) for file in _walk(path)]:
        return found
    raise BadInput(
        "There is nothing to import in this folder. Choose the one that holds text-generation-webui or SillyTavern, "
        "or one with cards, chats, lorebooks or presets in it."
    )


def _walk(top: Path) -> Iterator[Path]:
    for number, (name, subfolders, files) in enumerate(os.walk(top)):
        if number == MAX_FOLDERS:
            raise BadInput(f"It holds over {MAX_FOLDERS:,} folders; choose the one that has your cards and chats.")
        folder = Path(name)
        if homes := _homes(folder):
            # The rest of a program's folder is its code, sprites, backups and API keys.
            paths = [path for home in homes for pattern in _IN_A_HOME for path in sorted(home.glob(pattern))]
            paths += [home / "models" for home in homes if _has_models(home / "models")]
            subfolders.clear()
        else:
            paths = [folder / file for file in sorted(files)]
            subfolders[:] = sorted(sub for sub in subfolders if sub[0] != "." and sub != "node_modules")
        yield from filter(_is_wanted, paths)


def _homes(folder: Path) -> list[Path]:
    def has(home: Path, *names: str) -> bool:
        return any(os.path.exists(home / name) for name in names)

    candidates = [folder, *(home for pattern in _HOMES[1:] for home in sorted(folder.glob(pattern)))]
    homes = [home for home in candidates if has(home, "characters", "logs/chat", "logs/instruct")]
    return homes if any(has(home, *_SIGNS_OF_A_PROGRAM) for home in (folder, *homes)) else []


def _has_models(folder: Path) -> bool:
    return any(folder.glob("*.gguf")) or any(folder.glob("*/*.gguf")) or any(folder.glob("*/config.json"))


def _is_wanted(path: Path) -> bool:
    if os.path.isdir(path):
        return path.name == "models"
    is_old_preset = path.suffix.lower() == ".txt" and path.parent.name == "presets"
    return path.name[0] != "." and (is_old_preset or path.suffix.lower() in _SUFFIXES)
