"""`rotate`, for each kind of sender and everywhere that a frame is seen."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.cameras import http_camera
from tests.support.pictures import QUARTERS, decode, encode, looks_like
from tests.support.service import next_event, serving, vlmstream
from tests.support.waiting import PATIENCE_S, wait_for
from tests.support.whip import whip_client

UPRIGHT = QUARTERS.repeat(2, 0).repeat(2, 1)
# Only this corner of the upright picture is white, which the fake model answers with yes.
WHITE_CORNER = {"id": "q", "kind": "yes_no", "prompt": "Is it?", "crop": {"x_min": 0.6, "y_min": 0.6}}


def as_mounted(degrees):
    return np.ascontiguousarray(np.rot90(UPRIGHT, degrees // 90))


@pytest.mark.parametrize(
    ("sender", "degrees"),
    [("socket", 90), ("source", 180), pytest.param("peer", 270, marks=pytest.mark.peers)],
)
def test_tiles_snapshots_previews_and_alerts_are_upright(fake_server, sender, degrees):
    server, picture = fake_server, as_mounted(degrees)
    with ExitStack() as stack:
        url = stack.enter_context(http_camera(lambda _: ("image/png", encode(picture))))
        queries, source = [WHITE_CORNER | {"alert": {"equals": True}}], url if sender == "source" else None
        stack.enter_context(server.put(sender, rotate=degrees, source=source, queries=queries))
        if sender == "socket":
            stack.enter_context(server.socket(sender)).send(encode(picture))
        elif sender == "peer":
            stack.enter_context(whip_client(picture)).publish(server, sender)
        (alert,) = wait_for(lambda: server.http.get(f"/v1/alerts?stream={sender}").json()["alerts"])
        assert looks_like(decode(server.http.get(f"/v1/alerts/{alert['id']}/snapshot.jpg").content), UPRIGHT)
        assert looks_like(server.snapshot(sender), UPRIGHT)
        with server.socket(sender, route="preview") as viewer:
            next_event(viewer, "preview")
            assert looks_like(decode(viewer.recv(PATIENCE_S)), UPRIGHT)


def test_a_change_applies_to_the_present_frame_and_is_kept_and_stored(tmp_path):
    path, written = "/v1/streams/door", {"queries": [WHITE_CORNER], "change_gate": True}
    with serving(tmp_path / "log", fake=True) as server, server.socket("door") as socket:
        assert server.http.put(path, json=written).json()["rotate"] == 0
        socket.send(encode(as_mounted(90)))
        assert next_event(socket, "result")["value"] is False
        for degrees, is_white in [(90, True), (180, False), (0, False), ("90", True)]:
            assert server.http.put(path, json=written | {"rotate": degrees}).json()["latest"] == {}
            result = next_event(socket, "result")
            assert (result["value"], result["reused"]) == (is_white, False)
            assert looks_like(server.snapshot("door"), as_mounted(90 - int(degrees)))
        for wrong in (45, -90, 360, True, "left"):
            assert server.http.put(path, json={"rotate": wrong}).json()["error"]["param"] == "rotate"
        assert server.http.put(path, json=written).json()["rotate"] == 90
    (tmp_path / "settings.yaml").write_text("streams: {yard: {rotate: 270}}")
    with serving(tmp_path / "log", "--config", tmp_path / "settings.yaml", fake=True) as server:
        assert [server.stream(name)["rotate"] for name in ("door", "yard")] == [90, 270]


def test_watch_answers_and_writes_the_upright_frame(tmp_path):
    (tmp_path / "in.png").write_bytes(encode(as_mounted(90).repeat(4, 0).repeat(4, 1)))
    (tmp_path / "queries.json").write_text(json.dumps([WHITE_CORNER]))
    flags = ["--rotate", 90, "--queries", tmp_path / "queries.json", "--out", tmp_path / "out.png"]
    run = vlmstream("watch", tmp_path / "in.png", *flags, fake=True)
    assert json.loads(run.stdout)["value"] is True
    written = decode((tmp_path / "out.png").read_bytes())
    assert looks_like(written, UPRIGHT.repeat(4, 0).repeat(4, 1), tolerance=25)  # the answer is drawn on it
