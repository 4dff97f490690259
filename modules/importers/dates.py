"""The dates in other programs' chat logs."""

import re
from contextlib import suppress
from datetime import datetime

_FORMATS = ("%b %d, %Y %H:%M", "%B %d, %Y %I:%M%p", "%Y-%m-%d @%Hh %Mm %Ss %fms", "%Y-%m-%d@%Hh%Mm%Ss")
_YEAR_3000 = 32_503_680_000  # a larger number counts milliseconds


def parse_time(text: str) -> float | None:
    """A date in an unknown form is not worth refusing a chat for."""
    text = text.strip()
    if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
        return float(text) / (1000 if float(text) > _YEAR_3000 else 1)
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(text).timestamp()
    for form in _FORMATS:
        with suppress(ValueError, OverflowError, OSError):
            return datetime.strptime(text, form).timestamp()
    return None
