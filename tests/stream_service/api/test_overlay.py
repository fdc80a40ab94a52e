"""`overlay.mjpg`, `/embed/{id}`, and the tokens that share them."""

import asyncio
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import av
import httpx
import numpy as np
import pytest
from PIL import ImageColor

from stream_service.api import overlay_feeds
from stream_service.events import now_as_text, time_as_text
from stream_service.overlays.drawing import COLOURS
from stream_service.overlays.live import Painter, Preview, Sight
from stream_service.queries.stream_spec import parse_queries
from stream_service.settings.model import Settings
from stream_service.streams.config import StreamConfig
from tests.stream_service.api.test_viewers import calling, every_action, handshake_status
from tests.support.fake_models import BOX
from tests.support.pictures import decode, encode, flat
from tests.support.service import serving
from tests.support.waiting import PATIENCE_S, until

KEY, CAT = "the owner's key", {"id": "cat", "kind": "detect", "prompt": "cat"}
BRIGHT = flat(230, 480, 640)


@contextmanager
def watching(url):
    """Yields the pictures of an MJPEG stream, which need no key."""

    def pictures(chunks, unread=b""):
        for chunk in chunks:
            unread += chunk
            while (head := re.search(rb"Length: (\d+)\r\n\r\n", unread)) and (
                end := head.end() + int(head[1])
            ) <= len(unread):
                yield decode(unread[head.end() : end])
                unread = unread[end:]

    with httpx.stream("GET", url, trust_env=False, timeout=PATIENCE_S) as reply:
        yield pictures(reply.raise_for_status().iter_bytes())


