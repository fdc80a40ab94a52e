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
offline_s: 0.5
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

    with (
        http_camera(lambda _: ("image/jpeg", encode(flat(230), "JPEG")) if is_on.is_set() else 404) as camera,
        mosquitto(tmp_path, ports["broker"], "pw") as heard,
        ntfy_receiver(ports["phone"]) as messages,
        webhook_receiver(ports["hook"]) as calls,
    ):
        (settings := tmp_path / "home.yaml").write_text(SETTINGS.format(camera=camera, **ports))
        with serve() as server:
            wait_for(lambda: "house/status" in heard and messages and health())
            select = json.loads(heard["homeassistant/select/house/mode/config"][-1])
            assert (select["options"], heard[select["state_topic"]]) == (["home", "away", "night"], [b"home"])
            command("away", retain=True)
            command("Night")
            command("abroad")
            wait_for(lambda: "there is no mode 'abroad'" in server.log.read_text())
            wait_for(lambda: heard["house/mode"][-1] == b"night")
        with serve() as server:
            server.wait_for_state("door", "offline")
            is_on.set()
            wait_for(lambda: messages[-1].title == "Front door is back" and health()[-1]["state"] == "back")
            wait_for(lambda: heard.get("house/door/q/alert") == [b"OFF"])
            assert server.http.get("/v1/mode").json() == {"mode": "night"}  # despite the retained command
            command("away")
            alert = wait_for(lambda: messages[-1].picture and messages[-1])  # of the one answered frame
    assert decode(alert.picture)[:32].mean() == pytest.approx(230, abs=2) and "JST" in alert.message
    assert messages[0].title == "Front door is down" and "JST, because " in messages[0].message
    assert len({event["id"] for event in health()}) == 1 and "hunter2" not in str([messages, health()])
