"""Extensions import us as `longtalk`, although in a checkout our package is called `modules`."""

import sys
from pathlib import Path
from types import ModuleType


def offer_as(name: str, package: ModuleType) -> None:
    """The package, and those of its modules that have been imported, become importable under `name` too."""
    offer_package(name.partition(".")[0])
    for own_name, module in [*sys.modules.items()]:
        if f"{own_name}.".startswith(f"{package.__name__}."):
            sys.modules[name + own_name.removeprefix(package.__name__)] = module


def offer_package(name: str, *folders: Path) -> ModuleType:
    """An empty package of this name, unless there is one."""
    package = ModuleType(name)
    package.__path__ = [str(folder) for folder in folders]
    return sys.modules.setdefault(name, package)
