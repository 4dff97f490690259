"""Stands before every route, and asks for the password or the key that `Access` wants."""

import asyncio
from pathlib import Path
from urllib.parse import parse_qs

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .access import API_ROUTES, COOKIE, Access

FORM = Path(__file__).with_name("login.html")
# Wrong passwords wait in turn, which makes guessing slow however many connections try.
WRONG_PASSWORD_SECONDS = 0.5
MAX_FORM_BYTES = 4096


class Login:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._trying = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if self._access.passwords and (scope.get("method"), scope["path"]) == ("POST", "/login"):
            response = await self._log_in(Request(scope, receive))
        elif self._access.lets_in(HTTPConnection(scope)):
            return await self._app(scope, receive, send)
        elif scope["path"].startswith(API_ROUTES):
            message = "This server needs its API key; send it as `Authorization: Bearer KEY`."
            error = {"message": message, "type": "invalid_request_error", "param": None, "code": "invalid_api_key"}
            response = JSONResponse({"error": error}, 401)
        else:
            response = _form()
        return await response(scope, receive, send)

    async def _log_in(self, request: Request) -> Response:
        is_small = (
            request.headers.get("content-length", "").isdecimal()
            and int(request.headers["content-length"]) <= MAX_FORM_BYTES
        )
        fields = parse_qs((await request.body()).decode(errors="replace")) if is_small else {}
        async with self._trying:
            if not self._access.knows(*(fields.get(name, [""])[0] for name in ("username", "password"))):
                await asyncio.sleep(WRONG_PASSWORD_SECONDS)
                return _form("That name and password do not match.")
        response = RedirectResponse("/", 303)
        response.set_cookie(COOKIE, self._access.ticket, httponly=True)
        return response


def _form(complaint: str = "") -> Response:
    return HTMLResponse(FORM.read_text(encoding="utf-8").replace("<!-- complaint -->", complaint), 401)
