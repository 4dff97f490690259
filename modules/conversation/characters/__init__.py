"""Characters and lorebooks as files, and the card formats that they travel in."""

from .character import Character
from .library import Characters
from .trash import Deleted

__all__ = ["Character", "Characters", "Deleted"]
