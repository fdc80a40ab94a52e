"""`mask`: no trace of a marked patch is in any output, stored file or remote model's request."""

import asyncio
import base64
import json
import re
import sqlite3
import threading
from contextlib import ExitStack, closing, suppress
from itertools import repeat
from types import SimpleNamespace

import av
import pytest
from playwright.sync_api import expect

from tests.stream_service.api.test_mcp import agent_of, use
from tests.stream_service.api.test_overlay import is_notice, watching
from tests.support.cameras import MediaServer
from tests.support.chat_server import chat_server, completion
from tests.support.clips import is_copy, played
from tests.support.marked import MARKED, MASK, as_mounted, has_trace, is_hidden
from tests.support.network import free_port
from tests.support.page import (
    drag,
    drag_by_finger,
    has_no_sideways_scroll,
    open_live,
    own_stream,
    sending,
    until,
)
from tests.support.pictures import decode, encode, flat, write_clip
from tests.support.receivers import mosquitto, ntfy_receiver
from tests.support.service import next_event, next_start, serving, vlmstream
from tests.support.waiting import PATIENCE_S, wait_for
from tests.support.whip import whip_client

PLAIN = {"id": "q", "kind": "yes_no", "prompt": "Is it?"}
CLIP = {"before_s": 1, "after_s": 0.6}
RULE = {"clip": CLIP, "verify": {"model": "far"}, "describe": True, "describe_model": "far"}
REMOTE = {"id": "far", "kind": "caption", "model": "far", "max_fps": 2}


