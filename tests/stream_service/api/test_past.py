import json
from contextlib import closing
from unittest.mock import patch

import pytest

from stream_service.storage.database import Database
from tests.support.alerts import alert
from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, set_queries


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its alerts of `door` are dark and bright in turn, and those of `yard` are many."""
    folder = tmp_path_factory.mktemp("past")
    with closing(Database(folder)) as store, patch("os.fsync"):
        store.connection.execute("PRAGMA synchronous = OFF")
        pictures = [encode(flat(200 if number % 2 else 20), "JPEG") for number in range(60)]
        pictures[3:5] = [None, b"not a picture"]
        for number, jpeg in enumerate(pictures):
            store.alerts.start(alert(number, probability=0.99), jpeg, 0, [])
        for number in range(100, 300):
            store.alerts.start(alert(number, stream="yard"), pictures[0], 0, [])
        store.alerts.hold(alert(99), pictures[0])
        store.alerts.reject(alert(99)["id"])
    (folder / "settings.yaml").write_text("{retention_days: 36500, models: {dead: broken}}")
    with serving(
        folder / "log", "--data-dir", folder, "--config", folder / "settings.yaml", fake=True
    ) as server:
        yield server


def ask(server, **body):
    reply = server.http.post("/v1/alerts/ask", json={"prompt": "Is it bright?"} | body).raise_for_status()
    lines = [json.loads(line) for line in reply.text.splitlines()]
    assert int(reply.headers["X-Total-Count"]) == len(lines)
    return {int(line["id"], 16): line for line in lines}


def test_each_picture_is_answered_newest_first_and_a_bad_one_stops_no_other(server):
    lines = ask(server, stream="door")
    assert list(lines) == [number for number in range(59, -1, -1) if number != 3]
    assert (lines[4]["answer"], lines.pop(4)["error"]["code"]) == (None, "bad_frame")
    assert all(line["answer"] == bool(number % 2) for number, line in lines.items())
    assert lines[1]["probability"] == pytest.approx(200 / 255) and lines[1]["prompt"] == "Is it?"
    assert server.http.get(lines[1]["snapshot"]).is_success


def test_a_line_has_the_alerts_own_probability_too(server):
    (line,) = ask(server, stream="door", limit=1).values()
    assert (line["alert_probability"], line["probability"]) == (0.99, pytest.approx(200 / 255))


def test_the_historys_filters_apply(server):
    assert list(ask(server, until="1970-01-01T00:00:11Z", limit=2)) == [10, 9]
    assert list(ask(server, rejected=True)) == [99] and ask(server, search="unicorn") == {}
    assert [each["verified"] for each in server.http.get("/v1/alerts?rejected=true").json()["alerts"]] == [
        False
    ]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({}, 400, "prompt"),
        ({"prompt": " "}, 400, "needs a prompt"),
        ({"prompt": "What colour is the cat?"}, 400, "not a question that yes or no answers"),
        ({"prompt": "x" * 4001}, 400, "max_prompt_chars"),
        ({"prompt": "Is it?", "since": 5}, 400, "RFC 3339"),
        ({"prompt": "Is it?", "model": "nobody"}, 400, "no model 'nobody'"),
        ({"prompt": "Is it?", "model": "dead"}, 503, ""),
    ],
)
def test_a_bad_question_is_refused_with_a_status(server, body, status, cause):
    reply = server.http.post("/v1/alerts/ask", json=body)
    assert reply.status_code == status and cause in reply.json()["error"]["message"]


def test_cameras_are_answered_meanwhile_and_it_stops_when_its_client_goes(server):
    at_first = server.metric("batch_pictures_sum")
    with server.http.stream("POST", "/v1/alerts/ask", json={"prompt": "Is it?", "stream": "yard"}) as reply:
        lines = reply.iter_lines()
        assert json.loads(next(lines))["answer"] is False
        with server.socket("camera") as socket:
            set_queries(socket, {"kind": "yes_no", "prompt": "Is it?"})
            socket.send(encode(flat(200)))
            assert next_event(socket, "result")["value"]
    ask(server, limit=3)
    before = server.metric("batch_pictures_sum")
    ask(server, limit=10)
    assert server.metric("batch_pictures_sum") - before <= 11 and before - at_first < 200