def has_box(picture):
    edge = picture[picture.shape[0] // 2, round(BOX.x_min * picture.shape[1]) + 1]
    return np.abs(edge.astype(int) - ImageColor.getrgb(COLOURS[0])).max() < 50


def is_notice(picture):
    return picture.mean() < 10 and picture.max() > 200


def share(server, stream):
    return server.http.post(f"/v1/streams/{stream}/share").raise_for_status().json()


def status(url):
    return httpx.head(url, trust_env=False).status_code


def check_overlay(server):
    """Only one frame is sent, so its answer comes after it."""
    with (
        server.put("drawn", queries=[CAT]),
        watching((links := share(server, "drawn"))["overlay"]) as pictures,
    ):
        assert is_notice(next(pictures))
        with server.socket("drawn") as sender:
            sender.send(encode(BRIGHT))
            assert next(filter(has_box, pictures)).shape == BRIGHT.shape
            with av.open(links["overlay"], options={"analyzeduration": "1"}) as video:
                assert has_box(next(video.decode()).to_ndarray(format="rgb24"))
            server.http.delete("/v1/streams/drawn/queries/cat")
            assert next(each for each in pictures if not has_box(each)).mean() > 225
        assert next(filter(is_notice, pictures)).shape == BRIGHT.shape
        server.http.delete("/v1/streams/drawn")
        assert all(map(is_notice, pictures))


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    env = {"VLMSTREAM_API_KEY": KEY, "VLMSTREAM_ALLOWED_ORIGINS": "https://home.example"}
    with serving(tmp_path_factory.mktemp("sharing") / "log", env=env, key=KEY, fake=True) as server:
        yield server


def test_the_overlay_follows_frames_answers_and_outages(owner):
    check_overlay(owner)


def test_a_token_opens_three_paths_of_one_camera_and_is_not_logged(owner):
    def opened(stream):
        for action in every_action():
            method, path = action.replace("{}", stream).split()
            if method == "WS" and handshake_status(guest, f"{path}?token={token}") != 401:
                yield action
            elif method not in ("WS", "SEND"):
                with guest.http.stream(method, path, params={"token": token}) as reply:
                    assert reply.headers["Referrer-Policy"] == "no-referrer"
                    if reply.status_code != 401 and not re.fullmatch("/(healthz|static/.*)?", path):
                        yield action.replace("HEAD", "GET")

    with owner.put("door"), owner.put("yard"), calling(owner) as guest:
        token, _ = share(owner, "door")["token"], share(owner, "yard")
        streams = {f"GET /v1/streams/{{}}/{file}" for file in ("overlay.mjpg", "snapshot.jpg")}
        assert set(opened("door")) == {*streams, "GET /embed/{}", "WS /embed/{}"}
        assert set(opened("yard")) == set()
        assert guest.http.get("/embed/door", params={"token": "é"}).status_code == 401
    assert token not in owner.log.read_text()


def test_only_a_token_lets_any_site_frame_the_page(owner):
    with owner.put("door"):
        with_key, with_token = (owner.http.get(url) for url in ("/embed/door", share(owner, "door")["embed"]))
    assert with_key.headers["Content-Security-Policy"].endswith("frame-ancestors 'self' https://home.example")
    assert with_token.is_success and "frame-ancestors" not in with_token.headers["Content-Security-Policy"]
    for path in ("/embed/door", "/v1/streams/door/overlay.mjpg"):
        assert owner.http.get(path).status_code == 404
    assert owner.http.post("/v1/streams/door/share").status_code == 404


def test_revoking_ends_a_view_that_is_being_watched(owner):
    with owner.put("door"), owner.socket("door") as sender:
        sender.send(encode(BRIGHT))
        links = share(owner, "door")
        assert share(owner, "door") == links and owner.stream("door")["shared"]
        with watching(links["overlay"]) as pictures:
            next(each for each in pictures if not is_notice(each))
            assert owner.http.delete("/v1/streams/door/share").status_code == 204
            sender.send(encode(flat(100, 480, 640)))
            *before, last = pictures
        assert is_notice(last) and not any(80 < each.mean() < 120 for each in before)
        assert not owner.stream("door")["shared"] and share(owner, "door")["token"] != links["token"]
        assert owner.http.get(links["snapshot"]).status_code == 401  # although it has the key


def test_a_successor_does_not_inherit_a_token(owner):
    with owner.put("stored"), owner.socket("temporary") as socket:
        socket.recv()
        links = [share(owner, stream)["embed"] for stream in ("stored", "temporary")]
        assert list(map(status, links)) == [200, 200]
        owner.http.delete("/v1/streams/temporary")
    with owner.put("stored"), owner.put("temporary"):
        assert list(map(status, links)) == [401, 401]


def test_a_token_outlasts_a_restart_only_with_its_camera(tmp_path):
    def start(entries, port=0):
        (tmp_path / "settings.yaml").write_text(f"streams: {{{entries}}}")
        return serving(
            tmp_path / "log", "--config", tmp_path / "settings.yaml", port=port, ready=False, fake=True
        )

    for name in "ab":
        (tmp_path / f"{name}.png").write_bytes(encode(flat(9)))
    with start(f"kept: {{}}, dropped: {{}}, moved: {{source: {tmp_path}/a.png}}") as server:
        for stream in ("stored", "revoked"):
            server.http.put(f"/v1/streams/{stream}").raise_for_status()
        links = {stream["id"]: share(server, stream["id"])["embed"] for stream in server.streams()}
        server.http.delete("/v1/streams/revoked/share").raise_for_status()
    with start(
        f"kept: {{name: New}}, moved: {{source: {tmp_path}/b.png}}", httpx.URL(server.url).port
    ) as server:
        server.http.put("/v1/streams/dropped").raise_for_status()
        assert len(links) == 5 and {name for name in links if status(links[name]) == 200} == {
            "kept",
            "stored",
        }


class Camera:
    """A backend of one stream, whose preview gives the frames that a test puts."""

    def __init__(self):
        self.frames, self.previews = asyncio.Queue(), 0

    async def preview(self, _):
        self.previews += 1
        try:
            while True:
                jpeg = encode(flat(await self.frames.get()), "JPEG")
                yield {"type": "preview", "time": now_as_text()}
                yield jpeg
        finally:
            self.previews -= 1

    async def describe(self, _):
        return {"latest": {}, "tracks": {}, "counts": {}}


async def test_a_picture_is_drawn_once_for_all_viewers_and_not_for_none(monkeypatch):
    async def view(level):
        while decode(await feeds.next_picture("door"))[0, 0, 0] != level:
            pass

    painted, paint, camera = [], Painter.paint, Camera()
    monkeypatch.setattr(Painter, "paint", lambda self, sight: painted.append(sight) or paint(self, sight))
    monkeypatch.setattr(overlay_feeds, "_IDLE_S", 0.3)
    feeds = overlay_feeds.OverlayFeeds(camera, {"door": SimpleNamespace(config=StreamConfig())})
    for level, viewers in [(50, 5), (100, 4), (150, 4)]:  # one of them stalls, and asks no more
        camera.frames.put_nowait(level)
        await asyncio.gather(*(view(level) for _ in range(viewers)))
    assert (len(list(filter(None, painted))), camera.previews) == (3, 1)
    await until(lambda: camera.previews == 0)
    camera.frames.put_nowait(200)
    await view(200)
    await until(lambda: camera.previews == 0)


@pytest.mark.parametrize(("age_s", "max_fps", "is_shown"), [(9, 5, True), (12, 5, False), (12, 0.1, True)])
def test_an_overdue_answer_is_left_out_but_counts_stay(age_s, max_fps, is_shown):
    now, queries = datetime.now(UTC), parse_queries([CAT | {"max_fps": max_fps}], Settings()).queries
    answer = {"cat": {"time": time_as_text(now - timedelta(seconds=age_s)), "latency_ms": {"total": 100}}}
    sight = Sight.of(
        Preview(b"", now), queries, {"latest": answer, "tracks": answer, "counts": {"cat": {"in": 3}}}
    )
    counted = {"cat": {"value": [], "counts": {"in": 3}}}
    assert (sight.latest, sight.tracks) == ((answer, answer) if is_shown else ({}, counted))
