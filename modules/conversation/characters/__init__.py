"""Characters and lorebooks as files, and the card formats that they travel in."""

from .character import Character
from .library import Characters
from .parts import ENTRIES, GREETINGS, Parts
from .trash import Deleted

__all__ = ["ENTRIES", "GREETINGS", "Character", "Characters", "Deleted", "Parts"]
