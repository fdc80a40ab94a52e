"""Alerts from a running service to a real broker and a real receiver."""

import hmac
import json
import threading
import time
from itertools import count
from unittest.mock import ANY

import httpx
import pytest

from tests.support.cameras import http_camera
from tests.support.network import free_port
from tests.support.pictures import QUARTERS, decode, encode, flat, looks_like
from tests.support.receivers import listening, mosquitto, webhook_receiver
from tests.support.service import next_event, next_state, serving, set_queries
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

PASSWORD = "ab}c$d"
ALWAYS = {"id": "person", "kind": "yes_no", "prompt": "Is it?", "alert": {"min_probability": 0}}
SIGN = {"id": "sign", "kind": "choice", "prompt": "Which?", "choices": ["on", "off"], "max_fps": 1}
SETTINGS = """
dtype: float32
api_key: key
mqtt:
  host: 127.0.0.1
  port: {broker}
  username: home
  password: {password}
webhooks: [{{url: "http://127.0.0.1:{hook}/in", secret: 012345}}]
"""


@pytest.fixture
def home(tmp_path):
    class Home:
        broker, hook, port = free_port(), free_port(), free_port()

        def serve(self, password, more=""):
            text = SETTINGS.format(broker=self.broker, hook=self.hook, password=password)
            (tmp_path / "home.yaml").write_text(text + more)
            flags = ["--config", tmp_path / "home.yaml", "--data-dir", tmp_path / "data"]
            return serving(
                tmp_path / "log", *flags, port=self.port, env={"PW": PASSWORD}, key="key", fake=True
            )

    return Home()


def newest(heard, topic):
    return heard.get(f"vlmstream/{topic}", [None])[-1]


def entities(heard):
    return {
        t.split("/")[1]: json.loads(p[-1])
        for t, p in heard.copy().items()
        if t.endswith("/config") and p[-1] and "/select/" not in t
    }


def test_a_late_broker_a_dark_camera_and_a_removed_one(home, tmp_path):
    is_on = threading.Event()

    def frames():
        for index in count():
            if not is_on.is_set():
                return
            jpeg = encode(flat(index * 5 % 250), "JPEG")
            yield b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
            time.sleep(0.02)

    def respond(_):
        return ("multipart/x-mixed-replace;boundary=f", frames()) if is_on.is_set() else 503

    slow = ALWAYS | {"alert": {"min_probability": 0, "for_s": 0.3, "clear_s": 0, "describe": True}}
    with http_camera(respond) as camera, home.serve(PASSWORD) as server:
        server.http.put(
            "/v1/streams/door", json={"source": camera, "queries": [slow, SIGN]}
        ).raise_for_status()
        with server.socket("door") as socket:
            is_on.set()
            alert = next_event(socket, "alert")
            picture = httpx.get(alert["snapshot"]).raise_for_status().content  # at once, and with no key
            assert decode(picture).mean() == pytest.approx(alert["frame"] * 5 % 250, abs=1.5)
            for link in (
                alert["snapshot"].partition("?")[0],
                alert["snapshot"] + "0",
                f"{server.url}/v1/alerts",
            ):
                assert httpx.get(link).status_code == 401

            for _ in range(2):  # the second time, a broker that has lost everything
                with mosquitto(tmp_path, home.broker, PASSWORD) as heard:
                    wait_for(
                        lambda: newest(heard, "status") == b"online" and newest(heard, "door/sign/value")
                    )
                    with listening(home.broker, PASSWORD) as retained:
                        wait_for(
                            lambda: len(entities(retained)) == 3 and newest(retained, "door/person/alert")
                        )
                        found = entities(retained)
                        wait_for(lambda: found["image"]["image_topic"] in retained)  # noqa: B023
                    assert retained[found["binary_sensor"]["state_topic"]] == [b"ON"]
                    assert retained[found["image"]["image_topic"]] == [picture]
                    assert heard[found["sensor"]["state_topic"]][-1] in (b"on", b"off")
            assert len({json.dumps(entity["device"]) for entity in found.values()}) == 1
            needs = [each["topic"] for each in found["binary_sensor"]["availability"]]

            with mosquitto(tmp_path, home.broker, PASSWORD) as heard:
                wait_for(lambda: all(heard.get(topic) == [b"online"] for topic in needs))
                is_on.clear()
                next_state(socket, "offline")
                wait_for(lambda: newest(heard, "door/availability") == b"offline")
                is_on.set()
                wait_for(lambda: newest(heard, "door/availability") == b"online")
                next_event(socket, "result")
                assert heard["vlmstream/door/person/alert"] == [b"ON"]
                chosen = {"picture_frame": ANY, "picture_pts": None, "picture_boxes": []}
                assert server.http.get("/v1/alerts").json()["alerts"] == [
                    alert | chosen | {"end_time": None, "stream_name": None, "gaps": ANY}
                ]

                server.http.delete("/v1/streams/door")
                wait_for(
                    lambda: (
                        sorted(
                            t for t, payloads in heard.copy().items() if payloads[-1] and "alerts" not in t
                        )
                        == [
                            "homeassistant/select/vlmstream/mode/config",
                            "vlmstream/mode",
                            "vlmstream/owner",
                            needs[0],
                        ]
                    )
                )
                assert json.loads(wait_for(lambda: newest(heard, "door/alerts")))["state"] == "ended"
                server.process.terminate()
                wait_for(lambda: newest(heard, "status") == b"offline")
        is_on.clear()
    assert PASSWORD not in server.log.read_text()


