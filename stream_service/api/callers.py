"""Tells callers apart, so that a call reuses only the work of the same caller's earlier calls."""

import hashlib
from collections.abc import Sequence

from starlette.requests import HTTPConnection

from engine import Branch
from stream_service.scheduling.calls import Part
from stream_service.settings.model import Settings
from stream_service.sources.frame import LocalImage

_KEY_HEADERS = ("authorization", "x-moondream-auth")
_FORWARDING_HEADERS = ("forwarded", "x-forwarded", "via", "x-real-ip", "true-client-ip", "cf-connecting-ip")


def caller_of(request: HTTPConnection, settings: Settings) -> str | None:
    """Returns what identifies a request's sender, or None if its call must not reuse earlier work.

    Behind a proxy many people may share one key and one address, so there a caller must name itself.
    """
    headers = request.headers
    name = headers.get("x-session", "")
    is_proxied = settings.public_url or any(header.startswith(_FORWARDING_HEADERS) for header in headers)
    if settings.exact or name.lower() == "none" or not request.client or (is_proxied and not name):
        return None
    return repr((request.client.host, name, [headers.get(header) for header in _KEY_HEADERS]))


def session_key(caller: str | None, parts: Sequence[Part], branch: Branch) -> str | None:
    """Returns a key that is the same for a caller's calls that ask the same of different images.

    It is a digest, so that no API key or long prompt stays in memory.
    """
    if caller is None:
        return None
    outline = [None if isinstance(part, LocalImage) else part for part in parts]
    asked = (caller, outline, branch.prompt, branch.caption, branch.constraint)
    return hashlib.sha256(repr(asked).encode()).hexdigest()
