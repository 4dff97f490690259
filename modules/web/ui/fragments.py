"""The pieces of HTML that the server draws. Every value is escaped unless it is Markup."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...catalog.describe import in_bytes
from ...catalog.verdict import device_name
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
    "thousands": "{:,}".format,
    "in_bytes": in_bytes,
    "device_name": device_name,
}


def fragment(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.html").render(values)