def test_a_kill_during_an_alert_loses_nothing_and_repeats_nothing(home, tmp_path):
    def send(socket):
        socket.send(encode(QUARTERS))
        return next_event(socket, "result")

    with mosquitto(tmp_path, home.broker, PASSWORD) as heard:
        with home.serve("${PW}", "streams: {old: {queries: [{kind: caption}]}}") as server:
            server.http.put("/v1/streams/door", json={"queries": [ALWAYS]}).raise_for_status()
            with server.socket("door") as socket:
                send(socket)
                with server.socket("old") as old:
                    send(old)
                wait_for(lambda: newest(heard, "old/caption/value") and newest(heard, "old/availability"))
                alert = next_event(socket, "alert")
                wait_for(
                    lambda: newest(heard, "door/alerts") and "cannot be reached" in server.log.read_text()
                )
                server.process.kill()
            wait_for(lambda: newest(heard, "status") == b"offline")  # the will
        assert "sensor" in entities(heard)

        with home.serve("${PW}") as server, webhook_receiver(home.hook) as calls:
            with server.socket("door") as socket:
                assert send(socket)["query"] == send(socket)["query"] == "person"
                wait_for(lambda: calls and "sensor" not in entities(heard))
                wait_for(lambda: not any(p[-1] for t, p in heard.copy().items() if "/old/" in t))
                assert set(heard["vlmstream/door/person/alert"]) == {b"ON"}
                never = ALWAYS | {"alert": {"min_probability": 1, "clear_s": 0}}
                server.http.put("/v1/streams/door", json={"queries": [never]}).raise_for_status()
                end = next_event(socket, "alert")
            wait_for(lambda: len(calls) == len(heard["vlmstream/door/alerts"]) == 2)
            wait_for(lambda: newest(heard, "door/person/alert") == b"OFF")
            assert looks_like(decode(httpx.get(alert["snapshot"]).content), QUARTERS)
            (stored,) = server.http.get(
                "/v1/alerts?stream=door&search=is+it&since=2020-01-01T00:00:00+02:00"
            ).json()["alerts"]
            assert server.http.get("/v1/alerts?until=2020-01-01").json() == {"alerts": [], "next": None}
            assert "did you mean 'stream'" in server.http.get("/v1/alerts?steam=a").text

    assert (end["id"], end["state"], stored["end_time"]) == (alert["id"], "ended", end["time"])
    assert (
        [call.event for call in calls] == [*map(json.loads, heard["vlmstream/door/alerts"])] == [alert, end]
    )
    for call in calls:
        assert (
            call.headers["X-Vlmstream-Signature"]
            == f"sha256={hmac.digest(b'012345', call.body, 'sha256').hex()}"
        )
        assert call.headers["X-Vlmstream-Alert"] == alert["id"]


def test_the_alerts_topic_gets_a_whole_burst_that_the_broker_was_away_for(home, tmp_path):
    flicker = [ALWAYS | {"id": f"q{number}", "alert": {"clear_s": 0}} for number in range(30)]
    with home.serve(PASSWORD) as server, server.socket("door") as socket:
        set_queries(socket, *flicker)
        announced = []
        for level in [255, 0] * 18:
            socket.send(encode(flat(level)))
            announced += [next_event(socket, "alert") for _ in flicker]
    # The listener subscribes before the service is back, so that it misses nothing itself.
    with mosquitto(tmp_path, home.broker, PASSWORD) as heard, home.serve(PASSWORD):
        wait_for(lambda: len(heard.get("vlmstream/door/alerts", [])) >= len(announced) > 1000)
    sent = [json.loads(payload) for payload in heard["vlmstream/door/alerts"]]
    assert sorted((e["id"], e["state"]) for e in sent) == sorted((e["id"], e["state"]) for e in announced)
