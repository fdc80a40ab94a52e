"""`/v1/streams`: makes, reads, changes and removes streams and their queries."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from stream_service.api.roles import role_of, stream_for
from stream_service.api.transfer import read_body, while_connected
from stream_service.app.backend import Backend
from stream_service.app.example_editor import ExampleEditor
from stream_service.app.stream_editor import Described, Preconditions, StreamEditor
from stream_service.queries.schemas import off_loop
from stream_service.queries.stream_spec import parse_edit, parse_query
from stream_service.storage.shares import Shares
from stream_service.validation import parse_json


def stream_routes(
    backend: Backend, editor: StreamEditor, examples: ExampleEditor, shares: Shares
) -> APIRouter:
    router = APIRouter(prefix="/v1/streams")

    def shown(stream: Described, request: Request) -> Described:
        return stream_for(role_of(request), stream | {"shared": stream["id"] in shares})

    @router.get("")
    async def list_streams(request: Request) -> dict[str, Any]:
        return {"streams": [shown(stream, request) for stream in await editor.describe_all()]}

    @router.put("/{stream_id}")
    async def put_stream(stream_id: str, request: Request) -> Response:
        written = parse_json(await read_body(request, backend.limits) or b"{}", "bad_stream")
        edit = await off_loop(parse_edit, written, backend.limits)
        return _reply(shown(await editor.put(stream_id, edit, _preconditions(request)), request))

    @router.get("/{stream_id}")
    async def get_stream(stream_id: str, request: Request) -> Response:
        return _reply(shown(await editor.describe(stream_id), request))

    @router.delete("/{stream_id}")
    async def delete_stream(stream_id: str, request: Request) -> Response:
        is_shared = stream_id in shares
        await editor.remove(stream_id, _preconditions(request))
        if is_shared:  # a stream that could not start tells no listener of its end
            await shares.revoke(stream_id)
        await examples.remove_stream(stream_id)
        return Response(status_code=204)

    @router.put("/{stream_id}/queries/{query_id}")
    async def put_query(stream_id: str, query_id: str, request: Request) -> Response:
        written = parse_json(await read_body(request, backend.limits), "bad_query")
        query = await off_loop(parse_query, written, query_id, backend.limits)
        stream = await editor.set_query(stream_id, query_id, query, _preconditions(request))
        return _reply(shown(stream, request))

    @router.delete("/{stream_id}/queries/{query_id}")
    async def delete_query(stream_id: str, query_id: str, request: Request) -> Response:
        stream = await editor.set_query(stream_id, query_id, None, _preconditions(request))
        await examples.remove(stream_id, query_id)
        return Response(status_code=204, headers=_etag_header(stream))

    @router.get("/{stream_id}/snapshot.jpg")
    async def snapshot(stream_id: str) -> Response:
        tag, jpeg = await backend.snapshot(stream_id)
        headers = {"Cache-Control": "no-store", "X-Frame": str(tag["frame"]), "X-Frame-Time": tag["time"]}
        return Response(jpeg, headers=headers, media_type="image/jpeg")

    @router.post("/{stream_id}/ask")
    async def ask(stream_id: str, request: Request) -> Response:
        written = parse_json(await read_body(request, backend.limits), "bad_query")
        query = await off_loop(parse_query, written, None, backend.limits)
        with backend.call():
            answer = await while_connected(request, backend.ask(stream_id, query))
        return JSONResponse(answer.result)

    return router


def _preconditions(request: Request) -> Preconditions:
    return Preconditions(request.headers.get("if-match"), request.headers.get("if-none-match"))


def _etag_header(stream: Described) -> dict[str, str]:
    return {"ETag": stream["etag"]} if stream["etag"] else {}


def _reply(stream: Described) -> Response:
    # The ETag covers the configuration but not the state or results, so the reply must not be cached.
    return JSONResponse(stream, headers={"Cache-Control": "no-store", **_etag_header(stream)})
