"""Puts the tabs together, and mounts them with every outside connection of Gradio's turned off."""

import gradio as gr
from fastapi import FastAPI, HTTPException, Request, Response, WebSocket
from fastapi.responses import FileResponse, JSONResponse

from ...contracts.errors import LongtalkError
from ...conversation.characters.formats.documents import MAX_FILE_BYTES
from ..services import Services
from .characters.imports import Imports
from .characters.routes import character_routes
from .characters.screen import CharactersScreen
from .characters.thumbnails import thumbnail_route
from .chat.routes import chat_routes
from .chat.screen import ChatScreen
from .extensions.own_controls import OwnControls
from .extensions.screen import ExtensionsScreen
from .gradio_internals import poll_queue_slowly
from .live.tab import LiveTab
from .live.templates import UI_FOLDER, render
from .model.screen import ModelScreen
from .notebook.screen import NotebookScreen
from .parameters.screen import ParametersScreen
from .shell.screen import ShellScreen
from .shell.theme import theme


def build_page(own_controls: OwnControls) -> gr.Blocks:
    """Gradio draws the tab bar and extensions' controls. Its own lose typing to late answers, so ours are frames."""
    with own_controls.blocks(title="Longtalk", analytics_enabled=False, fill_width=True) as page:
        with gr.Tabs(elem_id="tabs"):
            with gr.Tab("Chat", elem_id="chat-tab"):
                _frame("chat")
            with gr.Tab("Characters", render_children=True):
                with gr.Column(elem_classes="form-page"):
                    own_controls.draw_in("Characters")
                _frame("characters")
            with gr.Tab("Notebook", elem_id="notebook-tab", render_children=True):
                _frame("notebook")
            with gr.Tab("Parameters", render_children=True):
                _frame("parameters")
            with gr.Tab("Model", render_children=True):
                _frame("model")
            own_controls.draw_own_tabs()
            with gr.Tab("Extensions"):
                _frame("extensions")
                with gr.Column(elem_classes="form-page", elem_id="own-controls"):
                    own_controls.draw_the_rest()
        _frame("shell")
    return page  # type: ignore[no-any-return]


def mount_page(app: FastAPI, services: Services) -> None:
    paths, imports = services.library.paths, Imports(services.importer, services.changed)
    own_controls = OwnControls(services.extensions)
    scripts = {file.relative_to(UI_FOLDER).as_posix(): file for file in UI_FOLDER.rglob("*.js")}

    @app.websocket("/live")
    async def live(socket: WebSocket) -> None:
        screens = [
            ShellScreen(services),
            ChatScreen(services),
            CharactersScreen(services, imports),
            NotebookScreen(services),
            ParametersScreen(services),
            ModelScreen(services),
            ExtensionsScreen(services, own_controls.drawn),
        ]
        await LiveTab(screens, services.changed, socket).run()

    @app.get("/ui/{name:path}")
    def script(name: str) -> Response:
        if name not in scripts:
            raise HTTPException(404)
        return FileResponse(scripts[name], media_type="text/javascript", headers={"Cache-Control": "no-cache"})

    @app.exception_handler(LongtalkError)
    def refuse(_: Request, error: LongtalkError) -> Response:
        return JSONResponse({"detail": str(error)}, status_code=422)

    page = build_page(own_controls)
    app.include_router(chat_routes(services.chats, services.outbox.drafts))
    app.include_router(character_routes(services.characters, imports))
    app.include_router(thumbnail_route(services.characters, paths.cache / "thumbnails"))
    gr.mount_gradio_app(
        app,
        page,
        path="/",
        theme=theme(),
        # What every tab shares comes first, so that a tab's own rules win.
        css_paths=sorted(UI_FOLDER.rglob("*.css"), key=lambda file: (file.parent.name not in ("shell", "live"), file)),
        favicon_path=str(UI_FOLDER / "shell" / "icon.svg"),
        blocked_paths=[str(paths.chats), str(paths.settings)],
        max_file_size=MAX_FILE_BYTES,
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
        **own_controls.styles_and_scripts(),
    )
    poll_queue_slowly(page)


def _frame(screen: str) -> None:
    """The fixed part of a screen. The rest comes over the WebSocket."""
    gr.HTML(
        html_template=render(f"{screen}/frame.html"),
        js_on_load='import(location.origin + "/ui/page.js").then(({ start }) => start(element));',
        apply_default_css=False,
        elem_id=screen,
    )
