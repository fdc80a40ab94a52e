"""The mode and health messages, from a running service to a real broker and receivers, across a restart."""

import json
import threading

import pytest
from paho.mqtt import publish

from tests.support.cameras import http_camera
from tests.support.network import free_port
from tests.support.pictures import decode, encode, flat
from tests.support.receivers import mosquitto, ntfy_receiver, webhook_receiver
from tests.support.service import serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

SETTINGS = """
timezone: Asia/Tokyo
offline_s: 1
poll_s: 0.05
mqtt: {{host: 127.0.0.1, port: {broker}, username: home, password: pw, prefix: house}}
notify: ["ntfy://127.0.0.1:{phone}/topic"]
webhooks: [{{url: "http://127.0.0.1:{hook}/in", health: true}}]
streams:
  door:
    name: Front door
    source: {camera}?token=hunter2
    queries: [{{id: q, kind: yes_no, prompt: "Is it?", max_fps: 0.001, alert: {{modes: away}}}}]
"""


def test_the_mode_over_mqtt_and_a_camera_that_dies_across_a_restart(tmp_path):
    ports, is_on = {name: free_port() for name in ("broker", "phone", "hook")}, threading.Event()

    def command(payload, retain=False):
        login = {"username": "home", "password": "pw"}
        publish.single(select["command_topic"], payload, 1, retain, "127.0.0.1", ports["broker"], auth=login)

    def serve():
        return serving(tmp_path / "log", "--config", settings, "--data-dir", tmp_path / "data", fake=True)

    def health():
        return [call.event for call in calls if call.event["type"] == "health"]

    is_on.set()
    with (
        http_camera(lambda _: ("image/jpeg", encode(flat(230), "JPEG")) if is_on.is_set() else 404) as camera,
        mosquitto(tmp_path, ports["broker"], "pw") as heard,
        ntfy_receiver(ports["phone"]) as messages,
        webhook_receiver(ports["hook"]) as calls,
    ):
        (settings := tmp_path / "home.yaml").write_text(SETTINGS.format(camera=camera, **ports))
        with serve() as server:
            wait_for(lambda: heard.get("house/door/q/alert") == [b"OFF"])
            select = json.loads(heard["homeassistant/select/house/mode/config"][-1])
            assert (select["options"], heard[select["state_topic"]]) == (["home", "away", "night"], [b"home"])
            command("night", retain=True)
            wait_for(lambda: heard["house/mode"][-1] == b"night")
            command("abroad")
            wait_for(lambda: "there is no mode 'abroad'" in server.log.read_text())
            assert (server.http.get("/v1/mode").json(), messages) == ({"mode": "night"}, [])
            command("away")
            (alert,) = wait_for(lambda: messages)  # from the only frame that has been answered
            assert decode(alert.picture).mean() == pytest.approx(230, abs=2) and "JST" in alert.message
            is_on.clear()
            wait_for(lambda: len(messages) == 2 and health())
        with serve() as server:
            server.wait_for_state("door", "offline")
            is_on.set()
            wait_for(lambda: messages[-1].title == "Front door is back" and health()[-1]["state"] == "back")
            assert server.http.get("/v1/mode").json() == {"mode": "away"}  # despite the retained command
    down = next(message for message in messages if message.title == "Front door is down")
    assert "JST, because nothing is published at this path" in down.message
    assert len({event["id"] for event in health()}) == 1 and "hunter2" not in str([messages, health()])
