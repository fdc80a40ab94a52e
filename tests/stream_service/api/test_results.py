"""The history of answers, through a running service."""

import csv
import io
import json

import pytest

from tests.support.pictures import encode, flat
from tests.support.service import next_event, read_until, serving
from tests.support.waiting import wait_for

QUERIES = [
    {"id": "lit", "kind": "yes_no", "prompt": "Is it lit?"},
    {"id": "sum", "kind": "choice", "prompt": "Which?", "choices": ["=1+1", "two"]},
    {"id": "cats", "kind": "detect", "prompt": "cat"},
]


def show(socket, *levels):
    for level in levels:
        socket.send(encode(flat(level)))
        socket.send(json.dumps({"type": "flush"}))
        read_until(socket, "flushed")


def history(server, stream, **parameters):
    return server.http.get(f"/v1/streams/{stream}/results", params=parameters).raise_for_status()


def values(server, stream, query, field="value"):
    changes = history(server, stream, query=query, order="oldest").json()["results"]
    return ["gap" if change["gap"] else change[field] for change in changes]


def test_a_stored_stream_keeps_its_changes_and_gaps_also_once_it_is_removed(fake_server):
    server = fake_server
    with server.put("kept", queries=QUERIES), server.socket("kept") as socket:
        show(socket, 10, 20, 200, 210, 30)
        assert values(server, "kept", "lit") == [False, True, False]
        assert history(server, "kept").json()["recording"]
    assert values(server, "kept", "cats", "count") == [0, 1, 0, "gap"]

    whole, first = history(server, "kept").json(), history(server, "kept", limit=5).json()
    rest = history(server, "kept", cursor=first["next"]).json()
    assert len(whole["results"]) == 12 and first["results"] + rest["results"] == whole["results"]
    assert (rest["next"], rest["recording"]) == (None, False)

    table = history(server, "kept", format="csv", query="sum", limit=3)
    assert table.headers["Content-Disposition"] == 'attachment; filename="kept-sum.csv"'
    rows = list(csv.DictReader(io.StringIO(table.text)))
    assert list(rows[0]) == ["time", "pts", "stream", "query", "value", "probability", "count", "prompt"]
    assert [(row["value"], row["probability"]) for row in rows] == [
        ("", ""),
        ("two", "0.9"),
        ("'=1+1", "0.9"),
    ]

    chart = server.http.get("/v1/streams/kept/results/summary?query=lit").json()
    assert {state["value"]: state["times"] for state in chart["states"]} == {False: 2, True: 1, None: 1}
    assert (chart["prompt"], chart["bucket_s"]) == ("Is it lit?", 300) and len(chart["buckets"]) in (288, 289)


def test_a_sockets_stream_keeps_nothing_and_an_unknown_one_is_not_found(fake_server):
    with fake_server.socket("passing") as socket:
        socket.send(json.dumps({"type": "queries", "queries": QUERIES[:1]}))
        show(socket, 10)
        assert history(fake_server, "passing").json() == {"results": [], "next": None, "recording": False}
    assert fake_server.http.get("/v1/streams/never/results?format=csv").status_code == 404


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("?limit=1001", "at most 1000"),
        ("?cursor=x", "cursor"),
        ("?format=xls", "format"),
        ("?sinse=2026-01-01", "did you mean 'since'"),
        ("/summary", "query"),
        ("/summary?query=q&until=0001-01-01T00:00:00Z", "year"),
        ("/summary?query=q&since=2020-01-01T00:00:00+01:00", "at most 93 days"),
        ("/summary?query=q&since=2020-01-02&until=2020-01-01", "before"),
    ],
)
def test_bad_parameters_are_named(fake_server, ending, cause):
    response = fake_server.http.get(f"/v1/streams/any/results{ending}")
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_kill_leaves_the_history_and_a_gap(tmp_path):
    with serving(tmp_path / "log", fake=True) as server:
        server.http.put("/v1/streams/door", json={"queries": QUERIES[:1]}).raise_for_status()
        with server.socket("door") as socket:
            show(socket, 10, 200)
            log = tmp_path / "vlmstream" / "results.sqlite3-wal"
            wait_for(lambda: log.exists() and b"true" in log.read_bytes())  # written without being asked for
            values(server, "door", "lit")
            server.process.kill()
    with serving(tmp_path / "log", fake=True) as server, server.socket("door") as socket:
        socket.send(encode(flat(200)))
        next_event(socket, "result")
        assert values(server, "door", "lit") == [False, True, "gap", True]


def test_healthz_names_a_damaged_history(tmp_path):
    (tmp_path / "vlmstream").mkdir()
    (tmp_path / "vlmstream" / "results.sqlite3").write_bytes(b"x" * 8192)
    with serving(tmp_path / "log", fake=True) as server:
        cause = wait_for(lambda: server.http.get("/healthz").json()["storage"])
    assert "goes on in results-recovered-" in cause
