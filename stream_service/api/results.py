"""`/v1/streams/{id}/results` and `visits`: a stream's history, as JSON, as CSV, and summed for a chart."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, Field

from stream_service.api.downloads import Download, csv_headers, paged_csv, parameters
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.storage.results import listing
from stream_service.storage.results.csv_format import CsvFormat
from stream_service.storage.results.listing import ChangeSelection, Cursor
from stream_service.storage.results.rows import SECOND_US, to_microseconds
from stream_service.storage.results.sheets import HOUR_COLUMNS, VISIT_COLUMNS, hour_rows, visit_row
from stream_service.storage.results.summary import Chart, summarize
from stream_service.streams.manager import no_such_stream
from stream_service.validation import Id, Integer, Time

_Page = tuple[Sequence[object], Cursor | None]
_Find = Callable[[sqlite3.Connection, ChangeSelection], _Page]

_PAGE_ROWS, _MOST_PAGE_ROWS = 100, 1000
_LONGEST_CHART = timedelta(days=93)


def _check_year(time: datetime) -> datetime:
    if not 1 < time.year < 9999:  # so that a day more or less is still a date
        raise ValueError("the year must be between 2 and 9998")
    return time


_Time = Annotated[Time, AfterValidator(_check_year)]


class HistoryListing(Download):
    """The parameters of the lists."""

    query: Id | None = None
    since: _Time | None = None
    until: _Time | None = None
    limit: Integer | None = Field(default=None, ge=1)
    cursor: str | None = Field(default=None, pattern=r"^-?[0-9]{1,18}_[0-9]{1,18}$")
    order: Literal["newest", "oldest"] = "newest"

    def to_selection(self, stream_id: str) -> ChangeSelection:
        self.check_page(self.limit, _MOST_PAGE_ROWS)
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


class Summing(Download):
    """The parameters of the summary."""

    query: Id
    since: _Time | None = None
    until: _Time | None = None
    buckets: Integer = Field(default=Chart.most_buckets, ge=1, le=1000)

    def to_chart(self, stream_id: str, zone: tzinfo | None) -> Chart:
        now = datetime.now(UTC)
        until = self.until or now
        since = self.since or until - timedelta(days=1)
        if not timedelta() < until - since <= _LONGEST_CHART:
            message = f"since: it must be before `until`, by at most {_LONGEST_CHART.days} days"
            raise InputError("bad_request", message, param="since")
        if self.format == "csv":  # a sheet has no rows for the future
            until = min(until, max(now, since))
        if self.format == "csv" or self.timezone:
            since = since.astimezone(self.timezone or zone)
        return Chart(
            stream=stream_id,
            query=self.query,
            since=to_microseconds(since),
            until=to_microseconds(until),
            now=to_microseconds(now),
            offset=int((since.utcoffset() or timedelta()).total_seconds()) * SECOND_US,
            most_buckets=self.buckets,
        )


def result_routes(front: Front, zone: tzinfo | None = None) -> APIRouter:
    """`zone` is that of spreadsheets whose request names none. None is the machine's."""
    router, recorder = APIRouter(prefix="/v1/streams/{stream_id}"), front.results

    async def check_stream(stream_id: str) -> None:
        """A stream that has been removed is found for as long as it has a history."""
        await recorder.flush()
        is_known = stream_id in front.streams.summaries or stream_id in front.streams.stored
        if not (is_known or await recorder.file.select(listing.has_stream, stream_id)):
            raise no_such_stream(stream_id)

    def json_reply(stream_id: str, reply: dict[str, Any]) -> Response:
        return JSONResponse(reply | {"recording": recorder.is_recording(stream_id)})

    async def page(find: _Find, selection: ChangeSelection, name: str) -> Response:
        found, end = await recorder.file.select(find, selection)
        return json_reply(selection.stream, {name: found, "next": end and f"{end.time}_{end.series}"})

    async def chunk(find: _Find, selection: ChangeSelection, after: Cursor | None, limit: int) -> _Page:
        following = replace(selection, after=after or selection.after, limit=limit)
        return await recorder.file.select(find, following)

    @router.get("/results")
    async def list_results(stream_id: str, request: Request) -> Response:
        asked = parameters(HistoryListing, request)
        selection = asked.to_selection(stream_id)
        await check_stream(stream_id)
        if asked.format == "json":
            return await page(listing.find, selection, "results")
        table, find = CsvFormat(separator=asked.separator), partial(chunk, listing.find, selection)
        return await paged_csv(table, find, dict, asked.limit, (stream_id, asked.query))

    @router.get("/visits")
    async def list_visits(stream_id: str, request: Request) -> Response:
        asked = parameters(HistoryListing, request)
        selection = asked.to_selection(stream_id)
        await check_stream(stream_id)
        if asked.format == "json":
            return await page(listing.find_visits, selection, "visits")
        table, find = asked.sheet(VISIT_COLUMNS), partial(chunk, listing.find_visits, selection)
        to_row = partial(visit_row, zone=asked.timezone or zone)
        return await paged_csv(table, find, to_row, asked.limit, (stream_id, asked.query, "visits"))

    @router.delete("/results")
    async def erase_results(stream_id: str) -> Response:
        await check_stream(stream_id)
        await recorder.erase(stream_id)
        return Response(status_code=204)

    @router.get("/results/summary")
    async def summarize_results(stream_id: str, request: Request) -> Response:
        asked = parameters(Summing, request)
        chart, of_query = asked.to_chart(stream_id, zone), (stream_id, asked.query)
        await check_stream(stream_id)
        chart = replace(chart, wording=recorder.wording(*of_query), has_line=recorder.has_line(*of_query))
        summary = await recorder.file.select(summarize, chart)
        if asked.format == "json":
            return json_reply(stream_id, summary)
        table, rows = asked.sheet(HOUR_COLUMNS), hour_rows(summary, asked.timezone or zone)
        return Response(table.header + table.lines(rows), headers=csv_headers(*of_query, "hours"))

    return router
