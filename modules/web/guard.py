"""Keeps other websites away from this server, and this server's page away from other websites."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = re.compile(r"\A(?:localhost|127\.0\.0\.1|\[::1\])(?=(?::\d+)?\Z)")
# Gradio fetches whatever address is named in these routes.
FETCHING_ROUTES = re.compile(r"/gradio_api/+(proxy=|file[=/]\s*[a-z][a-z0-9+.-]+:)", re.IGNORECASE)
MAX_BODY_BYTES = 32 << 20
# These write an upload to the disk as it arrives, and take up to a thousand files in one.
UPLOAD_ROUTES, MAX_UPLOAD_BYTES = ("/imports", "/gradio_api/upload"), 4096 << 20

PAGE_HEADERS = {
    # Gradio needs inline scripts and eval; what matters is that nothing loads from elsewhere.
    "Content-Security-Policy": (
        "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
        "style-src 'self' 'unsafe-inline'; object-src 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    """Wraps every route, Gradio's and WebSockets included."""

    def __init__(self, app: ASGIApp, is_public: bool) -> None:
        self._app, self._is_public = app, is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if reason := refusal(scope, self._is_public):
            return await PlainTextResponse(reason, status_code=403)(scope, receive, send)
        received_bytes, limit = 0, MAX_UPLOAD_BYTES if scope["path"] in UPLOAD_ROUTES else MAX_BODY_BYTES

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > limit:
                raise HTTPException(413, f"A request may have {limit >> 20:,} MB; send less.")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(PAGE_HEADERS)
            await send(message)

        return await self._app(scope, receive_within_limit, send_with_headers)


def refusal(scope: Scope, is_public: bool) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    # A foreign name that resolves to this machine is how DNS rebinding gets in. A public server asks for a password.
    if not (is_public or LOOPBACK.match(host)):
        return "Longtalk answers only on this computer; open it as http://127.0.0.1 or http://localhost, with its port."
    if "origin" in headers:
        origin = re.sub("^https?://", "", headers["origin"].lower())
        foreign = LOOPBACK.sub("localhost", origin) != LOOPBACK.sub("localhost", host)
    else:  # pictures and scripts are fetched without an Origin; only following a link is allowed
        foreign = (
            headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document"
        )
    if foreign:
        return "Longtalk does not answer requests from other websites."
    if FETCHING_ROUTES.match(scope["path"]):
        return "Longtalk does not fetch other addresses."
    return None
