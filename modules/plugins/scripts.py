"""Finds extensions' scripts, in folders and among the installed packages, and imports them."""

import ast
import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from ..contracts.aliases import offer_as, offer_package

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel ships the folder inside the package; a checkout has it beside modules/.
BUILT_IN = (_PACKAGE if (_PACKAGE / "extensions").is_dir() else _PACKAGE.parent) / "extensions"
ENTRY_POINTS = "longtalk.extensions"

# A script's file, or the name of an installed module.
Script = Path | str


def find_scripts(folders: Sequence[Path]) -> dict[str, Script]:
    """By the extension's name. A later folder's takes the place of an earlier one's, and any of a package's."""
    installed = {entry.name: entry.module for entry in entry_points(group=ENTRY_POINTS)}
    return installed | {file.parent.name: file for folder in folders for file in sorted(folder.glob("*/script.py"))}


def summary_of(script: Script) -> str:
    """The first line of a file's docstring, read without running it."""
    with suppress(OSError, SyntaxError, ValueError):
        if isinstance(script, Path):
            return (ast.get_docstring(ast.parse(script.read_bytes())) or "").partition("\n")[0]
    return ""


def import_script(script: Script) -> ModuleType:
    """A file is read afresh, as `extensions.NAME.script`: it can import those beside it by that name, or relatively."""
    offer_as("longtalk.plugins", sys.modules[__package__])
    if isinstance(script, str):
        return importlib.import_module(script)
    package = f"extensions.{script.parent.name.replace('.', '_')}"
    for stale in [name for name in [*sys.modules] if f"{name}.".startswith(f"{package}.")]:
        del sys.modules[stale]
    setattr(offer_package("extensions"), package.partition(".")[2], offer_package(package, script.parent))
    importlib.invalidate_caches()
    return importlib.import_module(f"{package}.script")
