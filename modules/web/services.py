"""What the page and the API are given to work with."""

import threading
from dataclasses import dataclass, field

from ..catalog.library import Library
from ..config.presets import Presets
from ..config.store import SettingsStore
from ..contracts.signal import Signal
from ..conversation.characters import Characters
from ..conversation.hooks import Hooks
from ..conversation.notebook import Notebook
from ..conversation.outbox import Outbox
from ..conversation.service import Chats
from ..importers.importer import Importer
from ..plugins.extensions import Extensions
from ..runtime.models import Models


@dataclass(frozen=True)
class Services:
    settings: SettingsStore
    library: Library
    models: Models
    chats: Chats
    outbox: Outbox
    notebook: Notebook
    characters: Characters
    presets: Presets
    importer: Importer
    extensions: Extensions
    hooks: Hooks
    # Sent whenever anything that a page shows may have changed.
    changed: Signal
    # The id of the character whose chat a new tab opens.
    first_character: str | None
    # Held while a tab's edit is compared with the saved text and replaces it.
    editing: threading.Lock = field(default_factory=threading.Lock)
