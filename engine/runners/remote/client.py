"""Posts chat completions to a server, and turns each way in which that fails into a `CallError`.

The `openai` SDK is not used: it reads a reply of any size whole, and takes about twice the processor time.
"""

import asyncio
import ipaddress
import json
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.request import getproxies

import httpx

from engine.errors import cause
from engine.runners.remote.config import RemoteConfig
from engine.runners.remote.secret import without_key

MOST_REPLY_BYTES = 16 << 20
_MOST_QUOTED = 300  # characters of a server's text in an error
_CONNECT_S = 10.0


class CallError(Exception):
    """A call has no answer. The message names the cause, and holds neither the address nor the key."""


class UnreadableError(CallError):
    """The server has replied, but not with an answer to the question."""


class UnreachableError(CallError):
    """The connection could not be made, or broke."""


class StatusError(CallError):
    """The server has replied with an error. `details` is all that it said, and is never shown."""

    def __init__(self, message: str, status: int, details: str, retry_after_s: float | None) -> None:
        super().__init__(message)
        self.status, self.details, self.retry_after_s = status, details, retry_after_s


class ChatClient:
    """The connection to one server. It follows no redirect, which could take frames and key elsewhere."""

    def __init__(self, config: RemoteConfig) -> None:
        self._key = config.api_key
        base = httpx.URL(config.url)
        path = base.path.rstrip("/").removesuffix("/chat/completions") if base.path.strip("/") else "/v1"
        self._url = base.copy_with(path=f"{path}/chat/completions")
        headers = {"Accept-Encoding": "identity", "User-Agent": "vlmstream"}
        self._http = httpx.AsyncClient(
            headers=headers | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=None,  # the caller bounds the whole answer
            follow_redirects=False,
            trust_env=not _is_loopback(base.host),  # a proxy cannot reach this machine's own server
        )

    async def post(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        """Yields the reply, or each chunk of a streamed one. Closing the generator aborts the call."""
        try:
            async with self._http.stream("POST", self._url, json=body) as response:
                is_streamed = "text/event-stream" in response.headers.get("content-type", "")
                if response.is_success and is_streamed:
                    async for data in _events(response):
                        yield self._parse(data, response)
                    return
                data = b"".join([piece async for piece in _bounded(response)])
                if not response.is_success:
                    raise self._refusal(response.status_code, data.decode(errors="replace"), response)
                yield self._parse(data, response)
        except httpx.HTTPError as error:
            root: BaseException = error
            while root.__cause__ or root.__context__:  # httpx's own message is often empty
                root = root.__cause__ or root.__context__ or root
            raise self._unreachable(f"{type(error).__name__}: {str(error) or cause(root)}") from None

    async def connect(self) -> None:
        """Opens a connection and sends nothing. Raises UnreachableError. Behind a proxy, it does nothing."""
        if self._http.trust_env and getproxies().keys() & {self._url.scheme, "all"}:
            return
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        try:
            async with asyncio.timeout(_CONNECT_S):
                _, writer = await asyncio.open_connection(self._url.host, port, happy_eyeballs_delay=0.25)
        except (OSError, UnicodeError) as error:  # its message has the address
            raise self._unreachable(type(error).__name__) from None
        writer.close()

    async def close(self) -> None:
        await self._http.aclose()

    def quote(self, text: str) -> str:
        """Returns a server's text in one short line, without the key."""
        line = " ".join(without_key(text, self._key).split()).encode(errors="replace").decode()
        return line if len(line) <= _MOST_QUOTED else f"{line[:_MOST_QUOTED]} ..."

    def _unreachable(self, why: str) -> UnreachableError:
        return UnreachableError(f"the connection to the model's server failed ({self.quote(why)})")

    def _parse(self, data: bytes, response: httpx.Response) -> dict[str, Any]:
        text, reply = data.decode(errors="replace"), None
        with suppress(ValueError, RecursionError):
            reply = json.loads(text)
        if not isinstance(reply, dict):
            raise UnreadableError(f"the model's server sent no chat completion, but: {self.quote(text)!r}")
        match reply:  # once a reply has begun, its status cannot change, so the error holds the true one
            case {"error": error} | {"choices": [{"error": error}, *_]} if error:
                code = str(error.get("code")) if isinstance(error, dict) else ""
                status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 500
                raise self._refusal(status, json.dumps({"error": error}), response)
        return reply

    def _refusal(self, status: int, text: str, response: httpx.Response) -> StatusError:
        said = self.quote(details := _error_message(text))
        is_bad_key = status == 400 and re.search("api.?key", details, re.IGNORECASE)  # from Gemini and xAI
        if status in (401, 403) or is_bad_key:  # some servers quote a part of the key
            said = "check its api_key" if self._key else "it needs an api_key"
        elif 300 <= status < 400:
            said = "a redirect is not followed, so give the final address as its url"
        elif status == 404:
            said += " (check the model's name, and that its url ends in /v1)"
        message = f"the model's server answered {status}: {said.strip() or 'it gave no cause'}"
        retry_after_s = _retry_after_s(response.headers.get("retry-after", ""))
        return StatusError(message, 401 if is_bad_key else status, details, retry_after_s)


async def _bounded(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for piece in response.aiter_bytes():
        if (size := size + len(piece)) > MOST_REPLY_BYTES:
            raise UnreadableError(f"the reply of the model's server is over {MOST_REPLY_BYTES >> 20} MB")
        yield piece


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yields the data of each server-sent event. Unlike `aiter_lines`, it bounds a line's length."""
    rest = b""
    async for piece in _bounded(response):
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                yield data


def _error_message(text: str) -> str:
    """Returns the message in an error's body, in any of the shapes that servers give it."""
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case [dict(only)]:  # Gemini
                return _error_message(json.dumps(only))
            case {"error": {"metadata": {"raw": raw}}} if raw:  # OpenRouter passes on its provider's body
                return _error_message(raw if isinstance(raw, str) else json.dumps(raw))
            case {"error": {"message": str(message), "param": str(param)}} if param not in message:
                return f"{param}: {message}"
            case {"error": {"message": str(message)} | str(message)} | {"message": str(message)}:
                return message
    return text


def _retry_after_s(header: str) -> float | None:
    """Returns the wait that a Retry-After asks for, in seconds or as a date."""
    with suppress(ValueError):
        return max(float(header), 0.0) if math.isfinite(float(header)) else None
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0.0)
    return None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
