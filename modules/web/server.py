"""The page and the API, on the same ports and behind one guard."""

import logging
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Sequence

import uvicorn
from fastapi import APIRouter, FastAPI
from starlette.types import ASGIApp

from ..config.flags import Flags
from .access import Access
from .api.dispatcher import Dispatcher
from .api.errors import answer_errors
from .api.generations import Generations
from .api.kobold import kobold_routes
from .api.openai import openai_routes
from .api.textgen import textgen_routes
from .extension_routes import ExtensionRoutes
from .guard import Guard
from .login import Login
from .services import Services

log = logging.getLogger(__name__)


def web_app(services: Services, access: Access | None = None, *, with_page: bool = True) -> ASGIApp:
    access, parts = access or Access(), (services, Dispatcher(services), Generations(services))
    app = FastAPI(openapi_url=None)  # FastAPI's documentation pages load from a CDN
    app.mount("/v1", _api(openai_routes(*parts), textgen_routes(*parts)))
    app.mount("/api", _api(kobold_routes(*parts)))
    app.mount("/extensions/{extension}", ExtensionRoutes(services.extensions))
    if with_page:
        from .ui.page import mount_page  # Gradio takes seconds to import

        mount_page(app, services)
    return Guard(Login(app, access), access.is_public)


def http_server(app: ASGIApp) -> uvicorn.Server:
    # Windows' usual event loop closes the port for good if a client hangs up before it has been accepted.
    config = uvicorn.Config(
        app,
        loop="asyncio:SelectorEventLoop",
        log_level="warning",
        proxy_headers=False,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def serve(services: Services, flags: Flags, listeners: Sequence[socket.socket]) -> None:
    """The first listener is the page's, unless there is no page."""
    access = Access.from_flags(flags)
    server = http_server(web_app(services, access, with_page=not flags.nowebui))
    # uvicorn raises the signal again once it has stopped; as an exception it lets replies be saved.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    addresses = [_address_of(listener) for listener in listeners]
    log.info("Longtalk is running at %s (Ctrl+C stops it)", addresses[0])
    if flags.serves_api_port:
        log.info("The API is at %s/v1", addresses[-1])
    if flags.listen:
        log.info("Other computers reach it under this one's name or address, such as %s", socket.gethostname())
    for line in access.notices:
        log.info("%s", line)
    if flags.share:
        threading.Thread(target=_share, args=(listeners[0],), daemon=True).start()
    if flags.auto_launch and not flags.nowebui:
        threading.Thread(target=webbrowser.open, args=(addresses[0],), daemon=True).start()
    server.run(list(listeners))


def _api(*routers: APIRouter) -> FastAPI:
    app = FastAPI(openapi_url=None)
    answer_errors(app)
    for router in routers:
        app.include_router(router)
    return app


def _local_host(listener: socket.socket) -> str:
    host = str(listener.getsockname()[0])
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _address_of(listener: socket.socket) -> str:
    host = _local_host(listener)
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def _share(listener: socket.socket) -> None:
    from gradio.networking import setup_tunnel

    try:
        address = setup_tunnel(_local_host(listener), listener.getsockname()[1], secrets.token_urlsafe(32), None, None)
    except Exception as error:
        log.error("--share got no address from Gradio's servers (%s); Longtalk runs without one.", error)
    else:
        log.info("It is shared at %s", address)
