"""What the page and the API are given to work with."""

from dataclasses import dataclass

from ..catalog.library import Library
from ..config.store import SettingsStore
from ..contracts.signal import Signal
from ..conversation.service import Chats
from ..runtime.models import Models


@dataclass(frozen=True)
class Services:
    settings: SettingsStore
    library: Library
    models: Models
    chats: Chats
    # Sent whenever anything that a page shows may have changed.
    changed: Signal
