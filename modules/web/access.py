"""Who may use the server. A password closes every route, and other computers never get in without one."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from ..config.flags import Flags

API_ROUTES = ("/v1/", "/api/")
ADMIN_ROUTES = ("/v1/internal/model/load", "/v1/internal/model/unload", "/v1/internal/lora/")
# The API and extensions' routes, which browsers and API clients both have a use for.
CLIENT_ROUTES = (*API_ROUTES, "/extensions/")
MADE_UP_USER = "longtalk"
OPEN_PAGE = (
    "A key guards only the API: {} open to everyone who uses this computer. --gradio-auth NAME:PASSWORD closes it all."
)


@dataclass(frozen=True)
class Access:
    passwords: Mapping[str, str] = field(default_factory=dict)  # by user
    api_key: str | None = None
    admin_key: str | None = None
    is_public: bool = False
    # What the user does not know yet, in lines to be printed.
    notices: tuple[str, ...] = ()

    @classmethod
    def from_flags(cls, flags: Flags) -> Self:
        passwords, key, notices = dict(flags.gradio_auth), flags.api_key, []
        if flags.is_public and not passwords:
            passwords = {MADE_UP_USER: secrets.token_hex(8)}
            notices.append(
                f"Log in as {MADE_UP_USER} with the password {passwords[MADE_UP_USER]} (--gradio-auth sets your own)"
            )
        if passwords and not key:
            key = f"sk-{secrets.token_hex(16)}"
            notices.append(f"The API key is {key} (--api-key sets your own)")
        if not passwords and (key or flags.admin_key):
            notices.append(
                OPEN_PAGE.format("extensions' routes are" if flags.nowebui else "the page, with every chat, is")
            )
        return cls(passwords, key, flags.admin_key, flags.is_public, tuple(notices))

    def lets_in(self, path: str, key: str, *, is_logged_in: bool) -> bool:
        if self.wants_admin_key(path):
            return _equal(key, self.admin_key)
        has_key = _equal(key, self.api_key) or _equal(key, self.admin_key)
        if is_logged_in or (has_key and path.startswith(CLIENT_ROUTES)):
            return True
        return not self.passwords and not (self.api_key and path.startswith(API_ROUTES))

    def wants_admin_key(self, path: str) -> bool:
        return bool(self.admin_key) and path.startswith(ADMIN_ROUTES)

    def knows(self, user: str, password: str) -> bool:
        return _equal(password, self.passwords.get(user))


def _equal(given: str, secret: str | None) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), str(secret).encode())
