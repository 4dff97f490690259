"""The page and the API, on one port and behind one guard."""

import logging
import signal
import socket

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from .api.openai import openai_app
from .guard import Guard
from .services import Services
from .ui.page import mount_page

log = logging.getLogger(__name__)


def web_app(services: Services) -> ASGIApp:
    app = FastAPI(openapi_url=None)  # FastAPI's documentation pages load from a CDN
    app.mount("/v1", openai_app(services))
    mount_page(app, services)
    return Guard(app)


def http_server(services: Services) -> uvicorn.Server:
    config = uvicorn.Config(
        web_app(services),
        log_level="warning",
        proxy_headers=False,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def serve(services: Services, listener: socket.socket) -> None:
    server = http_server(services)
    # uvicorn raises the signal again once it has stopped; as an exception it lets replies be saved.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log.info("Longtalk is running at http://127.0.0.1:%d (Ctrl+C stops it)", listener.getsockname()[1])
    server.run([listener])
