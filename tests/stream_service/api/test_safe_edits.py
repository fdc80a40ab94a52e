"""No write loses what it did not name, and no query or camera inherits another's records."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx
import numpy as np
import pytest
from websockets import ConnectionClosedError
from websockets.sync.client import connect

from stream_service.client import Client
from tests.stream_service.api.test_examples import EXAMPLES, GATE, ask, data_url, teach, watching, yard
from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, set_queries
from tests.support.waiting import wait_for

BRIGHT, DARK = np.full((32, 32, 3), 250, np.uint8), np.full((32, 32, 3), 5, np.uint8)
CAMERA = {"source": "rtsp://127.0.0.1:1/a", "username": "u", "password": "secret"}
RULE = GATE | {"alert": {"clear_s": 0}}
CAT, DOG = ({"kind": "yes_no", "prompt": f"Is there a {name}?"} for name in ("cat", "dog"))


@pytest.fixture
def server(fake_server):
    return fake_server


@pytest.fixture
def start(tmp_path):
    @contextmanager
    def start(settings=None, **options):
        (tmp_path / "settings.yaml").write_text(json.dumps(settings or {}))
        with serving(
            tmp_path / "log", "--config", tmp_path / "settings.yaml", fake=True, **options
        ) as server:
            yield server

    return start


def put(server, stream, **fields):
    return server.http.put(f"/v1/streams/{stream}", json=fields)


def ids(queries):
    return [query["id"] for query in queries]


def test_a_put_keeps_what_it_leaves_out(server):
    with server.put("kept", **CAMERA, change_gate=True, rotate=90) as made:
        renamed = put(server, "kept", name="Door").json()
        for field in ("source", "username", "has_password", "queries", "change_gate", "rotate"):
            assert renamed[field] == made[field]
        assert put(server, "kept", password=None, queries=None).json()["etag"] == renamed["etag"]
        assert put(server, "kept", password="new").json()["username"] == "u"
        assert put(server, "kept", verify_tls=False).json()["verify_tls"] is False
        cleared = put(server, "kept", source=None, queries=[]).json()
        assert [cleared[field] for field in ("source", "has_password", "queries")] == [None, False, []]
        assert put(server, "kept", password="x").status_code == 400


@pytest.mark.parametrize("other", ["rtsp://127.0.0.2:1/a", "rtsp://127.0.0.1:2/a", "http://127.0.0.1:1/a"])
def test_a_password_never_follows_to_another_server(server, other):
    with server.put("moved", **CAMERA):
        assert put(server, "moved", source=other).json()["error"]["param"] == "password"
        assert put(server, "moved", source=other, password="").json()["has_password"] is False


def test_a_socket_erases_no_stored_rule_or_count(start):
    line = {"id": "cars", "kind": "detect", "prompt": "car", "line": [[0.5, 0], [0.5, 1]]}
    with start() as server:
        put(server, "door", queries=[RULE, line])
        with server.socket("door") as socket:
            set_queries(socket, CAT)
            ask(socket, DARK)
    with start() as server:
        door = server.stream("door")
        assert (ids(door["queries"]), list(door["counts"])) == (["gate", "cars"], ["cars"])


def test_a_stream_that_did_not_start_keeps_its_password(start):
    with start() as server:
        put(server, "shed", **CAMERA, queries=[GATE, CAT, DOG])
    with start({"max_queries": 2}) as server:
        assert put(server, "shed", name="Shed").status_code == 400
        with server.socket("shed") as socket:
            assert "could not start" in next_event(socket, "error")["message"]
        assert put(server, "shed", source=CAMERA["source"], queries=[GATE]).json()["has_password"]


def test_an_edit_holds_until_its_entry_in_the_settings_changes(start):
    settings = {"streams": {"hall": CAMERA | {"password": "in-the-file", "queries": [GATE]}}}
    with start(settings) as server:
        put(server, "hall", name="Hall")
        server.http.put("/v1/streams/hall/queries/cat", json=CAT)
    assert b"in-the-file" not in next(server.log.parent.rglob("vlmstream.sqlite3")).read_bytes()
    with start(settings) as server:
        hall = server.stream("hall")
        assert (hall["name"], ids(hall["queries"]), hall["has_password"]) == ("Hall", ["gate", "cat"], True)
        assert (hall["origin"], hall["edited"]) == ("settings", True)
    settings["streams"]["hall"]["rotate"] = 90
    with start(settings) as server:
        hall = server.stream("hall")
        assert (hall["name"], ids(hall["queries"]), hall["edited"]) == (None, ["gate"], False)


def test_a_sockets_queries_run_beside_the_stored_ones_and_end_with_it(server):
    with server.put("shared", queries=[GATE, CAT]) as made:
        with Client(server.url, "shared", [DOG, GATE]) as client, server.socket("shared") as other:
            assert set(client.ask(BRIGHT, 30)) == {"yes_no-2", "gate"}
            stream = server.stream("shared")
            assert (stream["etag"], ids(stream["socket_queries"])) == (made["etag"], ["yes_no-2"])
            set_queries(other, DOG | {"id": "gate"})
            assert next_event(other, "error")["code"] == "bad_query"
            set_queries(other, {"id": "then", "kind": "caption", "when": "gate"})
            wait_for(lambda: len(server.stream("shared")["socket_queries"]) == 2)
            put(server, "shared", queries=[CAT])
            assert "'then' has ended" in next_event(other, "error")["message"]
        wait_for(lambda: not server.stream("shared")["socket_queries"])
        assert ids(server.stream("shared")["queries"]) == ["yes_no"]


def test_a_cookie_that_was_signed_out_stays_out(start):
    def status(server, cookie):
        return httpx.get(f"{server.url}/v1/streams", cookies=cookie, trust_env=False).status_code

    with start({"api_key": "k" * 20}, key="k" * 20) as server:
        leaving, staying = (dict(server.http.post("/v1/session").cookies) for _ in range(2))
        httpx.request(
            "DELETE", f"{server.url}/v1/session", cookies=leaving, trust_env=False
        ).raise_for_status()
        assert (status(server, leaving), status(server, staying)) == (401, 200)
    with start({"api_key": "k" * 20}, key="k" * 20, port=httpx.URL(server.url).port) as server:
        assert (status(server, leaving), status(server, staying)) == (401, 200)


def test_a_reworded_question_has_its_own_answers_until_the_examples_are_kept(server):
    with watching(server) as socket:
        teach(server, True, yard(1))
        teach(server, False, yard(0))
        assert ask(socket, yard(1))["taught"]
        put(server, "yard", queries=[GATE | DOG])
        next_event(socket, "result")
        assert "taught" not in ask(socket, yard(1))
        listed = server.http.get(EXAMPLES).json()
        assert (listed["unused"], listed["needs"]) == (2, [False, True])
        assert server.http.post(f"{EXAMPLES}/keep").json()["unused"] == 0
        assert ask(socket, yard(1))["taught"]
        put(server, "yard", queries=[GATE])
        teach(server, True, yard(1))
        server.http.delete(EXAMPLES, params={"unused": True})
        assert [each["used"] for each in server.http.get(EXAMPLES).json()["examples"]] == [True]


def test_the_examples_of_a_dropped_query_can_be_listed_and_deleted(server):
    with server.put("yard", queries=[GATE]):
        teach(server, True, yard(1))
        put(server, "yard", queries=[])
        assert len(server.http.get(EXAMPLES).json()["examples"]) == 1
        [dropped] = [
            each for each in server.http.get("/v1/examples").json()["queries"] if not each["running"]
        ]
        assert (dropped["prompt"], dropped["examples"]) == (GATE["prompt"], EXAMPLES)
        server.http.delete(EXAMPLES)
        assert server.http.get(EXAMPLES).status_code == 404


def test_examples_that_come_at_once_keep_to_the_limit(server):
    post = partial(server.http.post, EXAMPLES, json={"value": True, "image_url": data_url(yard(1))})
    with server.put("yard", queries=[GATE]), ThreadPoolExecutor(20) as pool:
        for _ in range(60):
            post().raise_for_status()
        list(pool.map(lambda _: post(), range(20)))
        assert len(server.http.get(EXAMPLES).json()["examples"]) == 64


def test_the_last_verdict_on_an_alert_stands_and_belongs_to_its_wording(server):
    with watching(server, RULE) as socket:
        socket.send(encode(BRIGHT))
        alert = next_event(socket, "alert")["id"]
        for value in (True, False):
            teach(server, value, alert=alert)
        assert [each["value"] for each in server.http.get(EXAMPLES).json()["examples"]] == [False]
        put(server, "yard", queries=[GATE | DOG])
        assert teach(server, True, alert=alert)["prompt"] == GATE["prompt"]


def test_the_history_keeps_each_wordings_answers_apart(server):
    path = "/v1/streams/told/results"
    with server.put("told", queries=[GATE]), server.socket("told") as socket:
        ask(socket, BRIGHT)
        ask(socket, DARK)
        put(server, "told", queries=[GATE | DOG])
        next_event(socket, "result")
        summary = server.http.get(f"{path}/summary?query=gate").json()
        assert (summary["prompt"], [state["value"] for state in summary["states"]]) == (
            DOG["prompt"],
            [False],
        )
        text = server.http.get(f"{path}?format=csv&order=oldest&timezone=Asia/Kolkata").text
        assert server.http.get(f"{path}?timezone=Mars/Olympus").json()["error"]["param"] == "timezone"
    _, *rows = csv.reader(io.StringIO(text))
    old, new = GATE["prompt"], DOG["prompt"]
    assert [(row[4], row[-1]) for row in rows] == [("true", old), ("false", old), ("", old), ("false", new)]
    assert all(row[0].endswith("+05:30") for row in rows)


def test_a_new_camera_under_a_removed_ones_id_starts_empty(server):
    with server.put("camera", name="玄関カメラ", queries=[RULE]), server.socket("camera") as socket:
        socket.send(encode(BRIGHT))
        alert = next_event(socket, "alert")
    assert server.http.get("/v1/streams/camera/results").json()["results"]
    with server.put("camera", name="倉庫", queries=[RULE]):
        assert server.http.get("/v1/alerts?stream=camera").json()["alerts"] == []
        assert server.http.get("/v1/streams/camera/results").json()["results"] == []
    [old] = [each for each in server.http.get("/v1/alerts").json()["alerts"] if each["id"] == alert["id"]]
    assert old["stream_name"] == "玄関カメラ"
    assert server.http.get(f"/v1/streams/{old['stream']}/results").json()["results"]


def test_signing_out_ends_that_cookies_socket_and_live_picture_and_no_other(tmp_path):
    env, flags = {"VLMSTREAM_API_KEY": "the key"}, {"fake": True, "key": "the key"}
    with serving(tmp_path / "log", env=env, **flags) as server, server.put("door"), ExitStack() as stack:
        url = f"{server.url}/v1/streams/door"
        leaving, staying = (
            {"Cookie": server.http.post("/v1/session").headers["set-cookie"].split(";")[0]} for _ in range(2)
        )
        left, kept = (
            stack.enter_context(connect(f"ws{url[4:]}/ws", proxy=None, additional_headers=cookie))
            for cookie in (leaving, staying)
        )
        with httpx.stream("GET", f"{url}/overlay.mjpg", headers=leaving, trust_env=False) as overlay:
            next(pictures := overlay.raise_for_status().iter_bytes())
            httpx.delete(f"{server.url}/v1/session", headers=leaving, trust_env=False)
            list(pictures)  # it ends, and cleanly
        with pytest.raises(ConnectionClosedError, match="1008"):
            next_event(left, "result")
        kept.send(encode(flat(230)))
        assert next_event(kept, "result")["value"] is True
