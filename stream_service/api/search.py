"""`/v1/search`: search by meaning. And `/v1/moments`: the pictures that streams with `remember` keep."""

import hmac
import re
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.requests import HTTPConnection

from stream_service.api.alerts import is_signed_link
from stream_service.api.transfer import while_connected
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.storage.embeddings import Scope
from stream_service.streams.manager import no_such_stream
from stream_service.validation import Document, Id, Integer, Time, validate

MATCHES, MOST_MATCHES = 24, 200
_SIGNED_PATH = re.compile(r"/v1/moments/([0-9a-f]{32})/picture\.jpg")
_GONE = "there is no such moment; it may have passed the retention limits"


class SearchParameters(Document):
    """The parameters of `GET /v1/search`."""

    text: str
    stream: Id | None = None
    since: Time | None = None
    until: Time | None = None
    limit: Integer = Field(default=MATCHES, ge=1, le=MOST_MATCHES)

    @property
    def scope(self) -> Scope:
        return Scope(self.stream, *(time.timestamp() if time else None for time in (self.since, self.until)))


def is_signed(connection: HTTPConnection, front: Front) -> bool:
    """Returns whether a request follows a link that the service gave out, for a moment or an alert."""
    if not (path := _SIGNED_PATH.fullmatch(connection.scope["path"])):
        return is_signed_link(connection, front.alerts)
    given = connection.query_params.get("signature", "")
    return hmac.compare_digest(given.encode(), front.searcher.moment_signature(path[1]).encode())


def search_routes(front: Front) -> APIRouter:
    router, moments = APIRouter(prefix="/v1"), front.indexer.moments

    @router.get("/search")
    async def search(request: Request) -> dict[str, Any]:
        given = {name: value for name, value in request.query_params.items() if value}
        asked = validate(SearchParameters, given, "bad_request")
        found = await while_connected(request, front.searcher.find(asked.text, asked.scope, asked.limit))
        return {"matches": list(found.matches.values()), "unindexed": found.unindexed}

    @router.get("/search/model")
    async def search_model() -> dict[str, Any]:
        return await front.searcher.status()

    @router.api_route("/moments/{moment_id}/picture.jpg", methods=["GET", "HEAD"])
    async def picture(moment_id: str) -> Response:
        if not (jpeg := await moments.read(moments.picture, moment_id)):
            raise InputError("not_found", _GONE)
        return Response(jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg")

    @router.delete("/moments/{moment_id}")
    async def delete_moment(moment_id: str) -> Response:
        if not await moments.write(moments.delete, moment_id):
            raise InputError("not_found", _GONE)
        return Response(status_code=204)

    @router.delete("/streams/{stream_id}/moments")
    async def erase_moments(stream_id: str) -> Response:
        if not (await moments.write(moments.erase, stream_id) or stream_id in front.streams.summaries):
            raise no_such_stream(stream_id)
        return Response(status_code=204)

    return router
