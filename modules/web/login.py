"""Stands before every route, asks for the password or the key that `Access` wants, and logs browsers in and out."""

import asyncio
import base64
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send

from .access import API_ROUTES, CLIENT_ROUTES, Access

FORM = Path(__file__).with_name("login.html")
COOKIE = "longtalk-login"
# Wrong passwords wait in turn, which makes guessing slow however many connections try.
WRONG_PASSWORD_SECONDS = 0.5
MAX_FORM_BYTES = 4096
UNCACHED = {"Cache-Control": "no-store"}


class Login:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._trying = asyncio.Lock()
        # By cookie, one for each browser that is logged in. The event is set when it logs out.
        self._sessions: dict[str, asyncio.Event] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection, route = HTTPConnection(scope), (scope.get("method"), scope["path"])
        cookie = connection.cookies.get(COOKIE, "")
        if route == ("POST", "/login"):
            response = await self._log_in(Request(scope, receive), cookie)
        elif route == ("POST", "/logout"):
            response = self._log_out(cookie)
        elif not await self._lets_in(connection, cookie):
            response = self._refusal(scope["path"])
        elif route == ("GET", "/session"):
            response = JSONResponse({"login": bool(self._access.passwords)}, headers=UNCACHED)
        elif route == ("GET", "/login"):  # where a wrong password leaves the browser
            response = RedirectResponse("/", 303)
        elif scope["type"] == "websocket" and cookie in self._sessions:
            return await self._serve_until(self._sessions[cookie], scope, receive, send)
        else:
            return await self._app(scope, receive, send)
        return await response(scope, receive, send)

    async def _lets_in(self, connection: HTTPConnection, cookie: str) -> bool:
        path, headers = connection.scope["path"], connection.headers
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        key = credentials.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if self._access.lets_in(path, key, is_logged_in=cookie in self._sessions):
            return True
        # Not for the page: a browser would go on sending it after Log out.
        if scheme.lower() == "basic" and path.startswith(CLIENT_ROUTES):
            return self._access.lets_in(path, key, is_logged_in=await self._knows(*_basic_login(credentials)))
        return False

    async def _knows(self, user: str, password: str) -> bool:
        async with self._trying:
            if not (is_known := self._access.knows(user, password)):
                await asyncio.sleep(WRONG_PASSWORD_SECONDS)
            return is_known

    async def _log_in(self, request: Request, cookie: str) -> Response:
        response = RedirectResponse("/", 303)  # browsers carry the #fragment over
        if not self._access.passwords:  # the form is from before a restart
            return response
        length = request.headers.get("content-length", "")
        is_small = length.isdecimal() and int(length) <= MAX_FORM_BYTES
        fields = parse_qs((await request.body()).decode(errors="replace")) if is_small else {}
        if not await self._knows(*(fields.get(name, [""])[0] for name in ("username", "password"))):
            return _form("That name and password do not match.")
        if cookie not in self._sessions:  # a second tab joins the first one's, so that Log out ends both
            cookie = secrets.token_urlsafe()
            self._sessions[cookie] = asyncio.Event()
        response.set_cookie(COOKIE, cookie, httponly=True)
        return response

    def _log_out(self, cookie: str) -> Response:
        if logged_out := self._sessions.pop(cookie, None):
            logged_out.set()
        response = RedirectResponse("/", 303)
        response.delete_cookie(COOKIE, httponly=True)
        return response

    async def _serve_until(self, logged_out: asyncio.Event, scope: Scope, receive: Receive, send: Send) -> None:
        """A WebSocket shows its cookie only once, so Log out has to close it."""

        async def close() -> None:
            await logged_out.wait()
            with suppress(RuntimeError, OSError):  # it was closing anyway
                await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})

        closing = asyncio.create_task(close())
        try:
            await self._app(scope, receive, send)
        finally:
            closing.cancel()

    def _refusal(self, path: str) -> Response:
        if not path.startswith(API_ROUTES):
            return _form()
        key = "admin key" if self._access.wants_admin_key(path) else "API key"
        message = f"This server needs its {key}; send it as `Authorization: Bearer KEY`."
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": "invalid_api_key"}
        return JSONResponse({"error": error}, 401)


def _basic_login(credentials: str) -> tuple[str, str]:
    try:
        user, _, password = base64.b64decode(credentials).decode().partition(":")
    except ValueError:
        return "", ""
    return user, password


def _form(complaint: str = "") -> Response:
    return HTMLResponse(FORM.read_text(encoding="utf-8").replace("<!-- complaint -->", complaint), 401, UNCACHED)
