"""Shows your characters in a grid that can be searched. A click opens the chat.

The server draws one page of it at a time, so the browser's work does not grow with the collection.
"""

import math
import zlib
from pathlib import Path
from typing import Literal

import gradio as gr
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from longtalk.plugins import Character, Host

from .search import Index, commonest_tags

params = {"display_name": "Gallery", "tab": "Characters"}

HERE = Path(__file__).parent
PAGE_TILES = 24
SHOWN_TAGS = 12
THUMBNAIL_PIXELS = 384
CAPTION_CHARACTERS = 160


def setup(host: Host) -> None:
    host.add_route("/cards", Gallery(host).page)


def ui(host: Host) -> None:
    gr.HTML(
        html_template=_read("frame.html"),
        js_on_load=_read("gallery.js"),
        apply_default_css=False,
        elem_id="gallery",
        address=host.address,
    )


def custom_css() -> str:
    return _read("gallery.css")


class Gallery:
    def __init__(self, host: Host) -> None:
        self._host, self._index = host, Index()
        templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined)
        self._template = templates.get_template("page.html", globals={"host": host, "pixels": THUMBNAIL_PIXELS})

    def page(
        self, query: str = "", tag: str = "", order: Literal["recent", "name"] = "recent", page: int = 1
    ) -> HTMLResponse:
        everyone = self._host.characters()
        talked_to = dict.fromkeys(chat.character_id for chat in self._host.chats())
        if order == "recent":
            ranks = {character_id: rank for rank, character_id in enumerate(talked_to)}
            everyone.sort(key=lambda character: ranks.get(character.id, len(ranks)))
        found = self._index.find(everyone, query, tag)
        pages = max(1, math.ceil(len(found) / PAGE_TILES))
        page = min(max(page, 1), pages)
        html = self._template.render(
            tiles=[
                (character, self._caption(character), _hue(character), character.id in talked_to)
                for character in found[(page - 1) * PAGE_TILES : page * PAGE_TILES]
            ],
            tags=dict.fromkeys(filter(None, [tag, *commonest_tags(found, SHOWN_TAGS)])),
            chosen_tag=tag,
            found=len(found),
            total=len(everyone),
            page=page,
            pages=pages,
        )
        return HTMLResponse(html, headers={"Cache-Control": "no-store"})

    def _caption(self, character: Character) -> str:
        text = character.creator_notes.strip() or character.description
        return " ".join(self._host.as_read(text[: 2 * CAPTION_CHARACTERS], character).split())[:CAPTION_CHARACTERS]


def _hue(character: Character) -> int:
    """A colour of their own, for those without a picture."""
    return zlib.crc32(character.name.encode(errors="replace")) % 360


def _read(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")
