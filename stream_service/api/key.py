"""The API key, and the cookie that the page trades it for."""

import hmac
import re
import secrets
import time
from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_service.api.errors import refuse
from stream_service.errors import InputError
from stream_service.storage.sessions import SignedOut

COOKIE_LIFE_S = 30 * 24 * 3600


class Key:
    """The API key. A cookie is its expiry time and a random part, signed with the key."""

    def __init__(self, secret: str, port: int, signed_out: SignedOut) -> None:
        self.cookie_name = f"vlmstream_{port}"  # browsers share cookies between ports
        self._secret, self._signed_out = secret.encode(), signed_out

    def new_cookie(self) -> str:
        return self._signed(f"{int(time.time()) + COOKIE_LIFE_S}-{secrets.token_hex(8)}")

    async def sign_out(self, connection: HTTPConnection) -> None:
        """Ends a request's cookie, and so every copy of it. Raises InputError."""
        if self.is_in_cookie(connection):
            await self._signed_out.add(cookie := connection.cookies[self.cookie_name], _expiry(cookie))

    def _signed(self, text: str) -> str:
        return f"{text}.{hmac.new(self._secret, f'cookie {text}'.encode(), 'sha256').hexdigest()}"

    def is_in_headers(self, connection: HTTPConnection) -> bool:
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        given = [token if scheme.lower() == "bearer" else "", connection.headers.get("x-moondream-auth", "")]
        return any(hmac.compare_digest(text.strip().encode(), self._secret) for text in given)

    def is_in_cookie(self, connection: HTTPConnection) -> bool:
        cookie = connection.cookies.get(self.cookie_name, "")
        is_ours = hmac.compare_digest(cookie.encode(), self._signed(cookie.partition(".")[0]).encode())
        return is_ours and _expiry(cookie) > time.time() and cookie not in self._signed_out


def _expiry(cookie: str) -> int:
    return int(re.split("[-.]", cookie)[0])


class KeyCheck:
    """Middleware that asks for the key everywhere but on the page's files, `/healthz` and signed links."""

    def __init__(self, app: ASGIApp, key: Key, is_signed: Callable[[HTTPConnection], bool]) -> None:
        self._app = app
        self._is_signed = is_signed
        self._key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._admits(HTTPConnection(scope)):
            return await self._app(scope, receive, send)
        message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
        return await refuse(InputError("unauthorized", message), scope, receive, send)

    def _admits(self, connection: HTTPConnection) -> bool:
        path: str = connection.scope["path"]
        is_open = path in ("/", "/healthz") or path.startswith("/static/") or self._is_signed(connection)
        return is_open or self._key.is_in_headers(connection) or self._key.is_in_cookie(connection)


def session_routes(key: Key | None) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/session")
    async def sign_in(request: Request) -> Response:
        """Sets the cookie for a caller who sent the key. One who has only a cookie gets no new one."""
        response = Response(status_code=204)
        if key and key.is_in_headers(request):
            response.set_cookie(
                key.cookie_name,
                key.new_cookie(),
                max_age=COOKIE_LIFE_S,
                httponly=True,
                samesite="strict",
                secure=request.url.scheme == "https",
            )
        return response

    @router.delete("/v1/session")
    async def sign_out(request: Request) -> Response:
        response = Response(status_code=204)
        if key:
            await key.sign_out(request)
            response.delete_cookie(key.cookie_name, httponly=True, samesite="strict")
        return response

    return router
