"""`/v1/streams/{id}/results`: the history of a stream's answers, as JSON, as CSV, and summed for a chart."""

import math
import sqlite3
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import AfterValidator, Field

from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.storage.results import listing
from stream_service.storage.results.csv_format import HEADER, to_csv
from stream_service.storage.results.listing import ChangeSelection, Cursor
from stream_service.storage.results.rows import SECOND_US, to_microseconds
from stream_service.storage.results.summary import Chart, summarize
from stream_service.streams.manager import no_such_stream
from stream_service.validation import Document, Id, Integer, Time, validate

D = TypeVar("D", bound=Document)

_PAGE_ROWS, _MOST_PAGE_ROWS, _CSV_CHUNK_ROWS = 100, 1000, 500
_LONGEST_CHART = timedelta(days=93)


def _check_year(time: datetime) -> datetime:
    if not 1 < time.year < 9999:  # so that a day more or less is still a date
        raise ValueError("the year must be between 2 and 9998")
    return time


_Time = Annotated[Time, AfterValidator(_check_year)]


class _Listing(Document):
    """The parameters of the list."""

    query: Id | None = None
    since: _Time | None = None
    until: _Time | None = None
    limit: Integer | None = Field(default=None, ge=1)
    cursor: str | None = Field(default=None, pattern=r"^-?[0-9]{1,18}_[0-9]{1,18}$")
    order: Literal["newest", "oldest"] = "newest"
    format: Literal["json", "csv"] = "json"
    timezone: ZoneInfo | None = None

    def to_selection(self, stream_id: str) -> ChangeSelection:
        if self.format == "json" and (self.limit or 0) > _MOST_PAGE_ROWS:
            message = f"limit: a page has at most {_MOST_PAGE_ROWS} changes; format=csv has no limit"
            raise InputError("bad_request", message, param="limit")
        return ChangeSelection(
            stream=stream_id,
            query=self.query,
            since=to_microseconds(self.since) if self.since else None,
            until=to_microseconds(self.until) if self.until else None,
            oldest_first=self.order == "oldest",
            after=Cursor(*map(int, self.cursor.split("_"))) if self.cursor else None,
            limit=self.limit or _PAGE_ROWS,
            zone=self.timezone or UTC,
        )


class _Summary(Document):
    """The parameters of the summary."""

    query: Id
    since: _Time | None = None
    until: _Time | None = None
    buckets: Integer = Field(default=Chart.most_buckets, ge=1, le=1000)

    def to_chart(self, stream_id: str) -> Chart:
        now = datetime.now(UTC)
        until = self.until or now
        since = self.since or until - timedelta(days=1)
        if not timedelta() < until - since <= _LONGEST_CHART:
            message = f"since: it must be before `until`, by at most {_LONGEST_CHART.days} days"
            raise InputError("bad_request", message, param="since")
        return Chart(
            stream=stream_id,
            query=self.query,
            since=to_microseconds(since),
            until=to_microseconds(until),
            now=to_microseconds(now),
            offset=int((since.utcoffset() or timedelta()).total_seconds()) * SECOND_US,
            most_buckets=self.buckets,
        )


def _parameters(model: type[D], request: Request) -> D:
    return validate(
        model, {name: value for name, value in request.query_params.items() if value}, "bad_request"
    )


def _page(db: sqlite3.Connection, selection: ChangeSelection) -> dict[str, Any]:
    changes, end = listing.find(db, selection)
    return {"results": changes, "next": end and f"{end.time}_{end.series}"}


def _csv_chunk(db: sqlite3.Connection, selection: ChangeSelection) -> tuple[bytes, int, Cursor | None]:
    changes, end = listing.find(db, selection)
    return to_csv(changes), len(changes), end


def result_routes(front: Front) -> APIRouter:
    router, recorder = APIRouter(prefix="/v1/streams/{stream_id}/results"), front.results

    async def check_stream(stream_id: str) -> None:
        """A stream that has been removed is found for as long as it has a history."""
        await recorder.flush()
        is_known = stream_id in front.streams.summaries or stream_id in front.streams.stored
        if not (is_known or await recorder.file.select(listing.has_stream, stream_id)):
            raise no_such_stream(stream_id)

    async def json_reply(stream_id: str, work: Callable[..., dict[str, Any]], asked: object) -> Response:
        reply = await recorder.file.select(work, asked)
        return JSONResponse(reply | {"recording": recorder.is_recording(stream_id)})

    async def csv_chunks(selection: ChangeSelection, limit: int | None) -> AsyncIterator[bytes]:
        """Reads each chunk when the client has taken the last, and holds no lock in between."""
        header, left = HEADER, limit or math.inf
        while left:
            selection = replace(selection, limit=int(min(left, _CSV_CHUNK_ROWS)))
            text, rows, end = await recorder.file.select(_csv_chunk, selection)
            yield header + text
            header, left, selection = b"", left - rows if end else 0, replace(selection, after=end)

    @router.get("")
    async def list_results(stream_id: str, request: Request) -> Response:
        asked = _parameters(_Listing, request)
        selection = asked.to_selection(stream_id)
        await check_stream(stream_id)
        if asked.format == "json":
            return await json_reply(stream_id, _page, selection)
        # A fault of the file must show now, while the reply's status can still say so.
        await recorder.file.select(listing.find, replace(selection, limit=1))
        name = "-".join(filter(None, (stream_id, asked.query)))
        headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
        return StreamingResponse(csv_chunks(selection, asked.limit), headers=headers, media_type="text/csv")

    @router.delete("")
    async def erase_results(stream_id: str) -> Response:
        await check_stream(stream_id)
        await recorder.erase(stream_id)
        return Response(status_code=204)

    @router.get("/summary")
    async def summarize_results(stream_id: str, request: Request) -> Response:
        chart = _parameters(_Summary, request).to_chart(stream_id)
        await check_stream(stream_id)
        return await json_reply(
            stream_id, summarize, replace(chart, wording=recorder.wording(stream_id, chart.query))
        )

    return router
