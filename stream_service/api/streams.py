"""`/v1/streams`: make, read and remove streams."""

from typing import Any

from fastapi import APIRouter, Request, Response

from stream_service.app.backend import Backend
from stream_service.app.front import Front
from stream_service.limits import Limits
from stream_service.queries.spec import parse_stream
from stream_service.validation import parse_json


def stream_routes(backend: Backend, front: Front) -> APIRouter:
    router = APIRouter(prefix="/v1/streams")

    @router.get("")
    async def list_streams() -> dict[str, Any]:
        return {"streams": await backend.describe_all()}

    @router.put("/{stream_id}")
    async def put_stream(stream_id: str, request: Request) -> dict[str, Any]:
        written = parse_json(await read_body(request, backend.limits) or b"{}", "bad_stream")
        return await front.put(backend, stream_id, parse_stream(written, backend.limits))

    @router.get("/{stream_id}")
    async def get_stream(stream_id: str) -> dict[str, Any]:
        return await backend.describe(stream_id)

    @router.delete("/{stream_id}")
    async def delete_stream(stream_id: str) -> Response:
        await front.remove(backend, stream_id)
        return Response(status_code=204)

    @router.get("/{stream_id}/snapshot.jpg")
    async def snapshot(stream_id: str) -> Response:
        tag, jpeg = await backend.snapshot(stream_id)
        headers = {"Cache-Control": "no-store", "X-Frame": str(tag["frame"]), "X-Frame-Time": tag["time"]}
        return Response(jpeg, headers=headers, media_type="image/jpeg")

    return router


async def read_body(request: Request, limits: Limits, limit: str = "max_json_bytes") -> bytes:
    limits.enforce(limit, int(request.headers.get("content-length", 0)), "bytes in the body")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        limits.enforce(limit, len(body), "bytes in the body")
    return bytes(body)
