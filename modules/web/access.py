"""Who may use the server: the page's passwords and the API's keys. Other computers never get in without one."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from starlette.requests import HTTPConnection

from ..config.flags import Flags

API_ROUTES = ("/v1/", "/api/")
ADMIN_ROUTES = ("/v1/internal/model/load", "/v1/internal/model/unload", "/v1/internal/lora/")
# Browsers and API clients both have a use for these.
SHARED_ROUTES = "/extensions/"
COOKIE = "longtalk-login"
MADE_UP_USER = "longtalk"


@dataclass(frozen=True)
class Access:
    passwords: Mapping[str, str] = field(default_factory=dict)  # by user
    api_key: str | None = None
    admin_key: str | None = None
    is_public: bool = False
    # What the user does not know yet, in lines to be printed.
    made_up: tuple[str, ...] = ()
    # Stands for a password in the browser until Longtalk stops.
    ticket: str = field(default_factory=secrets.token_urlsafe)

    @classmethod
    def from_flags(cls, flags: Flags) -> Self:
        passwords, key, made_up = dict(flags.gradio_auth), flags.api_key, []
        if flags.is_public and not passwords:
            passwords = {MADE_UP_USER: secrets.token_hex(8)}
            made_up.append(
                f"Log in as {MADE_UP_USER} with the password {passwords[MADE_UP_USER]} (--gradio-auth sets your own)"
            )
        if flags.is_public and not key:
            key = f"sk-{secrets.token_hex(16)}"
            made_up.append(f"The API key is {key} (--api-key sets your own)")
        return cls(passwords, key, flags.admin_key, flags.is_public, tuple(made_up))

    def lets_in(self, connection: HTTPConnection) -> bool:
        path, headers = connection.scope["path"], connection.headers
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        key = credentials.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        has_key = _equal(key, self.api_key) or _equal(key, self.admin_key)
        if self.admin_key and path.startswith(ADMIN_ROUTES):
            return _equal(key, self.admin_key)
        if path.startswith(API_ROUTES):
            return has_key or not self.api_key
        if not self.passwords or _equal(connection.cookies.get(COOKIE, ""), self.ticket):
            return True
        return has_key and path.startswith(SHARED_ROUTES)

    def knows(self, user: str, password: str) -> bool:
        return _equal(password, self.passwords.get(user))


def _equal(given: str, secret: str | None) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), str(secret).encode())
