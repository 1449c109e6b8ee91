"""Who may call what. Keys are checked before anything else is read."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from lorascope.api.errors import error_response
from lorascope.config.keys import Keys
from lorascope.core.errors import ForbiddenError, RequestError, UnauthorizedError

OPEN_PATHS = frozenset({"/health", "/ready", "/metrics"})
ADMIN_PATHS = frozenset({"/v1/load_lora_adapter", "/v1/unload_lora_adapter"})
# An IP address or localhost: the hosts that no one's DNS can point at another machine.
FIXED_HOST = re.compile(r"([\d.]+|\[[\da-f:.]+\]|([\w-]+\.)*localhost\.?)(:\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    app: ASGIApp
    keys: Keys
    is_loopback_only: bool
    origins: Sequence[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        try:
            self._check(scope)
        except RequestError as error:
            app = await error_response(Request(scope), error)
        await app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        path, key, keys = scope["path"], _bearer(scope), self.keys
        if path in OPEN_PATHS or keys.admins.holds(key):
            return
        is_client, is_admin_path = keys.clients.holds(key), path in ADMIN_PATHS
        if not is_client and (keys.clients or (is_admin_path and keys.admins)):
            fault = "is not valid" if key else "is missing"
            raise UnauthorizedError(f"The key {fault}: send `Authorization: Bearer KEY`.")
        if not is_client and self._is_from_a_foreign_page(scope):
            raise ForbiddenError("A page of that origin may not call: add it to --allowed-origins.")
        if is_admin_path and keys.admins:
            raise ForbiddenError("This route needs an admin key, and that is an API key.")
        if is_admin_path and not self.is_loopback_only:
            raise ForbiddenError(
                "On a server that is open to the network, this route needs --admin-key. Or add "
                "and remove the adapter's folder in the --lora-dir."
            )

    def _is_from_a_foreign_page(self, scope: Scope) -> bool:
        """CORS only hides the reply from such a page. Its plain POST would still be carried out."""
        headers = Request(scope).headers
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is None or origin in self.origins or "*" in self.origins:
            return False
        if self.is_loopback_only and not FIXED_HOST.fullmatch(host):
            return True  # After DNS rebinding, the browser takes a foreign page for our own.
        return headers.get("sec-fetch-site") != "same-origin" and origin.partition("://")[2] != host


def caller_of(scope: Scope) -> str:
    """It tells keys apart, and can go to the engine's processes."""
    return hashlib.sha256(_bearer(scope)).hexdigest()


def _bearer(scope: Scope) -> bytes:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, key = header.partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""
