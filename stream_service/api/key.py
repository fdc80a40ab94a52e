"""The owner's and the viewer's key, and the cookie that the page trades one for."""

import hmac
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from pydantic import SecretStr
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_service.api.errors import refuse
from stream_service.api.roles import ROLE, Role, action_of, check_allowed, role_of
from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.sessions import SignedOut
from stream_service.tasks import first_to_end

COOKIE_LIFE_S = 30 * 24 * 3600


class Key:
    """One key. A cookie is its expiry time and a random part, signed with the key."""

    def __init__(self, secret: str, port: int, signed_out: SignedOut) -> None:
        self.cookie_name = f"vlmstream_{port}"  # browsers share cookies between ports
        self._secret, self._signed_out = secret.encode(), signed_out

    def new_cookie(self) -> str:
        return self._signed(f"{int(time.time()) + COOKIE_LIFE_S}-{secrets.token_hex(8)}")

    async def sign_out(self, connection: HTTPConnection) -> None:
        """Ends a request's cookie, and so every copy of it. Raises InputError."""
        if self.is_in_cookie(connection):
            await self._signed_out.add(cookie := connection.cookies[self.cookie_name], _expiry(cookie))

    async def until_signed_out(self, connection: HTTPConnection) -> bool:
        await self._signed_out.wait_for(connection.cookies[self.cookie_name])
        return True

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


def check_viewer_key(settings: Settings) -> None:
    """Raises InputError if `viewer_key` would give a viewer everything."""
    if settings.viewer_key and not settings.api_key:
        raise InputError("bad_settings", "viewer_key needs api_key: without that, everyone may do everything")
    if settings.viewer_key and settings.viewer_key == settings.api_key:
        raise InputError("bad_settings", "viewer_key must differ from api_key")


def keys_of(settings: Settings, signed_out: SignedOut) -> dict[Role, Key]:
    given: dict[Role, SecretStr | None] = {"owner": settings.api_key, "viewer": settings.viewer_key}
    return {
        role: Key(key.get_secret_value(), settings.port, signed_out) for role, key in given.items() if key
    }


class KeyCheck:
    """Middleware that gives each caller a role, and refuses what that role may not do.

    It asks for a key everywhere but on the page's files, `/healthz` and signed links.
    """

    def __init__(
        self, app: ASGIApp, keys: dict[Role, Key], is_signed: Callable[[HTTPConnection], bool]
    ) -> None:
        self._app = app
        self._is_signed = is_signed
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and ROLE not in scope:  # a share token has given one already
            try:
                scope[ROLE] = self._role(connection := HTTPConnection(scope))
                check_allowed(scope[ROLE], action_of(connection))
            except InputError as error:
                return await refuse(error, scope, receive, send)
            is_endless = scope["type"] == "websocket" or scope["path"].endswith(".mjpg")
            if is_endless and (key := self._keys.get(scope[ROLE])) and not key.is_in_headers(connection):
                return await self._serve_while_signed_in(key, connection, receive, send)
        return await self._app(scope, receive, send)

    async def _serve_while_signed_in(
        self, key: Key, connection: HTTPConnection, receive: Receive, send: Send
    ) -> None:
        """Ends a socket or a live picture when its cookie is signed out, since it would never ask again."""

        async def serve() -> bool:
            await self._app(connection.scope, receive, send)
            return False

        if await first_to_end(serve(), key.until_signed_out(connection)):
            is_socket = connection.scope["type"] == "websocket"
            with suppress(RuntimeError, OSError):  # it was closed meanwhile
                await send(
                    {"type": "websocket.close", "code": 1008} if is_socket else {"type": "http.response.body"}
                )

    def _role(self, connection: HTTPConnection) -> Role:
        if not self._keys:
            return "owner"
        if self._is_signed(connection):
            return "guest"
        for is_given in (Key.is_in_headers, Key.is_in_cookie):  # in this order, to sign in with another key
            for role, key in self._keys.items():
                if is_given(key, connection):
                    return role
        path: str = connection.scope["path"]
        if path in ("/", "/healthz") or path.startswith("/static/"):
            return "guest"
        message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
        raise InputError("unauthorized", message)


def session_routes(keys: dict[Role, Key]) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/session")
    async def sign_in(request: Request) -> Response:
        """Sets the cookie for a caller who sent the key. One who has only a cookie gets no new one."""
        response = Response(status_code=204, headers={"X-Role": role_of(request)})
        if (key := keys.get(role_of(request))) and key.is_in_headers(request):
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
        for key in keys.values():
            await key.sign_out(request)
        if keys:
            response.delete_cookie(keys["owner"].cookie_name, httponly=True, samesite="strict")
        return response

    return router
