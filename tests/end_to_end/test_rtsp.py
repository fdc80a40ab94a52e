"""Cameras, as mediamtx and its publishers."""

import json
import signal
import subprocess
from contextlib import ExitStack
from itertools import islice
from urllib.parse import quote

import av
import pytest

from tests.support.cameras import MediaServer
from tests.support.network import free_port
from tests.support.pictures import QUARTERS, decode, flat, looks_like, write_clip
from tests.support.service import FAKE_COMMAND, next_event, next_state, serving, vlmstream
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

PICTURE = QUARTERS.repeat(5, 0).repeat(5, 1)
PASSWORD = "a@b#c/d?e"


@pytest.fixture
def server(fake_server):
    return fake_server


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", [PICTURE] * 20)


def sees_the_picture(server, **written):
    with server.put("camera", **written):
        wait_for(lambda: server.stream("camera")["latest"])
        return looks_like(server.snapshot("camera"), PICTURE)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mjpeg"])
def test_each_codec_arrives_as_it_was_sent(server, tmp_path, codec):
    with MediaServer(tmp_path) as cameras:
        cameras.publish(write_clip(tmp_path / "clip.mp4", [PICTURE] * 20, codec=codec))
        assert sees_the_picture(server, source=cameras.url())
        assert "is reading from path 'live', with TCP" in cameras.log.read_text()


def test_snapshots_of_a_camera_without_queries_are_the_frames_that_they_name(server, tmp_path):
    ramp = write_clip(
        tmp_path / "ramp.mp4", [flat(20 + 10 * index) for index in range(20)], 50, keyframe_each=20
    )
    with MediaServer(tmp_path) as cameras, server.put("camera", source=cameras.url(), queries=[]):
        cameras.publish(ramp)
        offsets = set()
        for frames in (70, 77, 95):  # past the first groups, which are decoded whole
            wait_for(lambda: server.stream("camera")["counters"]["frames_received"] > frames)  # noqa: B023
            reply = server.http.get("/v1/streams/camera/snapshot.jpg").raise_for_status()
            offsets.add((round(decode(reply.content).mean() / 10) - int(reply.headers["X-Frame"])) % 20)
        assert len(offsets) == 1 and server.stream("camera")["counters"]["frames_bad"] == 0


def test_a_camera_that_refuses_tcp(server, clip, tmp_path):
    with MediaServer(tmp_path, transports=["udp"]) as cameras:
        cameras.publish(clip, rtmp=True)
        assert sees_the_picture(server, source=cameras.url())
        assert "with UDP" in cameras.log.read_text()


def test_rtmp(server, clip, tmp_path):
    with MediaServer(tmp_path) as cameras:
        cameras.publish(clip)
        assert sees_the_picture(server, source=f"rtmp://127.0.0.1:{cameras.rtmp_port}/live")


@pytest.mark.parametrize(("login", "password"), [("basic", PASSWORD), ("digest", "a@b#c+d!e")])
def test_a_password_arrives_unchanged_and_shows_nowhere(server, clip, tmp_path, login, password):
    with MediaServer(tmp_path, password=password, login=login) as cameras:
        cameras.publish(clip)
        assert sees_the_picture(server, source=cameras.url(), username="cam", password=password)
        assert sees_the_picture(server, source=cameras.url(login=f"cam:{quote(password, safe='')}@"))
        wrong = {"source": cameras.url("live?pwd=a%40b"), "password": f"{password}x"}
        with server.put("camera", username="cam", **wrong) as made, server.socket("camera") as socket:
            refusal = next_state(socket, "offline")
            said = [made, refusal, server.http.get("/v1/streams").text, server.log.read_text()]
    assert "check the username and password" in refusal["reason"]
    assert "a@b" not in str(said) and "a%40b" not in str(said)


def test_a_stream_that_is_read_and_put_back_keeps_its_password(server, clip, tmp_path):
    with MediaServer(tmp_path, password=PASSWORD) as cameras:
        cameras.publish(clip, "other")
        with server.put("camera", source=cameras.url(), username="cam", password=PASSWORD) as made:
            assert "check the path" in server.wait_for_state("camera", "offline")["reason"]
            assert sees_the_picture(server, source=cameras.url("other"), username=made["username"])


