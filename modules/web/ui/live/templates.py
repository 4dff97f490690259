"""The pieces of HTML that the server draws. Every value is escaped unless it is Markup."""

import json
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ....catalog.describe import in_bytes
from ....catalog.fit_report import device_name
from ..markdown.render import render_markdown, render_typed

UI_FOLDER = Path(__file__).parents[1]


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(1, round(seconds)), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


_TEMPLATES = Environment(
    loader=FileSystemLoader(UI_FOLDER),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "markdown": render_markdown,
    "as_typed": render_typed,
    "type_name": lambda value: type(value).__name__,
    "duration": _duration,
    "thousands": "{:,}".format,
    "in_bytes": in_bytes,
    "device_name": device_name,
    "day": lambda seconds: date.fromtimestamp(seconds).isoformat(),
    "last_part": lambda model_name: model_name.rstrip("/").rpartition("/")[2],
    # As JavaScript writes it, so that both ends spell a field's path alike.
    "json": lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
}


def render(file: str) -> str:
    return _TEMPLATES.get_template(file).render()


class Slots:
    """The macros of one file, as one tab has been sent them. One is drawn again only if its values have changed."""

    def __init__(self, file: str) -> None:
        self._macros = _TEMPLATES.get_template(file).module
        self._values: Mapping[str, dict[str, Any]] = {}

    def draw(self, macro: str, **values: Any) -> str:
        return str(getattr(self._macros, macro)(**values))

    def changes(self, slots: Mapping[str, dict[str, Any]], macro: str | None = None) -> dict[str, str]:
        """Without a `macro`, each slot has the one of its name."""
        before = self._values
        drawn = {key: self.draw(macro or key, **values) for key, values in slots.items() if values != before.get(key)}
        self._values = slots
        return drawn
