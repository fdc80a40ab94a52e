"""Sums a query's history for a chart. It reads slots, and rows only where the range cuts a slot."""

import heapq
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from stream_service.storage.results.listing import find_series
from stream_service.storage.results.rows import (
    COUNT,
    GAP,
    OTHER,
    SECOND_US,
    SKIPPED,
    TEXT,
    ChangeRow,
    ChangeSums,
    Content,
    Series,
    microseconds_as_text,
)
from stream_service.storage.results.schema import SLOT_US

_HOUR_US = 3600 * SECOND_US
_BUCKETS_US = [minutes * 60 * SECOND_US for minutes in (5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)]
_MOST_STATES = 20  # of answers; the shorter ones are summed as `other`

Totals = dict[str, list[int]]  # by state: microseconds, and times begun
Cells = dict[int, Totals]  # by start


@dataclass(frozen=True, kw_only=True)
class Chart:
    """What to sum. Buckets and hours begin at round times in a zone that is `offset` ahead of UTC."""

    stream: str
    query: str
    since: int
    until: int
    now: int
    offset: int = 0
    most_buckets: int = 300
    wording: tuple[str, str | None] | None = None  # the query's kind and prompt, if it is running
    has_line: bool = False  # it has one now, which nothing may have crossed yet

    def floor(self, time: int, step: int) -> int:
        return time - (time + self.offset - self.offset % SLOT_US) % step

    def starts(self, step: int) -> range:
        return range(self.floor(self.since, step), self.until, step)


def summarize(db: sqlite3.Connection, chart: Chart) -> dict[str, Any]:
    """Returns the reply of the summary's route. It blocks, and belongs to the file's one thread."""
    fitting = (step for step in _BUCKETS_US if len(chart.starts(step)) <= chart.most_buckets)
    bucket = next(fitting, _BUCKETS_US[-1])
    step = min(bucket, _HOUR_US)  # both buckets and hours are whole numbers of these
    kind, prompt = chart.wording or _last_wording(db, chart)
    series = Series(chart.stream, chart.query, kind, prompt)
    line = find_series(db, series._replace(content=Content.CROSSINGS))
    answers = _cells(db, find_series(db, series), chart, step)
    crossings = _cells(db, line, chart, step) if line else {}
    states = _shown_states(_sum(answers.values()))
    places = {state: index for index, state in enumerate(states)}
    for totals in answers.values():  # so that free text is gone through only once more
        for state in [state for state in totals if state not in places and state[0] == TEXT]:
            _add(totals, {OTHER: totals.pop(state)})

    def fields(totals: Totals, crossed: Totals) -> dict[str, Any]:
        durations, times = [0] * len(states), [0] * len(states)
        for state, (duration, begun) in totals.items():
            place = places[state if state in places else OTHER]
            durations[place] += duration
            times[place] += begun
        counts = {int(state[1:]): total[0] for state, total in totals.items() if state[0] == COUNT}
        seen = sum(counts.values())
        ways = {way: crossed.get(TEXT + way, (0, 0))[1] for way in ("in", "out")}
        return {
            "seconds": [round(duration / SECOND_US, 3) for duration in durations],
            "times": times,
            "mean": round(sum(count * held for count, held in counts.items()) / seen, 4) if seen else None,
            "max": max(counts, default=None),
            "crossings": ways if line or chart.has_line else None,
        }

    def periods(length: int) -> list[dict[str, Any]]:
        found = []
        for start, group in groupby(chart.starts(step), lambda cell: chart.floor(cell, length)):
            cells = list(group)
            found.append(
                {
                    "start": microseconds_as_text(max(start, chart.since)),
                    "end": microseconds_as_text(min(start + length, chart.until)),
                    **fields(*(_sum(each.get(cell, {}) for cell in cells) for each in (answers, crossings))),
                }
            )
        return found

    overall = fields(_sum(answers.values()), _sum(crossings.values()))
    hours = periods(_HOUR_US)
    return {
        "stream": chart.stream,
        "query": chart.query,
        "kind": kind,
        "prompt": prompt,
        "since": microseconds_as_text(chart.since),
        "until": microseconds_as_text(chart.until),
        "bucket_s": bucket // SECOND_US,
        "states": [
            _described(state) | {"seconds": seconds, "times": times}
            for state, seconds, times in zip(states, overall["seconds"], overall["times"], strict=True)
        ],
        "crossings": overall["crossings"],
        "buckets": hours if bucket == _HOUR_US else periods(bucket),
        "hours": hours,
    }


