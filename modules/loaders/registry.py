"""Loaders by name. Each is imported only when it is chosen, so that gguf never waits for torch."""

import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import ModuleType

from .. import contracts
from ..contracts.aliases import offer_as
from ..contracts.models import NATIVE_GGUF, Loader, ModelSpec

LOADERS = {
    "hf": ".checkpoints.hf:load",
    "bnb": ".checkpoints.bnb:load",
    "gptq": ".checkpoints.gptq:load",
    NATIVE_GGUF: ".checkpoints.gguf:load",
    "gguf": ".servers.gguf:load",
    "remote": ".servers.remote:load",
}


def check(spec: ModelSpec) -> None:
    """Raise what loading would, as far as that is known without taking a model's memory."""
    if spec.loader == "remote":
        find_loader("remote")(spec, lambda progress: None)
    elif spec.loader in ("hf", "bnb", "gptq", NATIVE_GGUF):
        import_module(".checkpoints.checks", __package__).check(spec)


def find_loader(name: str) -> Loader:
    """`name` is one of ours, or an extension's "FILE:FUNCTION"."""
    location, _, function = LOADERS.get(name, name).rpartition(":")
    if name in LOADERS:
        names = vars(import_module(location, __package__))
    else:
        offer_as("longtalk.contracts", contracts)
        names = vars(_import_file(location))
    loader: Loader = names[function]
    return loader


def _import_file(path: str) -> ModuleType:
    module = sys.modules["longtalk_loader"] = ModuleType("longtalk_loader")
    module.__file__ = path
    SourceFileLoader(module.__name__, path).exec_module(module)
    return module
