"""The samplers' lists, which other programs write as one piece of text."""

import json
import re
from typing import Any

from ..contracts.sampling import USUAL_ORDER

# Other programs' orders name these too. Mirostat draws the token, so it is always last.
UNORDERED = frozenset(
    {"mirostat", "dynamic_temperature", "quadratic_sampling", "epsilon_cutoff", "eta_cutoff", "tfs", "top_a"}
    | {"adaptive_p", "encoder_repetition_penalty", "no_repeat_ngram"}
)


def separated(value: Any) -> Any:
    """Items between commas or white space."""
    if isinstance(value, str):
        return re.findall(r"[^,\s]+", value)
    return [value] if isinstance(value, int) else value


def quoted(value: Any) -> Any:
    """JSON strings between commas, with or without brackets around them."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value if value.lstrip().startswith("[") else f"[{value}]", strict=False)
    except ValueError:
        raise ValueError('should be a list of texts in quotes, such as ["\\n", ":"]') from None


def whole_order(value: Any) -> Any:
    """The samplers that are named trade places among themselves; the others stay where they usually are."""
    names = separated(value)
    if not isinstance(names, list | tuple):
        return value
    named = [name for name in dict.fromkeys(map(str, names)) if name not in UNORDERED]
    if unknown := [name for name in named if name not in USUAL_ORDER]:
        raise ValueError(f"has no sampler named {unknown[0]}; choose from {', '.join(USUAL_ORDER)}")
    in_turn = iter(named)
    return [next(in_turn) if step in named else step for step in USUAL_ORDER]
