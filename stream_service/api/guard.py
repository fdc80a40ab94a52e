"""The Host and Origin checks, which keep other sites in the user's browser away from the cameras."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_service.api.errors import refuse
from stream_service.errors import InputError
from stream_service.settings.model import Settings


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = _as_address(name)
    return address.is_loopback if address else name.lower() == "localhost"


class Guard:
    """Middleware that refuses a request with a foreign Host or Origin."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] != "lifespan" else None
        if refusal is None:
            return await self._app(scope, receive, send)
        return await refuse(InputError("forbidden", refusal), scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        """Returns why the request is refused, or None if it is allowed."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_our_name(host):
            return f"the Host {host[:200]!r} is not this service's; add it to allowed_hosts"
        # The port must match too, because another port on this machine is another site.
        ours = [f"http://{host}", f"https://{host}", *self._settings.origins]
        if origin is not None and origin.lower() not in ours:
            return f"the Origin {origin[:200]!r} is foreign; add it to allowed_origins"
        return None

    def _is_our_name(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        settings = self._settings
        if is_loopback(name) or name in settings.hosts:
            return True
        # On a network any IP address is accepted, because DNS rebinding needs a name.
        return not is_loopback(settings.bind_host) and _as_address(name) is not None
