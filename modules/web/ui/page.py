"""Puts the tabs together, and mounts them with every outside connection of Gradio's turned off."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI, WebSocket

from ...conversation.characters.documents import MAX_FILE_BYTES
from ..services import Services
from .card_route import card_route
from .characters_tab import CharactersTab
from .chat_files import file_routes
from .chat_screen import ChatScreen
from .controls import slot
from .extensions import ExtensionsInPage
from .fragments import fragment
from .live import LiveTab
from .model_tab import ModelTab
from .notebook_screen import NotebookScreen
from .parameters_tab import ParametersTab
from .pictures import picture_route
from .theme import theme

STATIC = Path(__file__).parent / "static"


def build_page(services: Services, extensions: ExtensionsInPage) -> gr.Blocks:
    with extensions.blocks(title="Longtalk", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(fragment("masthead"), js_on_load=None, apply_default_css=False, elem_id="masthead")
        slot("problem")
        with gr.Tabs(elem_id="tabs"):
            with gr.Tab("Chat", elem_id="chat-tab"):
                # gr.Chatbot sends and redraws the whole history for each token, and alters white space.
                chat = _screen("chat", "transcript", "composer", "chat", "actions", "shortcuts", "every_edit")
            with gr.Tab("Characters", render_children=True) as tab:
                with gr.Column(elem_classes="form-page"):
                    extensions.draw_in("Characters")
                CharactersTab(services.characters, services.importer, tab)
            with gr.Tab("Notebook", elem_id="notebook-tab"):
                _screen("notebook", "notebook")
            with gr.Tab("Parameters", render_children=True):
                ParametersTab(services.settings, page_changes=chat, presets=services.presets)
            with gr.Tab("Model", render_children=True):
                ModelTab(services, page_changes=chat)
            extensions.draw_the_rest()
    return page  # type: ignore[no-any-return]


def mount_page(app: FastAPI, services: Services) -> None:
    @app.websocket("/live")
    async def chat(socket: WebSocket) -> None:
        await LiveTab(ChatScreen(services), services.changed, socket).run()

    @app.websocket("/live/notebook")
    async def notebook(socket: WebSocket) -> None:
        await LiveTab(NotebookScreen(services), services.changed, socket).run()

    paths, extensions = services.library.paths, ExtensionsInPage(services.extensions, services.settings)
    page = build_page(services, extensions)
    app.include_router(file_routes(services.chats))
    app.include_router(card_route(services.characters))
    app.include_router(picture_route(services.characters, paths.cache / "thumbnails"))
    gr.mount_gradio_app(
        app,
        page,
        path="/",
        theme=theme(),
        css_paths=[*sorted(STATIC.glob("*.css"))],
        favicon_path=str(STATIC / "icon.svg"),
        blocked_paths=[str(paths.chats), str(paths.settings)],
        max_file_size=MAX_FILE_BYTES,
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
        **extensions.styles_and_scripts(),
    )
    # Left alone, Gradio looks at its empty queue a thousand times a second, on the cores that write the reply.
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.05, 0.2


def _screen(name: str, *scripts: str) -> gr.HTML:
    """A tab that the server draws over a WebSocket. Its scripts run once, in this order and in one scope."""
    texts = [(STATIC / f"{script}.js").read_text(encoding="utf-8") for script in ("connection", "dom", *scripts)]
    return gr.HTML(html_template=fragment(name), js_on_load="\n".join(texts), apply_default_css=False, elem_id=name)
