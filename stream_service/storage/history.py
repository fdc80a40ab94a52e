"""Lists stored alerts. These functions block, and belong to the database's thread."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from typing_extensions import TypedDict

from stream_service.events import AlertEvent
from stream_service.storage.database import Database
from stream_service.storage.labels import StreamLabel
from stream_service.storage.search import has_phrase, phrases

Cursor = tuple[float, int]  # the time and the number of a page's last alert


class Gap(TypedDict):
    """A time during an alert when nothing could be seen."""

    start: str
    end: str | None


class ListedAlert(AlertEvent):
    """An alert's start, with its present `state`."""

    end_time: str | None
    stream_name: str | None
    gaps: list[Gap]


@dataclass(frozen=True, kw_only=True)
class AlertSearch:
    """Which alerts to list."""

    stream: str | None = None
    query: str | None = None
    since: float | None = None
    until: float | None = None
    text: str = ""  # each of its words must start a word of an id, or one that a user sees
    rejected: bool = False  # those that a verifier rejected, in place of those that were announced
    has_image: bool = False  # only those that have one
    without: Sequence[str] = ()  # ids to leave out
    after: Cursor | None = None
    limit: int = 50


def _condition(search: AlertSearch, labels: dict[str, StreamLabel]) -> tuple[str, list[Any]]:
    """Returns a search as SQL, with its values."""
    simple: list[tuple[str, Any]] = [("stream = ?", search.stream), ("query = ?", search.query)]
    simple += [("time >= ?", search.since), ("time < ?", search.until)]
    simple += [("picture_bytes > ?", 0)] * search.has_image
    simple += [("id != ?", alert_id) for alert_id in search.without]
    tests = [(test, [value]) for test, value in simple if value is not None]
    tests.append(("withheld IS ?", ["rejected" if search.rejected else None]))
    tests.append(("(time, number) < (?, ?)", list(search.after or (float("inf"), 0))))
    for phrase in (wanted := phrases(search.text)):
        named = [stream_id for stream_id, label in labels.items() if has_phrase(label.name or "", phrase)]
        in_text = "number IN (SELECT rowid FROM alert_search WHERE alert_search MATCH ?)"
        in_name = "stream IN (SELECT value FROM json_each(?))"
        tests.append((f"({in_text} OR {in_name} OR id = ?)", [f'"{phrase}"*', json.dumps(named), phrase]))
    if search.text.strip() and not wanted:  # it is all punctuation, which is not indexed
        return "false", []
    return " AND ".join(test for test, _ in tests), [value for _, values in tests for value in values]


def count(database: Database, search: AlertSearch) -> int:
    """Returns how many alerts all of a search's pages hold."""
    where, values = _condition(search, database.labels.all())
    return int(database.one(f"SELECT count(*) FROM alerts WHERE {where}", *values))


def find(database: Database, search: AlertSearch) -> tuple[list[ListedAlert], Cursor | None]:
    """Returns a page of alerts, newest first, and where the next page begins if there is one."""
    labels = database.labels.all()
    where, values = _condition(search, labels)
    rows = database.connection.execute(
        f"SELECT started, ended, gaps, time, number FROM alerts WHERE {where} "
        "ORDER BY time DESC, number DESC LIMIT ?",
        [*values, search.limit + 1],
    ).fetchall()
    page: list[ListedAlert] = []
    for started, ended, gaps, *_ in rows[: search.limit]:
        alert, end = json.loads(started), json.loads(ended or "{}")
        alert |= {
            "state": end.get("state", "started"),
            "end_time": end.get("time"),
            "reason": end.get("reason"),
        }
        label = labels.get(alert["stream"])
        page.append(alert | {"stream_name": label and label.name, "gaps": json.loads(gaps)})
    return page, rows[-2][3:] if len(rows) > search.limit else None


def streams_with_alerts(database: Database) -> list[dict[str, Any]]:
    """Returns each stream that has alerts, with the latest prompt of each query that has any."""
    labels, streams = database.labels.all(), dict[str, dict[str, Any]]()
    newest = "SELECT max(number) FROM alerts WHERE withheld IS NOT 'pending' GROUP BY stream, query"
    statement = f"SELECT started FROM alerts WHERE number IN ({newest})"
    for (started,) in database.connection.execute(f"{statement} ORDER BY stream, query"):
        alert = json.loads(started)
        label = labels.get(alert["stream"])
        stream = {"id": alert["stream"], "name": label and label.name, "queries": []}
        streams.setdefault(alert["stream"], stream)["queries"].append(
            {"id": alert["query"], "prompt": alert["prompt"]}
        )
    return list(streams.values())
