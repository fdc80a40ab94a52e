"""An alert's picture, from frames that are pushed to a server. `test_ray.py` runs the first on Ray."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, sending
from tests.support.pictures import decode, encode, flat
from tests.support.service import next_start, read_until, set_queries
from tests.support.waiting import wait_for
from tests.support.walkers import HEIGHT, scene

pytestmark = pytest.mark.peers

FIGURE = {"id": "q", "kind": "detect", "prompt": "figure"}
PATIENT = {"picture_wait_s": 30}  # so that only the sender's leaving ends the wait


def send(socket, pixels):
    socket.send(encode(pixels))
    socket.send(json.dumps({"type": "flush"}))
    return read_until(socket, "flushed")


def pictured(server, stream):
    def newest():
        alerts = server.http.get("/v1/alerts", params={"stream": stream}).json()["alerts"]
        return alerts and "picture_frame" in alerts[0] and alerts[0]

    return wait_for(newest)


def test_the_picture_has_its_own_link_frame_and_box(fake_server):
    with fake_server.socket("entering") as socket:
        set_queries(socket, FIGURE | {"alert": PATIENT})
        send(socket, scene())
        socket.send(encode(scene((90, 108))))
        started = next_start(socket)
        send(socket, scene((90, 60)))
    alert = pictured(fake_server, "entering")
    assert (alert["frame"], alert["picture_frame"]) == (1, 2)
    assert alert["picture_boxes"][0]["y_min"] == pytest.approx(60 / HEIGHT, abs=0.03)
    snapshot, picture = (
        decode(httpx.get(started[name], trust_env=False).content) for name in ("snapshot", "picture")
    )
    assert picture.shape == snapshot.shape and picture[80, 100, 0] > 200 > snapshot[80, 100, 0]
    assert fake_server.http.delete(f"/v1/alerts/{alert['id']}").is_success
    assert fake_server.http.get(started["picture"]).status_code == 404


def test_an_object_that_crosses_at_the_edge_is_followed_and_named_in_tracks(fake_server):
    query = FIGURE | {
        "line": [[0, 0.9], [1, 0.9]],
        "anchor": "center",
        "alert": PATIENT | {"crossing": "any"},
    }
    with fake_server.socket("doorway", "?tracks=true") as socket:
        set_queries(socket, query)
        events = [event for y in range(106, 56, -2) for event in send(socket, scene((90, y)))]
    alert = pictured(fake_server, "doorway")
    assert alert["object"]["y_max"] > 0.99 > alert["picture_boxes"][0]["y_max"]
    named = [event.get("alerting") for event in events if event["type"] == "tracks"]
    assert named[0] is None and named[-1] == [alert["object"]["id"]]


def test_the_timeline_and_the_past_use_the_picture_and_teaching_shows_its_own_frame(page, fake_server):
    with fake_server.put("brighter", queries=[PERSON | {"alert": PATIENT}]):
        with fake_server.socket("brighter") as socket:
            socket.send(encode(flat(140)))
            next_start(socket)
            page.goto(f"{fake_server.url}/#alerts?stream=brighter")
            expect(page.locator("#timeline .snapshot img")).to_have_attribute(
                "src", re.compile("snapshot.jpg")
            )
            send(socket, flat(250))
        expect(page.locator("#timeline .snapshot img").first).to_have_attribute(
            "src", re.compile("picture.jpg")
        )
        expect(page.get_by_role("link", name="Teaching uses the first frame")).to_be_visible()
    line = fake_server.http.post("/v1/alerts/ask", json={"prompt": "Is it?", "stream": "brighter"}).json()
    assert line["probability"] == pytest.approx(250 / 255, abs=0.01)


def test_the_live_view_sets_apart_the_objects_that_meet_a_rule(page, fake_server):
    box = {"kind": "detect", "prompt": "box"}
    queries = [
        box | {"id": "met", "alert": {}},
        box | {"id": "unmet", "alert": {"min_count": 2}},
        box | {"id": "tracked", "track": True, "alert": {}},
        box | {"id": "free", "track": True},
    ]
    with fake_server.put("marked", queries=queries), sending(fake_server, "marked"):
        page.goto(f"{fake_server.url}/#camera/marked")
        for layer in ("#marks", "#tracks"):
            expect(page.locator(f"{layer} .mark")).to_have_count(2)
            expect(page.locator(f"{layer} .mark.alerting")).to_have_count(1)
