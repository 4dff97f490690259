"""Finds `extensions/NAME/script.py`, and imports it."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel ships the folder inside the package; a checkout has it beside modules/.
BUILT_IN = (_PACKAGE if (_PACKAGE / "extensions").is_dir() else _PACKAGE.parent) / "extensions"


def find_scripts(folders: Sequence[Path]) -> dict[str, Path]:
    """By the extension's name. A later folder's takes the place of an earlier one's."""
    return {script.parent.name: script for folder in folders for script in sorted(folder.glob("*/script.py"))}


def import_script(script: Path) -> ModuleType:
    """Afresh, as `extensions.NAME.script`: it can import the files beside it by that name, or relatively."""
    _offer_package("longtalk")  # in a checkout our package is called `modules`
    sys.modules["longtalk.plugins"] = sys.modules[__package__]
    _offer_package("extensions")
    package = f"extensions.{script.parent.name.replace('.', '_')}"
    for stale in [name for name in [*sys.modules] if f"{name}.".startswith(f"{package}.")]:
        del sys.modules[stale]
    _offer_package(package, script.parent)
    importlib.invalidate_caches()
    return importlib.import_module(f"{package}.script")


def _offer_package(name: str, *folders: Path) -> None:
    package = ModuleType(name)
    package.__path__ = [str(folder) for folder in folders]
    sys.modules.setdefault(name, package)
