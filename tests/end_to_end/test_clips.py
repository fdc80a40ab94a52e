"""Clips through the service and through `watch`, with models for which a bright picture means yes."""

import json
import time
from pathlib import Path

import httpx
import pytest

from tests.support.cameras import MediaServer
from tests.support.clips import is_copy, levels
from tests.support.pictures import encode, flat, write_clip
from tests.support.service import next_event, next_start, serving, set_queries, vlmstream

VISIT = [flat(20)] * 15 + [flat(230)] * 10  # at 10 fps
PLAY = """async link => {
    const video = Object.assign(document.createElement("video"), {src: link, muted: true, playbackRate: 4});
    await new Promise((ended, failed) => {
        Object.assign(video, {onended: ended, onerror: () => failed(video.error.message)});
        document.body.appendChild(video).play();
    });
    return [video.videoWidth, video.videoHeight];
}"""


def query(before_s=1, after_s=0.5):
    rule = {"clear_s": 0, "clip": {"before_s": before_s, "after_s": after_s}}
    return {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": rule}


def shows_the_arrival(mp4):
    return "001" in "".join("01"[level > 128] for level in levels(mp4))


def arrive(socket):
    """Pushes dark frames and then a bright one, and returns the alert."""
    for level in (20, 21, 22, 230):
        socket.send(encode(flat(level), "JPEG"))
        next_event(socket, "result")
        time.sleep(0.11)
    return next_start(socket)


@pytest.mark.peers
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_cameras_clip_shows_the_arrival_upright_in_chromium(fake_server, page, tmp_path, codec):
    with MediaServer(tmp_path) as media:
        media.publish(write_clip(tmp_path / "visit.mp4", VISIT, codec=codec, keyframe_each=5))
        with (
            fake_server.put("door", source=media.url(), rotate=90, queries=[query()]),
            fake_server.socket("door") as socket,
        ):
            while next_event(socket, "alert")["state"] != "ended":  # the first may have no past
                pass
            for _ in range(10):  # a reader that is starved of time skips, and such a clip is encoded
                mp4 = fake_server.http.get(link := next_event(socket, "alert")["clip"]).content
                if is_as_usual := shows_the_arrival(mp4) and is_copy(mp4) == (codec == "libx264"):
                    break
    assert is_as_usual
    page.goto(f"{fake_server.url}/healthz")
    assert page.evaluate(PLAY, link) == [48, 64]


def test_a_signed_link_waits_takes_ranges_and_a_kill_breaks_nothing(tmp_path):
    options = {"fake": True, "key": "k" * 20, "env": {"VLMSTREAM_API_KEY": "k" * 20}}
    with (
        serving(tmp_path / "log", **options) as server,
        httpx.Client(trust_env=False, timeout=60) as stranger,
    ):
        with server.socket("whole") as socket:
            set_queries(socket, query(before_s=30))
            whole = arrive(socket)
        link, mp4 = whole["clip"], (response := stranger.get(whole["clip"])).content
        assert response.headers["Content-Type"] == "video/mp4"
        assert levels(mp4) == pytest.approx([20, 21, 22, 230], abs=3)
        part = stranger.get(link, headers={"Range": "bytes=10-19"})
        assert (part.status_code, part.content) == (206, mp4[10:20])
        assert stranger.get(link, headers={"Range": f"bytes={len(mp4)}-"}).status_code == 416
        assert stranger.head(link).headers["Content-Length"] == str(len(mp4))
        assert stranger.get(link.partition("?")[0]).status_code == 401
        with server.socket("killed") as socket:
            set_queries(socket, query(after_s=60))
            killed = arrive(socket)
            server.process.kill()
    with serving(tmp_path / "log", port=httpx.URL(link).port, **options) as server:
        listed = server.http.get("/v1/alerts").json()["alerts"]
        assert [(each["id"], each["clip"]) for each in listed] == [(killed["id"], None), (whole["id"], link)]
        assert server.http.get(killed["snapshot"]).is_success
        missing = server.http.get(killed["clip"])
        assert missing.status_code == 404 and "no such clip" in missing.json()["error"]["message"]
        (folder,) = tmp_path.rglob("clips")
        assert [file.read_bytes() for file in folder.iterdir()] == [mp4]
        server.http.delete(f"/v1/alerts/{whole['id']}").raise_for_status()
        assert server.http.get(link).status_code == 404 and not list(folder.iterdir())


def test_watch_saves_clips_beside_the_snapshots_also_at_a_recordings_end(tmp_path):
    video = write_clip(tmp_path / "visits.mp4", VISIT + VISIT[:-7])
    (queries := tmp_path / "queries.json").write_text(json.dumps([query()]))
    flags = ["--queries", queries, "--snapshots", tmp_path / "alerts", "--fps", 10]
    events = map(json.loads, vlmstream("watch", video, *flags, fake=True).stdout.splitlines())
    started = [event for event in events if event["type"] == "alert" and event["state"] == "started"]
    clips = [Path(alert["clip"]).read_bytes() for alert in started]
    assert [(is_copy(mp4), shows_the_arrival(mp4)) for mp4 in clips] == [(True, True)] * 2