def data_url(picture):
    return f"data:image/png;base64,{base64.b64encode(encode(picture)).decode()}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A service with a remote model, a broker and a phone. `sent()` takes the pictures that the model got."""
    folder, broker, phone = tmp_path_factory.mktemp("mask"), free_port(), free_port()

    def sent():
        bodies, remote.calls[:] = json.dumps([call.body for call in remote.calls]), []
        return [decode(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', bodies)]

    with ExitStack() as stack:
        remote = stack.enter_context(chat_server(lambda _: is_answering.wait() and completion("Yes")))
        (is_answering := threading.Event()).set()
        topics = stack.enter_context(mosquitto(folder, broker, "secret"))
        messages = stack.enter_context(ntfy_receiver(phone))
        settings = {
            "models": {"far": {"url": remote.url, "model": "m"}},
            "mqtt": {"host": "127.0.0.1", "port": broker, "username": "home", "password": "secret"},
            "notify": [f"ntfy://127.0.0.1:{phone}/home"],
        }
        (folder / "settings.yaml").write_text(json.dumps(settings))
        flags = ["--config", folder / "settings.yaml", "--data-dir", folder / "data"]
        server = stack.enter_context(serving(folder / "log", *flags, fake=True))
        yield SimpleNamespace(**locals())


def previewed(viewer):
    next_event(viewer, "preview")
    return decode(viewer.recv(PATIENCE_S))


def under_the_mask(pixels):
    """The part around the patch, clear of the answers that are drawn in colour."""
    height, width = pixels.shape[:2]
    return pixels[int(0.15 * height) : int(0.6 * height), int(0.06 * width) : int(0.44 * width)]


def moments_of(folder, stream):
    if not (file := folder / "moments.sqlite3").exists():
        return []
    with closing(sqlite3.connect(file)) as db, suppress(sqlite3.OperationalError):  # it is being made
        rows = db.execute("SELECT jpeg FROM moments JOIN pictures USING (number) WHERE stream = ?", [stream])
        return [jpeg for (jpeg,) in rows]


async def looked_at(server, stream):
    async with agent_of(server) as agent:
        return (await use(agent, "look", camera=stream))[1]


@pytest.mark.peers
@pytest.mark.parametrize(
    ("sender", "degrees"), [("rtsp", 90), ("webrtc", 270), ("pushed", 180), ("plain", 0)]
)
def test_no_output_or_stored_file_has_a_trace(home, tmp_path, sender, degrees):
    server, picture, source = home.server, as_mounted(degrees), None
    home.sent()
    with ExitStack() as stack:
        if sender == "rtsp":
            media = stack.enter_context(MediaServer(tmp_path))
            media.publish(write_clip(tmp_path / "camera.mp4", [picture] * 10, keyframe_each=2))
            source = media.url()
        queries = [PLAIN | {"alert": RULE}, REMOTE]
        entry = {"source": source, "rotate": degrees, "mask": MASK, "remember": True, "queries": queries}
        stack.enter_context(server.put(sender, **entry))
        listener = stack.enter_context(server.socket(sender))
        if sender == "webrtc":
            stack.enter_context(whip_client(picture)).publish(server, sender)
        elif not source:
            stack.enter_context(sending(server, sender, pictures=repeat(picture), format="JPEG"))
        alert, path = next_start(listener), f"/v1/streams/{sender}/queries/q"
        assert (alert["verified"], alert["description"]) == (True, "Yes")
        jpegs = [server.http.get(alert[link]).content for link in ("snapshot", "picture")]
        jpegs += wait_for(lambda: moments_of(home.folder / "data", sender))
        server.http.post(f"/v1/streams/{sender}/ask", json={"kind": "caption", "model": "far"})
        for image in ({}, {"alert": alert["id"]}, {"image_url": data_url(MARKED)}):
            example = server.http.post(f"{path}/examples", json={"value": True} | image).json()
            jpegs.append(server.http.get(example["picture"]).content)
        jpegs += wait_for(lambda: [*filter(None, home.topics.get(f"vlmstream/{sender}/snapshot", []))])
        jpegs.append(wait_for(lambda: [m for m in home.messages if sender in m.title])[0].picture)
        with server.socket(sender, route="preview") as viewer:
            seen = [previewed(viewer), server.snapshot(sender), *map(decode, jpegs)]
        seen.append(asyncio.run(looked_at(server, sender)))
        with watching(f"{server.url}/v1/streams/{sender}/overlay.mjpg") as overlay:
            assert not has_trace(under_the_mask(next(each for each in overlay if not is_notice(each))))
        mp4 = server.http.get(alert["clip"]).content
        assert not is_copy(mp4)
        seen += [pixels for _, pixels in played(mp4)]
        assert len(sent := home.sent()) >= 3  # the query's frame, the verifier's and the description's
    assert [is_hidden(pixels) for pixels in seen + sent] == [True] * len(seen + sent)
    pictures, clips = (list((home.folder / "data").rglob(f"{alert['id']}*.{end}")) for end in ("jpg", "mp4"))
    assert pictures and all(is_hidden(decode(file.read_bytes())) for file in pictures)
    assert [file.read_bytes() for file in clips] == [mp4]


def test_older_pictures_stay_but_no_model_reads_what_is_hidden_now(home):
    server, path = home.server, "/v1/streams/late"
    home.sent()
    with (
        server.put("late", queries=[PLAIN | {"alert": RULE}]),
        server.socket("late") as socket,
        server.socket("late", route="preview") as viewer,
    ):
        home.is_answering.clear()  # so that the mask comes between the verdict and the description
        socket.send(encode(MARKED, "JPEG"))
        assert has_trace(previewed(viewer)) and has_trace(wait_for(home.sent)[0])
        server.http.put(path, json={"mask": MASK})
        home.is_answering.set()
        alert = next_start(socket)
        assert is_hidden(previewed(viewer)) and is_hidden(server.snapshot("late"))
        assert has_trace(decode(server.http.get(alert["snapshot"]).content))
        assert all(is_hidden(pixels) for _, pixels in played(server.http.get(alert["clip"]).content))
        server.http.post("/v1/alerts/ask", json={"prompt": "Is it?", "stream": "late", "model": "far"})
        assert list(map(is_hidden, home.sent())) == [True, True]
        example = server.http.post(f"{path}/queries/q/examples", json={"value": True, "alert": alert["id"]})
        assert is_hidden(decode(server.http.get(example.json()["picture"]).content))


@pytest.mark.parametrize("stream", ["stored-once", "temporary"])
def test_a_removed_streams_pictures_are_read_under_its_last_mask(home, stream):
    def read():
        home.sent()
        asked = {"prompt": "Is it?", "stream": stream, "model": "far"}
        wait_for(lambda: server.http.post("/v1/alerts/ask", json=asked).is_success)  # once the model is ready
        (picture,) = home.sent()
        return picture

    server, queries = home.server, [PLAIN | {"alert": {}}]
    with ExitStack() as stack:
        if is_stored := stream != "temporary":
            stack.enter_context(server.put(stream, queries=queries))
        socket = stack.enter_context(server.socket(stream))
        if not is_stored:
            socket.send(json.dumps({"type": "queries", "queries": queries}))
        socket.send(encode(MARKED))
        next_start(socket)
        for mask in (MASK, [], MASK):
            if is_stored:
                server.http.put(f"/v1/streams/{stream}", json={"mask": mask})
            else:
                socket.send(json.dumps({"type": "queries", "mask": mask}))
            wait_for(lambda mask=mask: is_hidden(read()) == bool(mask))
    wait_for(lambda: stream not in [each["id"] for each in server.streams()])
    assert is_hidden(read())


def test_older_examples_are_read_again_under_the_mask_and_kept_frames_go(home):
    server, path = home.server, "/v1/streams/taught/queries/q"
    with server.put("taught", queries=[PLAIN]), server.socket("taught") as socket:
        for value, picture in [(True, MARKED), (False, flat(230, 180, 320))]:
            socket.send(encode(picture))
            next_event(socket, "result")
            server.http.post(f"{path}/examples", json={"value": value})
        assert server.http.get(f"{path}/examples").json()["warnings"] == []
        assert has_trace(decode(server.http.get(f"{path}/frames/0").content))
        server.http.put("/v1/streams/taught", json={"mask": MASK})
        (warning,) = wait_for(lambda: server.http.get(f"{path}/examples").json()["warnings"])
        assert "look the same" in warning  # they differed only under the mask
        assert server.http.get(f"{path}/frames/0").status_code == 404


def test_a_socket_masks_only_a_temporary_stream_and_a_wrong_mask_changes_nothing(home):
    def send(socket, **fields):
        socket.send(json.dumps({"type": "queries", **fields}))

    def is_masked():
        socket.send(encode(MARKED))
        assert next_event(socket, "result")["query"] == "q"
        return is_hidden(server.snapshot("brief"))

    server = home.server
    with server.socket("brief") as socket:
        send(socket, queries=[PLAIN], mask=MASK)
        assert is_masked()
        send(socket, queries=[], mask=[*MASK, [[0, 0], [1, 1]]])
        assert next_event(socket, "error")["message"].startswith("mask[1]: ")
        assert is_masked()
        send(socket, queries=[PLAIN])
        assert is_masked()
        send(socket, mask=[])
        assert not is_masked()
    with server.put("stored", mask=MASK), server.socket("stored") as socket:
        send(socket, queries=[PLAIN], mask=[])
        assert "only a PUT can change its mask" in next_event(socket, "error")["message"]
        refusal = server.http.put("/v1/streams/stored", json={"name": "New", "mask": ["0,0 9,0 9,9"]})
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "mask[0]")
        assert (server.stream("stored")["mask"], server.stream("stored")["name"]) == (MASK, None)


def test_a_mask_turns_with_rotate_and_outlasts_a_restart_and_a_changed_entry(tmp_path):
    def start(text):
        (tmp_path / "settings.yaml").write_text(text)
        return serving(tmp_path / "log", "--config", tmp_path / "settings.yaml", fake=True)

    with start("streams: {hall: {rotate: 180}}") as server:
        server.http.put("/v1/streams/hall", json={"mask": MASK})
        server.http.put("/v1/streams/door", json={"mask": MASK})
        server.http.put("/v1/streams/door", json={"rotate": 90})
    with start(f"streams: {{hall: {{rotate: 270}}, yard: {{mask: {MASK}}}}}") as server:
        for stream, mounted in [("door", 0), ("hall", 180), ("yard", 0)]:
            with server.socket(stream) as socket:
                socket.send(encode(as_mounted(mounted)))
                server.wait_for_state(stream, "live")
                assert not has_trace(server.snapshot(stream))
        assert server.http.put("/v1/streams/door", json={"rotate": 0}).json()["mask"] == MASK


def test_watch_writes_and_sends_no_trace(home, tmp_path):
    home.sent()
    clip = write_clip(tmp_path / "in.mp4", [as_mounted(90)] * 12)
    (tmp_path / "queries.json").write_text(json.dumps([PLAIN | {"alert": {"clip": CLIP, "describe": True}}]))
    flags = ["--rotate", 90, "--mask", "0.1,0.2 0.4,0.2 0.4,0.55", "--mask", "0.1,0.2 0.4,0.55 0.1,0.55"]
    flags += ["--queries", tmp_path / "queries.json", "--model", "m", "--model-url", home.remote.url]
    run = vlmstream("watch", clip, *flags, "--snapshots", tmp_path / "kept", "--out", tmp_path / "out.mp4")
    assert run.returncode == 0, run.stderr
    (mp4,), jpegs = (list((tmp_path / "kept").glob(pattern)) for pattern in ("*.mp4", "*.jpg"))
    seen = [*home.sent(), *(decode(file.read_bytes()) for file in jpegs)]
    assert len(seen) >= 4 and all(map(is_hidden, seen + [pixels for _, pixels in played(mp4.read_bytes())]))
    with av.open(tmp_path / "out.mp4") as out:  # the answer is drawn along its bottom
        drawn = [frame.to_ndarray(format="rgb24") for frame in out.decode(video=0)]
    assert len(drawn) == 12 and not any(has_trace(under_the_mask(pixels)) for pixels in drawn)


def hide_the_patch(page, how, is_mirrored=False):
    page.get_by_role("button", name="Hide an area").click()
    expect(page.get_by_text("A crop hides nothing. Older stored pictures stay as they are.")).to_be_visible()
    how(page, *[(1 - x if is_mirrored else x, y) for x, y in [(0.02, 0.15), (0.45, 0.6)]])
    expect(page.get_by_role("button", name="Show area 1 again")).to_be_visible()


@pytest.mark.peers
def test_the_page_hides_an_area_of_a_camera_by_finger_and_of_its_own_by_mouse(browser, home):
    server = home.server
    with browser.page([MARKED], has_touch=True, viewport={"width": 360, "height": 740}) as page:
        with server.put("yard"), sending(server, "yard", pictures=repeat(MARKED)):
            page.goto(f"{server.url}/#camera/yard")
            expect(page.locator("#answer")).to_contain_text("Yes")
            hide_the_patch(page, drag_by_finger)
            assert is_hidden(server.snapshot("yard")) and server.stream("yard")["mask"][0][0][0] == 0
            assert has_no_sideways_scroll(page)
            page.get_by_role("button", name="Show area 1 again").click()
            assert until(page, lambda: has_trace(server.snapshot("yard")))
        open_live(page, server)
        page.get_by_label("Mirror").check()
        hide_the_patch(page, drag, is_mirrored=True)
        assert until(page, lambda: is_hidden(server.snapshot(own_stream(server)["id"])))
        page.reload()
        expect(page.locator("#latency")).to_contain_text("from camera to answer")
        assert is_hidden(server.snapshot(own_stream(server)["id"]))
