"""Visits and spreadsheets, through a running service."""

import csv
import io
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from stream_service.api.downloads import paged_csv
from stream_service.client import Client
from stream_service.storage.results.csv_format import CsvFormat
from tests.support.service import serving
from tests.support.waiting import PATIENCE_S, wait_for
from tests.support.walkers import scene

FIGURES = {"id": "figures", "kind": "detect", "prompt": "figure", "line": [[0.5, 1], [0.5, 0]]}
ZONE = "Asia/Kolkata"


def sheet(server, path, delimiter=",", **parameters):
    reply = server.http.get(path, params={"format": "csv", **parameters}).raise_for_status()
    assert reply.content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig")), delimiter=delimiter))


def visits(server, stream, **parameters):
    return server.http.get(f"/v1/streams/{stream}/visits", params=parameters).json()["visits"]


def local(time):
    return str(datetime.fromisoformat(time).astimezone(ZoneInfo(ZONE)))[:19]


def walk(client):
    for x in range(60, 121, 4):
        client.ask(scene((x, 40)), PATIENCE_S)


def test_a_walk_shows_in_each_sheet_until_it_is_erased(fake_server):
    server, path = fake_server, "/v1/streams/shop"
    with server.put("shop", name="=Café", queries=[FIGURES | {"alert": {"dwell_s": 0.01}}]):
        assert {row["in"] for row in sheet(server, f"{path}/results/summary", query="figures")} == {"0"}
        with Client(server.url, "shop") as listener:
            with Client(server.url, "shop") as sender:
                walk(sender)
            visit = next(event for event in listener.events(PATIENCE_S) if event["type"] == "visit")
        hours = sheet(server, f"{path}/results/summary", query="figures", timezone=ZONE)
        counts = {way: sum(int(row[way]) for row in hours) for way in ("in", "out")}
        assert counts == server.stream("shop")["counts"]["figures"] == {"in": 1, "out": 0}
        assert all(row["start"].endswith(":00:00") for row in hours[1:]) and hours[0]["watched_s"] == "0"

    assert visits(server, "shop") == visits(server, "shop", since=visit["left"]) == [visit]
    assert visits(server, "shop", until=visit["left"]) == visits(server, "shop", query="other") == []
    (row,) = sheet(server, f"{path}/visits", ";", timezone=ZONE, separator="semicolon")
    assert (row["entered"], row["left"]) == (local(visit["entered"]), local(visit["left"]))
    assert row["seconds"] == str(visit["seconds"]).replace(".", ",")

    (alert,) = wait_for(lambda: server.http.get("/v1/alerts?stream=shop").json()["alerts"])
    (row,) = sheet(server, "/v1/alerts", stream="shop", timezone=ZONE)
    assert (row["stream_name"], row["time"], row["object"]) == ("'=Café", local(alert["time"]), "1")
    assert "signature" not in str(row)

    server.http.delete(f"{path}/results").raise_for_status()
    assert server.http.get(f"{path}/visits").status_code == 404


def test_a_stop_stores_the_visits_that_are_open(tmp_path):
    with serving(tmp_path / "log", fake=True) as server:
        server.http.put("/v1/streams/shop", json={"queries": [FIGURES]}).raise_for_status()
        with Client(server.url, "shop") as sender:
            walk(sender)
            assert visits(server, "shop") == []
            server.process.terminate()
            server.process.wait(PATIENCE_S)
    with serving(tmp_path / "log", fake=True, ready=False, env={"TZ": ZONE}) as server:
        (visit,) = visits(server, "shop")
        assert [row["left"] for row in sheet(server, "/v1/streams/shop/visits")] == [local(visit["left"])]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("alerts?limit=501", "at most 500"),
        ("alerts?format=csv&timezone=Mars/Olympus", "timezone"),
        ("streams/any/visits?format=csv&separator=tab", "'comma' or 'semicolon'"),
    ],
)
def test_bad_parameters_are_named(fake_server, path, cause):
    response = fake_server.http.get(f"/v1/{path}")
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


@pytest.mark.parametrize(("limit", "rows"), [(None, 1200), (500, 500), (501, 501), (5000, 1200)])
async def test_a_sheet_has_every_page_up_to_its_limit(limit, rows):
    async def find(after, most):
        end = min((after or 0) + most, 1200)
        return range(after or 0, end), end if end < 1200 else None

    reply = await paged_csv(CsvFormat(["n"]), find, lambda n: {"n": n}, limit, ["a"])
    text = b"".join([chunk async for chunk in reply.body_iterator]).decode()
    assert text.split() == ["n", *map(str, range(rows))]


def test_text_is_quoted_so_that_no_separator_in_it_starts_a_formula():
    assert CsvFormat(["a", "b"], "comma").lines([{"a": "x;=1+1", "b": 0.5}]) == b'"x;=1+1",0.5\r\n'
