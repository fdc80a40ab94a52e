"""The history's file: its pages and sums against a plain list of the rows, and its limits."""

import csv
import io
import json
import random
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import pytest

from stream_service.storage.results.csv_format import COLUMNS, CsvFormat
from stream_service.storage.results.file import ResultFile
from stream_service.storage.results.listing import ChangeSelection, find, find_visits
from stream_service.storage.results.rows import (
    GAP,
    SKIPPED,
    VISIT,
    ChangeRow,
    Content,
    Series,
    microseconds_as_text,
    to_microseconds,
)
from stream_service.storage.results.summary import Chart, summarize

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86400 * 10**6
NOW = int(time.time()) * SECOND // HOUR * HOUR


@pytest.fixture
def file(tmp_path, store):
    with closing(ResultFile(tmp_path, store.clock, 1e6)) as file:
        yield file


def add(file, rows, stream="door", query="q", content=Content.ANSWERS):
    file.append({Series(stream, query, "yes_no", "Is it?", content): rows}, NOW)


def flicker(start, step, number):
    return [ChangeRow(start + n * step, value=json.dumps(n % 2 == 0)) for n in range(number)]


def listed(file, stream="door", **selection):
    changes, asked = [], ChangeSelection(stream=stream, **selection)
    while True:
        page, end = find(file.connection, asked)
        changes += page
        if not end:
            return changes
        asked = replace(asked, after=end)


def chart(file, since, until=NOW, stream="door", **options):
    return summarize(
        file.connection, Chart(stream=stream, query="q", since=since, until=until, now=NOW, **options)
    )


def moment(text):
    return to_microseconds(datetime.fromisoformat(text))


