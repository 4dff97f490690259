"""The pieces of HTML that the server draws. Every value is escaped unless it is Markup."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...catalog.describe import in_bytes
from ...catalog.verdict import device_name
from ...conversation.reasoning import part
from .markdown import render_markdown

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "markdown": render_markdown,
    "parted": part,
    "thousands": "{:,}".format,
    "in_bytes": in_bytes,
    "device_name": device_name,
}


def fragment(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.html").render(values)


class Drawn:
    """Remembers what a tab has been sent, so that a piece is drawn again only if its values have changed."""

    def __init__(self) -> None:
        self._values: Mapping[str, dict[str, Any]] = {}

    def changes(self, pieces: Mapping[str, dict[str, Any]], template: str | None = None) -> dict[str, str]:
        """Without a `template`, each piece has the one of its name."""
        before, self._values = self._values, pieces
        return {key: fragment(template or key, **values) for key, values in pieces.items() if values != before.get(key)}
