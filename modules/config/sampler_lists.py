"""The samplers' lists, which other programs write as one piece of text."""

import json
import re
from collections.abc import Iterable
from typing import Any

from ..contracts.sampling import USUAL_ORDER, Step

# Other programs' orders name these too. Mirostat draws the token, so it is always last.
UNORDERED = frozenset(
    {"mirostat", "dynamic_temperature", "quadratic_sampling", "epsilon_cutoff", "eta_cutoff", "tfs", "top_a"}
    | {"adaptive_p", "encoder_repetition_penalty", "no_repeat_ngram"}
)
# By their numbers in Kobold's `sampler_order`. KoboldCpp runs min-p with top-p, and the penalties together.
# 1 and 3 are top-a and tail-free sampling, which we lack.
KOBOLD_STEPS: dict[str, tuple[Step, ...]] = {
    "0": ("top_k",),
    "2": ("top_p", "min_p"),
    "4": ("typical_p",),
    "5": ("temperature",),
    "6": ("repetition_penalty", "presence_penalty", "frequency_penalty", "dry"),
}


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


def kobold_order(numbers: Iterable[object]) -> list[Step]:
    """The `sampler_priority` for a `sampler_order`, whose numbers may be written as 6, 6.0 or "6"."""
    return [step for number in numbers for step in KOBOLD_STEPS.get(str(number).removesuffix(".0"), ())]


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
