"""A setting is declared once: its type, range and default, and the words beside its control."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

MAX_TOKENS = 1 << 20


@dataclass(frozen=True)
class Control:
    section: str
    label: str
    help: str
    step: float | None = None  # makes a number a slider
    slider_end: float | None = None  # where the slider stops short of the largest legal value
    choices: tuple[str, ...] = ()  # a label for each value of a Literal, or of a list of them to be put in order
    multiline_items: bool = False  # the items of a list may hold line breaks
    lines: int = 4  # the height of a text box; a list in a box of one line has commas between its items


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def controls(cls) -> dict[str, Control]:
        return {
            key: note for key, field in cls.model_fields.items() for note in field.metadata if isinstance(note, Control)
        }


def problems(error: ValidationError) -> list[tuple[tuple[Any, ...], str]]:
    """Each problem's key path, and a phrase such as "should be less than or equal to 5"."""
    return [(problem["loc"], re.sub("^(Input|Value error,) ", "", problem["msg"])) for problem in error.errors()]
