"""Wires the server together, and runs it."""

import io
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from .catalog.library import Library
from .catalog.menu import choose_model
from .config.flags import Flags, parse_flags
from .config.paths import Paths
from .config.presets import Presets
from .config.store import SettingsStore
from .contracts.errors import BadInput, LongtalkError
from .contracts.signal import Signal
from .conversation.characters import Characters
from .conversation.database import Database
from .conversation.notebook import Notebook
from .conversation.pages import PageStore
from .conversation.service import Chats
from .conversation.store import ChatStore
from .importers.command import run_import
from .importers.importer import Importer
from .plugins.extensions import Extensions
from .runtime.models import Models
from .runtime.process import Launch, WorkerProcess
from .runtime.specs import Specs
from .web.services import Services

log = logging.getLogger(__name__)


def open_specs(flags: Flags, changed: Signal) -> tuple[Specs, str | None]:
    """The user's settings and models, and the name of the model to start with."""
    paths = Paths(flags.root)
    paths.create()
    settings = SettingsStore(paths.settings, changed)
    library = Library(paths, lambda: [*flags.model_dir, *settings.current.model_folders])
    first_model = choose_model(library) if flags.model_menu else flags.model or library.last_used()
    settings.override(flags.overrides(first_model and library.own_name(first_model)))
    return Specs(library, settings, flags), first_model


def open_characters(paths: Paths, changed: Signal) -> Characters:
    characters = Characters(paths.characters, changed)
    characters.add_starters()
    return characters


@contextmanager
def open_services(flags: Flags, launch: Launch) -> Iterator[Services]:
    """Everything but HTTP. The model that loads at start is on its way when this yields."""
    changed = Signal()
    specs, first_model = open_specs(flags, changed)
    paths, settings = specs.library.paths, specs.settings
    characters, presets = open_characters(paths, changed), Presets(paths.presets, settings)
    first_character = characters.find(flags.character).id if flags.character else None
    extension_names = [*settings.current.extensions, *(flags.extensions or ())]
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(paths.chats)))
        store = ChatStore(database, changed)
        store.messages.tidy()
        models = stack.enter_context(closing(Models(specs, launch, changed)))
        chats = stack.enter_context(closing(Chats(store, characters, models, settings, changed)))
        notebook = stack.enter_context(closing(Notebook(PageStore(database, changed), models, settings, changed)))
        if first_model:
            models.load(first_model)
        yield Services(
            settings=settings,
            library=specs.library,
            models=models,
            chats=chats,
            notebook=notebook,
            characters=characters,
            presets=presets,
            importer=Importer(characters, store, presets, settings),
            extensions=Extensions(extension_names, paths, characters, store, changed),
            changed=changed,
            first_character=first_character,
        )


def import_files(flags: Flags) -> int:
    """Returns the exit status."""
    changed = Signal()
    specs, _ = open_specs(flags, changed)
    paths, settings = specs.library.paths, specs.settings
    with closing(Database(paths.chats)) as database:
        characters, presets = open_characters(paths, changed), Presets(paths.presets, settings)
        importer = Importer(characters, ChatStore(database, changed), presets, settings)
        return run_import(flags.import_paths, importer, flags.json)


def print_plan(flags: Flags) -> None:
    specs, name = open_specs(flags, Signal())
    if name is None:
        raise BadInput("--plan needs a model; name one with --model.")
    verdict = specs.verdict(specs.library.own_name(name))
    if verdict is None:
        raise BadInput(f"There is no plan for {name}: llama.cpp or its own server fits it to the memory.")
    print(json.dumps(verdict.as_json()) if flags.json else verdict.as_text())


def main(arguments: Sequence[str] | None = None, launch: Launch = WorkerProcess) -> None:
    flags = parse_flags(arguments)
    try:
        if flags.plan:
            print_plan(flags)
            return
        if flags.import_paths:
            sys.exit(import_files(flags))
        _set_up_logging()
        with _listen(flags.listen_port) as listener, open_services(flags, launch) as services:
            # Importing Gradio takes seconds, which the model spends loading.
            from .web.server import serve

            serve(services, listener)
    except LongtalkError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        log.info("Longtalk has stopped.")


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise BadInput(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}); Longtalk may be running already. "
            "Close it, or choose another port with --listen-port."
        ) from error


def _set_up_logging() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows console cannot print every name
    ours = logging.getLogger(__package__)
    ours.addHandler(logging.StreamHandler(sys.stdout))
    ours.setLevel(logging.INFO)
    ours.propagate = False
