"""Puts the tabs together, and mounts them with every outside connection of Gradio's turned off."""

from contextlib import suppress
from pathlib import Path

import gradio as gr
from fastapi import FastAPI, WebSocket, WebSocketDisconnect

from ..services import Services
from .controls import slot
from .fragments import fragment
from .live import LiveTab
from .model_tab import ModelTab
from .parameters_tab import ParametersTab
from .theme import theme

STATIC = Path(__file__).parent / "static"


def build_page(services: Services) -> gr.Blocks:
    with gr.Blocks(title="Longtalk", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(fragment("masthead"), js_on_load=None, apply_default_css=False, elem_id="masthead")
        slot("problem")
        with gr.Tabs(elem_id="tabs"):
            with gr.Tab("Chat", elem_id="chat-tab"):
                # gr.Chatbot sends and redraws the whole history for each token, and alters white space.
                script = "\n".join((STATIC / name).read_text(encoding="utf-8") for name in ("connection.js", "chat.js"))
                chat = gr.HTML(
                    html_template=fragment("chat"), js_on_load=script, apply_default_css=False, elem_id="chat"
                )
            with gr.Tab("Parameters", render_children=True):
                ParametersTab(services.settings, page_changes=chat)
            with gr.Tab("Model", render_children=True):
                ModelTab(services, page_changes=chat)
    return page  # type: ignore[no-any-return]


def mount_page(app: FastAPI, services: Services) -> None:
    @app.websocket("/live")
    async def live(socket: WebSocket) -> None:
        with suppress(WebSocketDisconnect):
            await LiveTab(services, socket).run()

    gr.mount_gradio_app(
        app,
        build_page(services),
        path="/",
        theme=theme(),
        css_paths=[*sorted(STATIC.glob("*.css"))],
        favicon_path=str(STATIC / "icon.svg"),
        blocked_paths=[str(services.library.paths.chats), str(services.library.paths.settings)],
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
    )
