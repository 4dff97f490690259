"""Wires the server together, and runs it."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from .catalog.library import Library
from .catalog.menu import choose_model
from .config.flags import Flags
from .config.paths import Paths
from .config.presets import Presets
from .config.storage import InUse, make_private, sole_use_of
from .config.store import SettingsStore
from .contracts.errors import BadInput
from .contracts.signal import Signal
from .conversation.characters import Characters
from .conversation.notebook import Notebook
from .conversation.outbox import Outbox
from .conversation.service import Chats
from .conversation.storage.chats import ChatStore
from .conversation.storage.database import Database
from .conversation.storage.drafts import DraftStore
from .conversation.storage.maintenance import Maintenance
from .conversation.storage.pages import PageStore
from .conversation.storage.saved_caches import SavedCaches
from .importers.command import run_import
from .importers.importer import Importer
from .importers.settings import foreign_settings
from .plugins.extensions import Extensions
from .plugins.hooks import ExtensionHooks
from .plugins.host import Host
from .plugins.textgen.facade import Facade
from .runtime.models import Models
from .runtime.process import Launch, WorkerProcess
from .runtime.specs import Specs
from .web.listening import listen
from .web.services import Services

log = logging.getLogger(__name__)


def open_specs(flags: Flags, changed: Signal) -> tuple[Specs, str | None]:
    """The user's settings and models, and the name of the model to start with."""
    paths = flags.paths
    paths.create()
    settings = SettingsStore(paths.settings, changed)
    library = Library(paths, lambda: [*flags.model_dir, *settings.current.model_folders], flags.lora_dir)
    first_model = choose_model(library) if flags.model_menu else flags.model or library.last_used()
    foreign = foreign_settings(paths.settings, settings.current.max_new_tokens) if flags.settings else {}
    overrides = flags.overrides(first_model and library.own_name(first_model))
    settings.override({(key,): value for key, value in foreign.items()} | overrides)
    return Specs(library, settings, flags), first_model


def open_characters(paths: Paths, chats: ChatStore, changed: Signal) -> Characters:
    characters = Characters(paths.characters, changed, is_known=chats.has_character)
    characters.add_starters()
    make_private(paths)
    return characters


@contextmanager
def open_services(flags: Flags, launch: Launch) -> Iterator[Services]:
    """Everything but HTTP. The model that loads at start is on its way when this yields."""
    changed = Signal()
    specs, first_model = open_specs(flags, changed)
    paths, settings = specs.library.paths, specs.settings
    extension_names = [*settings.current.extensions, *flags.script_extensions]
    with ExitStack() as stack:
        stack.enter_context(sole_use_of(paths))
        stack.callback(settings.close)
        make_private(paths)
        database = stack.enter_context(closing(Database(paths.chats)))
        store = ChatStore(database, changed)
        characters, presets = open_characters(paths, store, changed), Presets(paths.presets, settings)
        first_character = characters.find(flags.character).id if flags.character else None
        models = stack.enter_context(closing(Models(specs, launch, changed)))

        def host_for(name: str, warn: Callable[[str], object]) -> Host:
            return Host(name, specs.library, settings, models, characters, store, warn)

        Facade(flags, paths, settings, models).install()
        extensions = stack.enter_context(closing(Extensions(paths, settings, host_for, changed)))
        saved_caches = SavedCaches(paths.saved_caches)
        store.on_erase += [extensions.erase, saved_caches.erase]
        stack.enter_context(closing(Maintenance(database, store.messages)))
        hooks = ExtensionHooks(extensions)
        models.queue.must_take_turns = lambda: hooks.steer_replies
        chats = stack.enter_context(closing(Chats(store, characters, models, settings, hooks, saved_caches, changed)))
        outbox = stack.enter_context(closing(Outbox(DraftStore(database, changed), chats, models, changed)))
        notebook = stack.enter_context(
            closing(Notebook(PageStore(database, changed), models, settings, hooks, changed))
        )
        # Scripts take seconds to import, which the model can spend loading, unless its loader is one of theirs.
        is_ours = first_model is not None and specs.library.has_loader_for(first_model)
        if first_model and is_ours:
            models.load(first_model)
        extensions.use(extension_names)
        chats.role_play.sync_all()
        if first_model and not is_ours:
            models.load(first_model)
        yield Services(
            settings=settings,
            library=specs.library,
            models=models,
            chats=chats,
            outbox=outbox,
            notebook=notebook,
            characters=characters,
            presets=presets,
            importer=Importer(characters, store, presets, settings),
            extensions=extensions,
            hooks=hooks,
            changed=changed,
            first_character=first_character,
        )


def import_files(flags: Flags) -> int:
    """Returns the exit status."""
    changed = Signal()
    specs, _ = open_specs(flags, changed)
    paths, settings = specs.library.paths, specs.settings
    make_private(paths)
    try:
        with sole_use_of(paths, wait=False):
            database = Database(paths.chats)
    except InUse:
        database = Database(paths.chats, is_sole_user=False)
    with closing(database):
        store = ChatStore(database, changed)
        characters, presets = open_characters(paths, store, changed), Presets(paths.presets, settings)
        importer = Importer(characters, store, presets, settings)
        return run_import(flags.import_paths, importer, flags.json)


def print_plan(flags: Flags) -> None:
    specs, name = open_specs(flags, Signal())
    if name is None:
        raise BadInput("--plan needs a model; name one with --model.")
    fit_report = specs.fit_report(specs.library.own_name(name))
    if fit_report is None:
        raise BadInput(f"There is no plan for {name}: its own server or loader fits it to the memory.")
    print(json.dumps(fit_report.as_json()) if flags.json else fit_report.as_text())


def run(flags: Flags, launch: Launch = WorkerProcess) -> None:
    for notice in flags.notices:
        print(notice, file=sys.stderr)
    if flags.plan:
        return print_plan(flags)
    if flags.import_paths:
        sys.exit(import_files(flags))
    _set_up_logging(flags.verbose)
    ports = {} if flags.nowebui else {"--listen-port": flags.listen_port}
    if flags.serves_api_port and not (flags.api_port and flags.api_port in ports.values()):
        ports["--api-port"] = flags.api_port
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        listeners = [stack.enter_context(listen(flags.host, port, flag)) for flag, port in ports.items()]
        # Gradio's own folder for uploads is one that every account can read.
        os.environ.setdefault("GRADIO_TEMP_DIR", stack.enter_context(tempfile.TemporaryDirectory(prefix="longtalk-")))
        services = stack.enter_context(open_services(flags, launch))
        from .web.server import serve  # the model loads meanwhile

        serve(services, flags, listeners)
    return log.info("Longtalk has stopped.")


def _set_up_logging(verbose: bool) -> None:
    ours = logging.getLogger(__package__)
    ours.addHandler(logging.StreamHandler(sys.stdout))
    ours.setLevel(logging.DEBUG if verbose else logging.INFO)
    ours.propagate = False
