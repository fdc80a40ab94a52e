"""Who a caller is, what a viewer may do, and what is kept from all but the owner."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from starlette.requests import HTTPConnection
from starlette.routing import compile_path

from stream_service.errors import InputError

# The owner has `api_key`, or the service has no key. A guest has a link, or is on a path that needs no key.
Role = Literal["owner", "viewer", "guest"]
ROLE = "vlmstream.role"  # its key in a request's scope

# Whatever is not listed is closed to viewers. GET includes HEAD, and `SEND TYPE` opens a socket's message.
OPEN_TO_VIEWERS = (
    "GET /",
    "GET /static/{file:path}",
    "GET /healthz",
    "GET /metrics",
    "POST /v1/session",
    "DELETE /v1/session",
    "POST /mcp",  # which offers a viewer only the tools that read
    "GET /v1/models",
    "GET /v1/mode",
    "GET /v1/arming",
    "GET /v1/streams",
    "GET /v1/streams/{id}",
    "GET /v1/streams/{id}/snapshot.jpg",
    "GET /v1/streams/{id}/overlay.mjpg",
    "GET /embed/{id}",
    "WS /embed/{id}",
    "WS /v1/streams/{id}/ws",
    "WS /v1/streams/{id}/preview",
    "GET /v1/streams/{id}/results",
    "GET /v1/streams/{id}/results/summary",
    "GET /v1/streams/{id}/visits",
    "GET /v1/streams/{id}/queries/{query}/examples",
    "GET /v1/streams/{id}/queries/{query}/examples/{example}",
    "GET /v1/streams/{id}/queries/{query}/frames/{frame}",
    "GET /v1/examples",
    "GET /v1/alerts",
    "GET /v1/alerts/streams",
    "GET /v1/alerts/{id}/snapshot.jpg",
    "GET /v1/alerts/{id}/picture.jpg",
    "GET /v1/alerts/{id}/clip",
    "GET /v1/search",
    "GET /v1/search/model",
    "GET /v1/moments/{id}/picture.jpg",
    "GET /openapi.json",
)


def role_of(connection: HTTPConnection) -> Role:
    """Returns the role of a request's or a socket's caller."""
    role: Role = connection.scope[ROLE]
    return role


def action_of(connection: HTTPConnection) -> str:
    """Returns a request or a socket as `OPEN_TO_VIEWERS` would name it."""
    method = connection.scope.get("method", "WS")
    return f"{'GET' if method == 'HEAD' else method} {connection.scope['path']}"


def pattern_of(action: str) -> re.Pattern[str]:
    """Returns the pattern of an action such as `GET /v1/streams/{id}`, with a group for each placeholder."""
    method, path = action.split()
    return re.compile(f"{method} {compile_path(path)[0].pattern.removeprefix('^')}")


_OPEN = [pattern_of(action) for action in OPEN_TO_VIEWERS]


def check_allowed(role: Role, action: str) -> None:
    """Raises InputError if a viewer does what is not open to viewers."""
    if role == "viewer" and not any(pattern.fullmatch(action) for pattern in _OPEN):
        raise InputError(
            "forbidden", f"the viewer's key only reads and watches; {action[:200]} needs api_key"
        )


def stream_for(role: Role, stream: dict[str, Any]) -> dict[str, Any]:
    """Returns a described stream as this role may see it. A `reason` may name the source's address."""
    if role == "owner":
        return stream
    return stream | dict.fromkeys(("source", "username", "has_password", "verify_tls", "reason"))


def event_for(role: Role, event: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns a stream's event as this role may see it."""
    return event if role == "owner" or event["type"] != "status" else {**event, "reason": None}


def error_for(role: Role, error: InputError) -> InputError:
    """Returns an error as this role may see it. `offline` quotes a stream's `reason`."""
    if role == "owner" or error.code != "offline":
        return error
    return InputError("offline", "the stream has no picture just now")
