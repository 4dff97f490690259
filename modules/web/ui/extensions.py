"""Gives extensions their places in the page, and serves their routes."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import gradio as gr
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from ...contracts.errors import BadInput
from ...plugins.extensions import Extension, Extensions


class ExtensionsInPage:
    """Use in this order: `draw_in` for each of our tabs, `draw_the_rest`, `mount_routes`, `styles_and_scripts`."""

    def __init__(self, extensions: Extensions) -> None:
        extensions.start()
        self._extensions = extensions
        self._undrawn = extensions.with_hook("ui")

    def draw_in(self, tab: str) -> None:
        """Here go those whose `params` name this tab."""
        self._draw_each(lambda extension: extension.params.get("tab") == tab, lambda _: gr.Column())

    def draw_the_rest(self) -> None:
        """Call it among the tabs. Some ask for a tab of their own; the others share one."""
        self._draw_each(lambda extension: bool(extension.params.get("is_tab")), _own_tab)
        if self._undrawn:
            with gr.Tab("Extensions"), gr.Column(elem_classes="form-page"):
                self._draw_each(lambda _: True, lambda extension: gr.Accordion(extension.title, elem_classes="section"))

    def mount_routes(self, app: FastAPI) -> None:
        for extension in self._extensions.running:
            with self._extensions.guarding(extension, "while its routes were added"):
                app.mount(f"/extensions/{extension.host.name}", self._routes_of(extension))

    def styles_and_scripts(self) -> dict[str, Any]:
        """Arguments for mounting Gradio. Each script is evaluated apart, so that a fault in one spares the others."""
        scripts = json.dumps(self._extensions.texts("custom_js"))
        return {
            "css": "\n".join(self._extensions.texts("custom_css")),
            "js": f"for (const script of {scripts}) setTimeout(script);",
        }

    def _draw_each(self, is_wanted: Callable[[Extension], bool], frame_for: Callable[[Extension], Any]) -> None:
        for extension in [*filter(is_wanted, self._undrawn)]:
            self._undrawn.remove(extension)
            with frame_for(extension) as frame:
                self._extensions.call(extension, "ui")
            frame.visible = extension in self._extensions.running  # half of a form would mislead

    def _routes_of(self, extension: Extension) -> FastAPI:
        routes = FastAPI(openapi_url=None)
        for route in extension.host.routes:
            routes.add_api_route(route.path, route.handler, methods=[*route.methods])

        @routes.middleware("http")
        async def name_the_culprit(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
            try:
                return await handle(request)
            except BadInput as error:
                return PlainTextResponse(str(error), status_code=400)
            except Exception as error:
                return PlainTextResponse(self._extensions.report(extension, "to answer a request", error), 500)

        return routes


def _own_tab(extension: Extension) -> gr.Tab:
    return gr.Tab(extension.title, elem_classes="extension-tab")
