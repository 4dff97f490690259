"""What a model's chat template can do, found by probing it, and the prompts that it is given."""

from .format import ChatFormat, Speakers
from .shapes import OPENING

__all__ = ["OPENING", "ChatFormat", "Speakers"]
