"""`/v1/streams/{id}/share`, and the check of the token that it makes."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_service.api.errors import refuse
from stream_service.api.roles import ROLE, action_of, pattern_of
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.storage.shares import Shares
from stream_service.streams.manager import no_such_stream

NOT_SHARED = "this view is not shared, or no longer"

_PATHS = {
    "embed": "/embed/{id}",
    "overlay": "/v1/streams/{id}/overlay.mjpg",
    "snapshot": "/v1/streams/{id}/snapshot.jpg",
}
_OPENED = [pattern_of(f"GET {path}") for path in _PATHS.values()] + [pattern_of(f"WS {_PATHS['embed']}")]


def share_routes(front: Front, public_url: str | None) -> APIRouter:
    router, shares = APIRouter(prefix="/v1/streams/{stream_id}/share"), front.shares

    def check_exists(stream_id: str) -> None:
        if stream_id not in front.streams.summaries and stream_id not in front.streams.stored:
            raise no_such_stream(stream_id)

    @router.post("")
    async def share(stream_id: str, request: Request) -> Response:
        """Returns the stream's token and the addresses that it opens. A stream that has one keeps it."""
        check_exists(stream_id)
        status, token = 200 if stream_id in shares else 201, await shares.share(stream_id)
        base = public_url or str(request.base_url).rstrip("/")
        links = {name: f"{base}{path.format(id=stream_id)}?token={token}" for name, path in _PATHS.items()}
        return JSONResponse({"token": token, **links}, status, {"Cache-Control": "no-store"})

    @router.delete("")
    async def revoke(stream_id: str) -> Response:
        check_exists(stream_id)
        await shares.revoke(stream_id)
        return Response(status_code=204)

    return router


def token_of(connection: HTTPConnection) -> str | None:
    return connection.query_params.get("token")


class ShareCheck:
    """Middleware that admits a token's bearer as a guest, to the paths that the token opens.

    There the token alone decides, so that a revoked address is dead in its owner's browser too.
    """

    def __init__(self, app: ASGIApp, shares: Shares) -> None:
        self._app, self._shares = app, shares

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("query_string") or (token := token_of(connection := HTTPConnection(scope))) is None:
            return await self._app(scope, receive, send)

        async def send_without_referrer(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Referrer-Policy"] = "no-referrer"
            await send(message)

        if found := next(filter(None, (each.fullmatch(action_of(connection)) for each in _OPENED)), None):
            if not self._shares.opens(token, found["id"]):
                return await refuse(
                    InputError("unauthorized", NOT_SHARED), scope, receive, send_without_referrer
                )
            scope[ROLE] = "guest"
        return await self._app(scope, receive, send_without_referrer)
