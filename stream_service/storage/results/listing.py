"""Lists stored changes and visits by the page. These functions block, and belong to the file's thread."""

import heapq
import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple, TypeVar

from typing_extensions import TypedDict

from stream_service.events import VisitEvent, time_as_text
from stream_service.storage.results.rows import GAP, SKIPPED, ChangeRow, Content, Series, microseconds_as_text

T = TypeVar("T")

_PAGE_BYTES = 500_000  # a page ends early at this size, since one value may be a thousand boxes
_NEVER = 2**62


class Cursor(NamedTuple):
    """The place of a page's last change."""

    time: int
    series: int


class ListedChange(TypedDict):
    time: str
    pts: float | None
    stream: str
    query: str
    value: Any
    probability: float | None
    count: int | None
    gap: bool
    skipped: bool
    prompt: str | None


@dataclass(frozen=True, kw_only=True)
class ChangeSelection:
    """Which changes or visits to list."""

    stream: str
    query: str | None = None
    since: int | None = None
    until: int | None = None  # the first time that is left out
    oldest_first: bool = False
    after: Cursor | None = None
    limit: int = 100
    zone: tzinfo = UTC  # in which times are given


def has_stream(db: sqlite3.Connection, stream_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM series WHERE stream = ?", (stream_id,)).fetchone())


def find_series(db: sqlite3.Connection, series: Series) -> int | None:
    test = "stream = ? AND query = ? AND kind IS ? AND prompt IS ? AND content = ?"
    found = db.execute(f"SELECT id FROM series WHERE {test}", series).fetchone()
    return int(found[0]) if found else None


def find(db: sqlite3.Connection, selection: ChangeSelection) -> tuple[list[ListedChange], Cursor | None]:
    """Returns a page of changes, and where the next page begins if there is one."""
    return _page(db, selection, Content.ANSWERS, _listed)


def find_visits(db: sqlite3.Connection, selection: ChangeSelection) -> tuple[list[VisitEvent], Cursor | None]:
    """Like `find`, for visits. They go by the time of their end."""
    return _page(db, selection, Content.VISITS, _listed_visit)


def _page(
    db: sqlite3.Connection, selection: ChangeSelection, content: Content, listed: Callable[..., T]
) -> tuple[list[T], Cursor | None]:
    statement = (
        "SELECT id, query, prompt, worded_since FROM series "
        "WHERE stream = ? AND query = ifnull(?, query) AND content = ?"
    )
    queries = {
        key: rest for key, *rest in db.execute(statement, (selection.stream, selection.query, content))
    }
    page: list[T] = []
    size, last = 0, None
    with ExitStack() as stack:
        each: list[Iterator[Any]] = [
            stack.enter_context(closing(_rows_of(db, series_id, selection))) for series_id in queries
        ]
        for series_id, *fields in heapq.merge(
            *each, key=lambda found: (found[1], found[0]), reverse=not selection.oldest_first
        ):
            if len(page) == selection.limit or size > _PAGE_BYTES:
                return page, last
            row = ChangeRow(*fields)
            page.append(listed(selection, row, *queries[series_id]))
            size, last = size + row.size, Cursor(row.time, series_id)
    return page, None


def _rows_of(db: sqlite3.Connection, series_id: int, selection: ChangeSelection) -> sqlite3.Cursor:
    since = -_NEVER if selection.since is None else selection.since
    until = _NEVER if selection.until is None else selection.until
    if (after := selection.after) and selection.oldest_first:
        since = max(since, after.time + (series_id <= after.series))
    elif after:
        until = min(until, after.time + (series_id < after.series))
    statement = "SELECT * FROM changes WHERE series = ? AND time >= ? AND time < ? ORDER BY time"
    return db.execute(statement if selection.oldest_first else f"{statement} DESC", (series_id, since, until))


def _listed(
    selection: ChangeSelection, row: ChangeRow, query_id: str, prompt: str | None, since: int
) -> ListedChange:
    return {
        "time": microseconds_as_text(row.time, selection.zone),
        "pts": row.pts,
        "stream": selection.stream,
        "query": query_id,
        "value": row.value and json.loads(row.value),
        "probability": row.probability,
        "count": row.objects,
        "gap": row.mark == GAP,
        "skipped": row.mark == SKIPPED,
        "prompt": prompt if row.time >= since else None,
    }


def _listed_visit(
    selection: ChangeSelection, row: ChangeRow, query_id: str, prompt: str | None, _: int
) -> VisitEvent:
    of_series = {"type": "visit", "stream": selection.stream, "query": query_id, "prompt": prompt}
    visit: VisitEvent = of_series | json.loads(row.value or "{}")
    visit["entered"], visit["left"] = (
        time_as_text(datetime.fromisoformat(time).astimezone(selection.zone))
        for time in (visit["entered"], visit["left"])
    )
    return visit
