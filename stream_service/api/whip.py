"""`/v1/streams/{id}/whip`: WebRTC ingest by RFC 9725, without trickle ICE."""

from urllib.parse import urlsplit

from fastapi import APIRouter, HTTPException, Request, Response

from stream_service.api.transfer import flag, read_body
from stream_service.app.backend import Backend
from stream_service.app.stream_editor import StreamEditor

_SDP = "application/sdp"


def whip_routes(backend: Backend, editor: StreamEditor, public_url: str | None) -> APIRouter:
    router = APIRouter(prefix="/v1/streams/{stream_id}/whip")

    @router.post("")
    async def publish(stream_id: str, request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _SDP:
            raise HTTPException(415, f"the offer's Content-Type must be {_SDP}", {"Accept-Post": _SDP})
        offer = (await read_body(request, backend.limits)).decode(errors="replace")
        editor.check_started(stream_id)
        answer, session = await backend.accept_peer(stream_id, offer, flag(request, "takeover"))
        location = f"{_prefix(request, public_url)}/v1/streams/{stream_id}/whip/{session}"
        return Response(answer, 201, {"Location": location}, _SDP)

    @router.delete("/{session}")
    async def leave(stream_id: str, session: str) -> Response:
        await backend.end_peer(stream_id, session)
        return Response()

    @router.api_route("", methods=["GET", "OPTIONS"])
    @router.get("/{session}")
    async def discover() -> Response:
        return Response(status_code=204, headers={"Accept-Post": _SDP})

    return router


def _prefix(request: Request, public_url: str | None) -> str:
    """Returns the path under which a proxy serves the API, if this request came through that proxy."""
    public = urlsplit(public_url or "")
    is_proxied = "x-forwarded-for" in request.headers or request.url.hostname == public.hostname
    return public.path if is_proxied else ""