@pytest.mark.parametrize("seed", range(8))
def test_a_chart_equals_the_sums_of_the_rows(file, seed):
    chance, rows, at = random.Random(seed), [], NOW - 2 * DAY
    while (at := at + 1000 * chance.choice([1, 900, 40_000, 300_000, 3_000_000])) < NOW:
        count = chance.randrange(4)
        rows.append(
            chance.choice(
                [
                    ChangeRow(at, mark=GAP),
                    ChangeRow(at, mark=SKIPPED),
                    *[ChangeRow(at, 0, "[]", 0, count)] * 5,
                ]
            )
        )
    for first in range(0, len(rows), 7):
        add(file, rows[first : first + 7])
    ends = [row.time for row in rows[1:]] + [NOW]

    def expected(since, until):
        seconds, times = Counter(), Counter()
        for row, end in zip(rows, ends, strict=True):
            seconds[row.mark or row.objects] += max(min(end, until) - max(row.time, since), 0) / SECOND
            times[row.mark or row.objects] += since <= row.time < until
        return seconds, times

    for _ in range(4):
        since = chance.choice([chance.choice(rows).time, NOW - 1000 * chance.randrange(3 * DAY // 1000)])
        until = since + chance.choice([SECOND, 400 * SECOND, 5 * HOUR, 2 * DAY])
        offset, most = chance.choice([0, 23 * HOUR // 4, -8 * HOUR]), chance.choice([5, 60])
        found = chart(file, since, until, offset=offset, most_buckets=most)
        names = [state["value"] if state["type"] == "count" else state["type"] for state in found["states"]]
        assert len(found["buckets"]) <= most
        assert all((moment(hour["start"]) + offset) % HOUR == 0 for hour in found["hours"][1:])
        whole = {key: [state[key] for state in found["states"]] for key in ("seconds", "times")}
        for periods in (
            found["buckets"],
            found["hours"],
            [whole | {"start": found["since"], "end": found["until"]}],
        ):
            assert [moment(p["start"]) for p in periods] + [until] == [since] + [
                moment(p["end"]) for p in periods
            ]
            for period in periods:
                seconds, times = expected(moment(period["start"]), moment(period["end"]))
                assert period["seconds"] == pytest.approx([seconds[name] for name in names], abs=0.002)
                assert sum(period["seconds"]) == pytest.approx(seconds.total(), abs=0.01)
                assert period["times"] == [times[name] for name in names]


def test_hours_have_the_mean_and_the_most_of_a_count_and_a_lines_crossings(file):
    start = NOW - 2 * HOUR
    add(
        file,
        [
            ChangeRow(start, 0, "[]", None, 4),
            ChangeRow(start + HOUR // 4, 0, "[]", None, 0),
            ChangeRow(start + HOUR // 2, mark=GAP),
        ],
    )
    add(
        file,
        [ChangeRow(start + n * HOUR // 2, value=f'"{way}"') for n, way in enumerate(["in", "in", "out"])],
        content=Content.CROSSINGS,
    )
    found = chart(file, start)
    assert [(hour["mean"], hour["max"], hour["crossings"]) for hour in found["hours"]] == [
        (2.0, 4, {"in": 2, "out": 0}),
        (None, None, {"in": 0, "out": 1}),
    ]
    assert found["crossings"] == {"in": 2, "out": 1} and len(listed(file)) == 3


def test_text_that_never_repeats_gives_a_bounded_chart(file):
    add(
        file,
        [ChangeRow(NOW - HOUR + n * SECOND, value=json.dumps(f"{n} " + "猫" * 200)) for n in range(3600)],
    )
    states = chart(file, NOW - HOUR)["states"]
    assert [state["type"] for state in states] == ["answer"] * 20 + ["other"]
    assert len(states[0]["value"]) == 100 and sum(state["seconds"] for state in states) == 3600


@pytest.mark.parametrize("oldest_first", [False, True])
def test_pages_miss_and_repeat_nothing_where_times_are_equal(file, oldest_first):
    for query in "abc":
        add(
            file,
            [ChangeRow(NOW - SECOND * (5 - n // 4), pts=n, value="true") for n in range(20)],
            query=query,
        )
    add(file, flicker(NOW - HOUR, SECOND, 5), stream="yard")
    whole = listed(file, oldest_first=oldest_first)
    assert [each["pts"] for each in whole] == sorted(list(range(20)) * 3, reverse=not oldest_first)
    assert all(listed(file, oldest_first=oldest_first, limit=limit) == whole for limit in (1, 2, 7))
    part = listed(file, query="b", since=NOW - 4 * SECOND, until=NOW - 3 * SECOND, oldest_first=oldest_first)
    assert sorted(each["pts"] for each in part) == [4, 5, 6, 7]


def test_a_page_of_large_values_ends_early(file):
    add(file, [ChangeRow(NOW - 9 + n, value=json.dumps("x" * 200_000)) for n in range(5)])
    assert len(find(file.connection, ChangeSelection(stream="door"))[0]) == 3 and len(listed(file)) == 5


@pytest.mark.parametrize("step", [1000, SECOND])
def test_a_flicker_stays_within_the_budget_and_pushes_out_only_its_own_rows(file, tmp_path, step):
    add(file, flicker(NOW - 20 * DAY, HOUR, 100), stream="yard")
    add(file, flicker(NOW - 20 * DAY, HOUR, 100), query="calm")
    rows = flicker(NOW - 60_000 * step, step, 60_000)
    for first in range(0, len(rows), 2000):
        add(file, rows[first : first + 2000])
        file.prune()
        assert (
            sum(each.stat().st_size for each in tmp_path.glob("results*")) < 1.05e6
        )  # with 32 kB of SQLite's index
    assert len(listed(file, "yard")) == len(listed(file, query="calm")) == 100
    kept = listed(file, query="q", limit=1000)
    assert 15_000 < len(kept) < 50_000
    assert [moment(each["time"]) for each in kept] == [row.time for row in reversed(rows[-len(kept) :])]
    assert [state["times"] for state in chart(file, NOW - DAY)["states"]] == [30_000, 30_000]


def test_old_rows_go_but_an_answer_that_still_holds_stays(file):
    old = flicker(NOW - 50 * DAY, 60 * SECOND, 13)
    add(file, old)
    add(file, [*old, ChangeRow(NOW - 40 * DAY, mark=GAP)], stream="removed")
    file.prune()
    assert [moment(each["time"]) for each in listed(file)] == [old[-1].time]
    assert chart(file, NOW - DAY)["states"] == [
        {"type": "answer", "value": True, "seconds": 86400, "times": 0}
    ]
    assert file.connection.execute("SELECT stream FROM series").fetchall() == [("door",)]


def test_visits_keep_their_times_in_any_order_and_expire(file):
    def visit(number, left):
        times = dict.fromkeys(("entered", "left"), microseconds_as_text(left))
        return ChangeRow(left, value=json.dumps({"id": number, **times}), mark=VISIT)

    def ids(**selection):
        return [v["id"] for v in find_visits(file.connection, ChangeSelection(stream="door", **selection))[0]]

    at = NOW - 10 * SECOND
    add(
        file,
        [visit(0, NOW - 50 * DAY), visit(1, at), visit(2, at), visit(3, at - SECOND)],
        content=Content.VISITS,
    )
    add(file, [visit(4, at - SECOND)], content=Content.VISITS)
    assert (ids(since=at), ids(until=at), listed(file)) == ([2, 1], [4, 3, 0], [])
    file.prune()
    assert ids() == [2, 1, 4, 3]


def test_a_budget_of_zero_empties_the_file(file, store, tmp_path):
    add(file, flicker(NOW - DAY, HOUR, 10))
    with closing(ResultFile(tmp_path, store.clock, 0)) as later:
        later.prune()
        assert listed(later) == []


def cell(value):
    line = CsvFormat().lines([dict.fromkeys(COLUMNS) | {"value": value}]).decode()
    return next(csv.reader(io.StringIO(line, newline="")))[COLUMNS.index("value")]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n-1", "\uff1d1"])
def test_text_that_starts_like_a_formula_stays_text(text):
    assert cell(text) == f"'{text}"


def test_other_cells_are_as_json_has_them():
    values = ['a, "b"\n=c', "猫\ud800", True, None, -1.5, [{"label": "猫"}]]
    assert list(map(cell, values)) == ['a, "b"\n=c', "猫?", "true", "", "-1.5", '[{"label": "猫"}]']


def test_a_camera_with_many_queries_gets_no_more_of_the_budget_than_another(file):
    add(file, flicker(NOW - DAY, SECOND, 10_000), stream="yard")
    for query in range(12):
        add(file, flicker(NOW - DAY, SECOND, 5000), query=f"q{query}")
    file.prune()
    assert len(listed(file, "yard", limit=5000)) == 10_000 and len(listed(file, limit=5000)) < 50_000
