"""What the page and the API are given to work with."""

from dataclasses import dataclass

from ..catalog.library import Library
from ..config.presets import Presets
from ..config.store import SettingsStore
from ..contracts.signal import Signal
from ..conversation.characters import Characters
from ..conversation.service import Chats
from ..runtime.models import Models


@dataclass(frozen=True)
class Services:
    settings: SettingsStore
    library: Library
    models: Models
    chats: Chats
    characters: Characters
    presets: Presets
    # Sent whenever anything that a page shows may have changed.
    changed: Signal