def test_a_stale_picture_is_not_served_and_a_new_size_is(server, clip, tmp_path):
    with MediaServer(tmp_path) as cameras, server.put("camera", source=cameras.url()):
        publisher = cameras.publish(clip)
        server.wait_for_state("camera", "live")
        publisher.kill()
        server.wait_for_state("camera", "offline")
        refusal = server.http.get("/v1/streams/camera/snapshot.jpg")
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "offline")
        cameras.publish(write_clip(tmp_path / "grey.mp4", [flat(90, 90, 50)] * 20))
        server.wait_for_state("camera", "live")
        assert looks_like(server.snapshot("camera"), flat(90, 90, 50))


def test_eight_cameras_get_their_own_answers_beside_a_dead_one(server, tmp_path):
    with MediaServer(tmp_path) as cameras, ExitStack() as streams:
        streams.enter_context(server.put("dead", source=f"rtsp://127.0.0.1:{free_port()}/live"))
        for level in (40, 200):
            cameras.publish(write_clip(tmp_path / f"{level}.mp4", [flat(level)] * 20), f"p{level}")
        levels = {f"camera-{number}": (40, 200)[number % 2] for number in range(8)}
        for name, level in levels.items():
            streams.enter_context(server.put(name, source=cameras.url(f"p{level}")))
        wait_for(lambda: all(server.stream(name)["counters"]["results"] >= 10 for name in levels))
        assert all(looks_like(server.snapshot(name), flat(level)) for name, level in levels.items())
        answers = [server.stream(name)["latest"]["q"]["probability"] for name in levels]
        assert answers == pytest.approx(answers[:2] * 4, abs=1e-3)
        assert answers[0] != pytest.approx(answers[1], abs=1e-3)
        assert "connection was refused" in server.stream("dead")["reason"]


def test_watch_follows_a_camera_and_hides_its_password(clip, tmp_path):
    with MediaServer(tmp_path, password=PASSWORD) as cameras:
        cameras.publish(clip)
        refused = vlmstream("watch", cameras.url(login="cam:a@bad@"), fake=True)
        assert refused.returncode == 2 and "login was refused" in refused.stderr
        assert "a@b" not in refused.stderr
        command = [*FAKE_COMMAND, "watch", cameras.url(login=f"cam:{PASSWORD}@")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
            frames = [json.loads(line)["frame"] for line in islice(watch.stdout, 3)]
            watch.send_signal(signal.SIGINT)
            assert "a@b" not in "".join(watch.communicate())
    assert len(frames) == 3 and frames == sorted(set(frames)) and watch.returncode == 130


@pytest.mark.real_model
def test_the_real_model_answers_through_every_kind_of_outage(footage, tmp_path):
    with av.open(footage / "clips/one-by-one-person-detection.mp4") as video:
        pictures = [frame.to_ndarray(format="rgb24") for frame in islice(video.decode(video=0), 120, 130)]
    clip = write_clip(tmp_path / "person.mp4", pictures)
    person = {"kind": "yes_no", "prompt": "Is there a person in this image?"}

    def comes_back():
        next_state(socket, "live")
        since = server.http.get("/v1/streams/door/snapshot.jpg").headers["X-Frame-Time"]
        while (result := next_event(socket, "result"))["time"] < since:
            pass
        return result["value"]

    with (
        MediaServer(tmp_path, password=PASSWORD) as cameras,
        serving(tmp_path / "log", env={"VLMSTREAM_STALL_S": "4"}) as server,
        server.put("door", source=cameras.url(), username="cam", password=PASSWORD, queries=[person]),
        server.socket("door") as socket,
    ):
        cameras.publish(clip)
        assert comes_back() is True

        cameras.process.kill()
        assert "closed" in next_state(socket, "offline")["reason"]
        cameras.start()
        publisher = cameras.publish(clip)
        assert comes_back() is True

        publisher.kill()
        assert "closed" in next_state(socket, "offline")["reason"]
        publisher = cameras.publish(clip)
        assert comes_back() is True

        publisher.send_signal(signal.SIGSTOP)
        assert "stopped sending" in next_state(socket, "offline")["reason"]
        publisher.send_signal(signal.SIGCONT)
        assert comes_back() is True
