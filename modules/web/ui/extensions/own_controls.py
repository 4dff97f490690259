"""Gives the Gradio controls of extensions' `ui()` their places in the page."""

import json
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import gradio as gr

from ....contracts.errors import LongtalkError
from ....plugins.extensions import Extension, Extensions
from ..gradio_internals import WatchedBlocks


class OwnControls:
    """Use in this order: `blocks`, `draw_in` each tab, `draw_own_tabs`, `draw_the_rest`, `styles_and_scripts`."""

    def __init__(self, extensions: Extensions) -> None:
        self.drawn: list[Extension] = []
        self._extensions = extensions

    def blocks(self, **options: Any) -> gr.Blocks:
        self._page = WatchedBlocks(**options)
        return self._page

    def draw_in(self, tab: str) -> None:
        """Here go those whose `params` name this tab."""
        self._draw_each(lambda extension: extension.params.get("tab") == tab, lambda _: gr.Column())

    def draw_own_tabs(self) -> None:
        self._draw_each(
            lambda extension: bool(extension.params.get("is_tab")),
            lambda extension: gr.Tab(extension.title, elem_classes="extension-tab"),
        )

    def draw_the_rest(self) -> None:
        self._draw_each(lambda _: True, lambda extension: gr.Accordion(extension.title, elem_classes="section"))

    def styles_and_scripts(self) -> dict[str, Any]:
        """Arguments for mounting Gradio. Each script is evaluated apart, so that a fault in one spares the others."""
        styles, scripts = map(self._extensions.texts, ("custom_css", "custom_js"))
        return {"css": "\n".join(styles), "js": f"for (const script of {json.dumps(scripts)}) setTimeout(script);"}

    def _draw_each(self, is_wanted: Callable[[Extension], bool], frame_for: Callable[[Extension], Any]) -> None:
        for extension in self._extensions.with_hook("ui"):
            if is_wanted(extension) and extension not in self.drawn:
                self.drawn.append(extension)
                with self._page.watching(partial(self._explain, extension)), frame_for(extension) as frame:
                    self._extensions.call(extension, "ui")
                frame.visible = extension in self._extensions.running  # half of a form would mislead

    def _explain(self, extension: Extension, error: Exception) -> None:
        if isinstance(error, gr.Error):
            return
        is_refusal = isinstance(error, LongtalkError)
        words = str(error) if is_refusal else self._extensions.report(extension, "in one of its controls", error)
        raise gr.Error(escape(words), title="That did not work", duration=20, print_exception=False) from error
