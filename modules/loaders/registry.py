"""Loaders by name. Each is imported only when it is chosen, so that gguf never waits for torch."""

from importlib import import_module

from ..contracts.models import Loader

LOADERS = {
    "hf": ".hf:load",
    "bnb": ".bnb:load",
    "gptq": ".gptq:load",
    "gguf": ".gguf:load",
    "remote": ".remote:load",
}


def find_loader(name: str) -> Loader:
    module, function = LOADERS[name].split(":")
    loader: Loader = getattr(import_module(module, __package__), function)
    return loader
