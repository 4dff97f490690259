"""The characters that Longtalk comes with."""

import shutil
from contextlib import suppress
from pathlib import Path

NAMES = ("Maren Holt", "Quill", "Tansy")


def add_starters(folder: Path) -> None:
    """Only a folder that does not exist yet gets them, so one that was deleted stays deleted."""
    package = Path(__file__).resolve().parents[2]
    source = (
        package / "starters" if (package / "starters").is_dir() else package.parent / "characters"
    )  # wheel, checkout
    with suppress(OSError):  # Longtalk works without them
        folder.mkdir(parents=True)
        for name in NAMES:
            for file in source.glob(f"{name}.*"):
                shutil.copyfile(file, folder / file.name)
