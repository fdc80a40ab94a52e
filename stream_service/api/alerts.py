"""`/v1/alerts`: the history of alerts, and their images."""

import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field
from starlette.requests import HTTPConnection

from stream_service.api.downloads import Download, paged_csv, parameters
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.storage.alerts import AlertStore
from stream_service.storage.history import AlertSearch, Cursor, ListedAlert
from stream_service.storage.results.sheets import ALERT_COLUMNS, alert_row
from stream_service.validation import Document, Id, Integer, Time

_SIGNED_PATH = re.compile(r"/v1/alerts/([0-9a-f]{32})/(snapshot\.jpg|picture\.jpg|clip)")


class Filters(Document):
    """The parameters that choose alerts."""

    stream: Id | None = None
    query: Id | None = None
    since: Time | None = None
    until: Time | None = None
    search: str = Field(default="", max_length=200)
    rejected: bool = False
    limit: Integer = Field(default=50, ge=1, le=500)
    cursor: str | None = Field(default=None, pattern=r"^-?[0-9]{1,12}\.[0-9]{1,20}_[0-9]{1,18}$")

    def to_search(self) -> AlertSearch:
        since, until = (time.timestamp() if time else None for time in (self.since, self.until))
        time, _, number = (self.cursor or "").partition("_")
        return AlertSearch(
            stream=self.stream,
            query=self.query,
            since=since,
            until=until,
            text=self.search,
            rejected=self.rejected,
            after=(float(time), int(number)) if self.cursor else None,
            limit=self.limit,
        )


class AlertListing(Filters, Download):
    """The parameters of `GET /v1/alerts`."""

    limit: Integer = Field(default=50, ge=1)


def is_signed_link(connection: HTTPConnection, store: AlertStore) -> bool:
    if not (path := _SIGNED_PATH.fullmatch(connection.scope["path"])):
        return False
    given = connection.query_params.get("signature", "")
    return hmac.compare_digest(given.encode(), store.signature(path[1], path[2]).encode())


def alert_routes(front: Front, zone: tzinfo | None = None) -> APIRouter:
    """`zone` is that of a spreadsheet whose request names none. None is the machine's."""
    router, store = APIRouter(prefix="/v1/alerts"), front.alerts

    @router.get("")
    async def list_alerts(request: Request) -> Response:
        asked = parameters(AlertListing, request)
        asked.check_page(asked.limit, 500)
        search = asked.to_search()
        if asked.format == "json":
            alerts, end = await store.find(search)
            return JSONResponse({"alerts": alerts, "next": end and f"{end[0]!r}_{end[1]}"})

        async def find(after: Cursor | None, limit: int) -> tuple[list[ListedAlert], Cursor | None]:
            return await store.find(replace(search, after=after or search.after, limit=limit))

        limit = asked.limit if "limit" in asked.model_fields_set else None
        to_row, names = partial(alert_row, zone=asked.timezone or zone), (asked.stream, asked.query, "alerts")
        return await paged_csv(asked.sheet(ALERT_COLUMNS), find, to_row, limit, names)

    @router.get("/streams")
    async def list_streams_with_alerts() -> dict[str, Any]:
        return {"streams": await store.streams()}

    @router.delete("/{alert_id}")
    async def delete_alert(alert_id: str) -> Response:
        await front.delete_alert(alert_id)
        return Response(status_code=204)

    @router.api_route("/{alert_id}/snapshot.jpg", methods=["GET", "HEAD"])
    async def snapshot(alert_id: str) -> Response:
        return await _image(store.snapshot, alert_id)

    @router.api_route("/{alert_id}/picture.jpg", methods=["GET", "HEAD"])
    async def picture(alert_id: str) -> Response:
        return await _image(store.picture, alert_id)

    return router


async def _image(read: Callable[[str], Awaitable[bytes | None]], alert_id: str) -> Response:
    if not (re.fullmatch("[0-9a-f]{32}", alert_id) and (jpeg := await read(alert_id))):
        raise InputError("not_found", "there is no such picture; it may have passed the retention limits")
    return Response(jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg")