def _last_wording(db: sqlite3.Connection, chart: Chart) -> tuple[str | None, str | None]:
    """Returns the kind and the prompt that a query answered last."""
    statement = (
        "SELECT kind, prompt FROM series WHERE stream = ? AND query = ? AND content = ? "
        "ORDER BY (SELECT max(last) FROM slots WHERE series = id) DESC"
    )
    kind, prompt = db.execute(statement, (chart.stream, chart.query, Content.ANSWERS)).fetchone() or (
        None,
        None,
    )
    return kind, prompt


def _cells(db: sqlite3.Connection, series_id: int | None, chart: Chart, step: int) -> Cells:
    """Returns the totals of each `step` of the range. The future is in no state."""
    cells: Cells = defaultdict(dict)
    end = min(chart.until, chart.now)

    def hold(state: str | None, since: int, until: int) -> None:
        while state and since < until:
            start = chart.floor(since, step)
            cells[start].setdefault(state, [0, 0])[0] += min(start + step, until) - since
            since = start + step

    state, since = None, chart.since
    for span in _spans(db, series_id, chart.since, end):
        hold(state, since, span.first)
        _add(cells[chart.floor(span.first, step)], span.totals)
        state, since = span.state, max(span.last, chart.since)
    hold(state, since, end)
    return cells


def _spans(db: sqlite3.Connection, series_id: int | None, since: int, until: int) -> Iterator[ChangeSums]:
    """Yields the sums of the changes in a range, in order, after an empty span for the state before it."""
    slots = db.execute(
        "SELECT first, last, state, totals FROM slots WHERE series = :series AND start < :until AND start >= "
        "ifnull((SELECT max(start) FROM slots WHERE series = :series AND start < :start), :start) "
        "ORDER BY start",
        {"series": series_id, "start": since - since % SLOT_US, "until": until},
    )
    for first, last, state, totals in slots.fetchall():
        if last < since:
            yield ChangeSums(last, last, state)
        elif first >= since and last < until:
            yield ChangeSums(first, last, state, json.loads(totals))
        elif first < until:
            yield from _part_of_slot(db, series_id, first, max(first, since), min(last + 1, until))
            if last < until:
                yield ChangeSums(last, last, state)  # which is known even if its row has been deleted


def _part_of_slot(
    db: sqlite3.Connection, series_id: int | None, first: int, since: int, until: int
) -> Iterator[ChangeSums]:
    """Sums a slot's rows in a range. Where the budget has deleted them, the state is unknown."""
    statement = "SELECT * FROM changes WHERE series = ? AND time >= ? AND time < ? ORDER BY time"
    before = db.execute(f"{statement} DESC LIMIT 1", (series_id, first, since)).fetchone()
    yield ChangeSums(since, since, before and ChangeRow(*before[1:]).state)
    span = None
    for found in db.execute(statement, (series_id, since, until)):
        row = ChangeRow._make(found[1:])
        span = span or ChangeSums(row.time, row.time)
        span.add(row.time, row.state)
    if span:
        yield span


def _add(totals: Totals, more: Totals) -> None:
    for state, (duration, begun) in more.items():
        if total := totals.get(state):
            total[0] += duration
            total[1] += begun
        else:
            totals[state] = [duration, begun]


def _sum(several: Iterable[Totals]) -> Totals:
    totals: Totals = {}
    for each in several:
        _add(totals, each)
    return totals


def _shown_states(totals: Totals) -> list[str]:
    """Returns the states in the reply's order: counts rising, other answers by duration, then the rest."""
    answers = [state for state in totals if state not in (OTHER, SKIPPED, GAP)]
    longest = heapq.nlargest(_MOST_STATES, answers, key=lambda state: totals[state][0])
    shown = sorted(longest, key=lambda state: int(state[1:]) if state[0] == COUNT else -1)
    has_other = OTHER in totals or len(answers) > _MOST_STATES
    return shown + [OTHER] * has_other + [state for state in (SKIPPED, GAP) if state in totals]


def _described(state: str) -> dict[str, Any]:
    if state in (OTHER, SKIPPED, GAP):
        return {"type": state, "value": None}
    if state[0] == COUNT:
        return {"type": "count", "value": int(state[1:])}
    return {"type": "answer", "value": state[1:] if state[0] == TEXT else state == "true"}
