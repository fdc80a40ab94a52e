"""A stream's picture with its answers drawn on it: as MJPEG, and as a page to embed."""

from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from starlette.requests import HTTPConnection

from stream_service.api.overlay_feeds import OverlayFeeds
from stream_service.api.page import PageFiles, content_policy
from stream_service.api.sharing import token_of
from stream_service.api.transfer import LIVE_HEADERS, until_closed
from stream_service.app.backend import Backend
from stream_service.app.front import Front
from stream_service.overlays.live import notice_like
from stream_service.sources.threads import in_thread
from stream_service.streams.manager import no_such_stream
from stream_service.tasks import first_to_end

_MJPEG = "multipart/x-mixed-replace; boundary=frame"
_PART = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"


def overlay_routes(backend: Backend, front: Front, files: PageFiles, origins: list[str]) -> APIRouter:
    router, feeds = APIRouter(), OverlayFeeds(backend, front.streams.summaries)

    def check_runs(stream_id: str) -> None:
        if stream_id not in front.streams.summaries:
            raise no_such_stream(stream_id)

    async def pictures(viewer: HTTPConnection, stream_id: str) -> AsyncIterator[bytes]:
        """Yields JPEGs until the stream or the token ends, and then covers the last with a notice."""
        token, shown = token_of(viewer), None
        while (jpeg := await feeds.next_picture(stream_id)) and (
            token is None or front.shares.opens(token, stream_id)
        ):
            yield (shown := jpeg)
        if shown:
            yield (last := await in_thread(notice_like, shown, "This view has ended"))
            yield last  # a browser shows a picture only once the next has begun

    @router.api_route("/v1/streams/{stream_id}/overlay.mjpg", methods=["GET", "HEAD"])
    async def overlay(stream_id: str, request: Request) -> Response:
        check_runs(stream_id)
        parts = (_PART % (len(jpeg), jpeg) async for jpeg in pictures(request, stream_id))
        return StreamingResponse(parts if request.method == "GET" else (), 200, LIVE_HEADERS, _MJPEG)

    @router.api_route("/embed/{stream_id}", methods=["GET", "HEAD"])
    async def embed(stream_id: str, request: Request) -> Response:
        check_runs(stream_id)
        response = await files.get_response("embed/index.html", request.scope)
        response.headers.update(content_policy(None if token_of(request) else ["'self'", *origins]))
        return response

    @router.websocket("/embed/{stream_id}")
    async def embedded_pictures(socket: WebSocket, stream_id: str) -> None:
        """Feeds that page. An `<img>` does not report its stream's end, and a browser loads only six."""

        async def send() -> None:
            async for jpeg in pictures(socket, stream_id):
                await socket.send_bytes(jpeg)
            await socket.close()

        await socket.accept()
        with suppress(WebSocketDisconnect):
            await first_to_end(until_closed(socket), send())

    return router
