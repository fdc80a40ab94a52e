"""Short soaks of the real service, judged on delivery and not on time."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.cameras import mediamtx, take
from tests.support.network import free_port
from tests.support.pictures import encode, flat, write_clip
from tests.support.service import COMMAND, is_gone, serving, vlmstream
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("soaked") / "log", fake=True) as server:
        yield server


@pytest.fixture
def with_mediamtx():
    return os.environ | {"PATH": f"{mediamtx().parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("transport", ["ws", "webrtc", "rtsp"])
def test_each_transport_delivers(server, transport, with_mediamtx, tmp_path):
    write_clip(tmp_path / "clip.mp4", [flat(4 * level) for level in range(60)])
    flags = ["--streams", 2, "--fps", 2, "--duration", 3, "--min-answered", 0.6, "--video", "clip.mp4"]
    flags += ["--url", server.url, "--transport", transport, "--json", "a.json"]
    run = vlmstream("soak", *flags, cwd=tmp_path, env=with_mediamtx)
    report = json.loads((tmp_path / "a.json").read_text())
    assert set(report["verdict"]["failures"]) <= {"latency_growth"}, run.stdout
    clock = "sender" if transport == "ws" else "server"
    assert report["judged_clock"] == clock and f"judges the {clock}'s clock" in run.stdout
    figures = report["figures"]
    assert [stream["frames_due"] for stream in figures["streams"]] == [6, 6]
    assert figures["latency_ms"]["sender"]["p50"] >= figures["latency_ms"]["server"]["p50"] > 0
    assert figures["timeline"][0]["memory_mb"] > 100 and figures["load"]["device_busy"]["engine"] > 0
    wait_for(lambda: not any("soak" in s["id"] for s in server.http.get("/v1/streams").json()["streams"]))


def test_each_transport_finds_the_planted_events_in_the_right_frames(server, with_mediamtx, tmp_path):
    """The fake model says yes to a bright image, so a frame that is miscounted gives a false yes."""
    for name, level in (("night.png", 0), ("visitor.png", 255)):
        (tmp_path / name).write_bytes(encode(flat(level)))
    flags = ["--events", "--video", "night.png", "--visitor", "visitor.png", "--visitor-height", 1]
    flags += ["--streams", 2, "--fps", 10, "--duration", 3, "--warmup", 1, "--event-every", 1.5]
    flags += ["--motion", "rain", "--size", "64x64", "--min-seen", 0.3, "--url", server.url]

    def soak(transport):
        own = ["--transport", transport, "--json", transport]
        return transport, vlmstream("soak", *flags, *own, cwd=tmp_path, env=with_mediamtx)

    with ThreadPoolExecutor() as pool:
        for transport, run in pool.map(soak, ["ws", "webrtc", "rtsp"]):
            assert "Visits of 0.5 s, confirmed" in run.stdout, run.stderr
            found = json.loads((tmp_path / transport).read_text())["figures"]["events"]
            visits, lasting = found["visits"], found["lasting"]
            assert (visits["planted"], lasting["planted"], found["false_yeses"]) == (3, 1, 0)
            assert visits["confirmed"] == visits["seen"] > 0 and found["empty_answers"] > 0


def test_its_rtsp_video_needs_a_login(server, with_mediamtx):
    flags = ["--url", server.url, "--transport", "rtsp", "--fps", "5", "--size", "32x32"]
    with psutil.Popen([*COMMAND, "soak", *flags], stderr=subprocess.DEVNULL, env=with_mediamtx) as soak:
        try:
            (stream,) = wait_for(
                lambda: [s for s in server.streams() if s["source"] and s["state"] == "live"]
            )
            (status,) = take(f"{stream['source'].rpartition('/')[0]}/{stream['id']}", 1)
        finally:
            soak.terminate()
    assert "the login was refused" in (getattr(status, "reason", None) or "it was read")


def test_its_own_service_and_mediamtx_end_when_it_is_killed(tiny_model, with_mediamtx, tmp_path):
    flags = ["--model", tiny_model, "--transport", "rtsp", "--fps", "2", "--warmup", "0"]
    env = with_mediamtx | {"VLMSTREAM_HOST": "0.0.0.0", "TMPDIR": str(tmp_path)}  # the first is not for it
    with psutil.Popen([*COMMAND, "soak", *flags], stderr=subprocess.PIPE, text=True, env=env) as soak:
        assert any("measuring" in line for line in soak.stderr)
        children = soak.children(recursive=True)
        soak.kill()
    assert len(children) >= 4
    wait_for(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--transport", "rtsp"], 2, "mediamtx on PATH"),
        (["--min-answered", "0"], 2, "min_answered: Input should be greater than 0"),
        (["--visit-s", "1"], 2, "--visit-s needs --events"),
        (["--streams", "257"], 2, "max_streams"),
        (["--url", "ftp://a"], 2, "--url is"),
        (["--url", f"127.0.0.1:{free_port()}"], 1, "cannot reach"),
    ],
)
def test_a_mistake_names_its_cause(flags, code, cause):
    run = vlmstream("soak", "--size", "32x32", *flags, env=os.environ | {"PATH": ""})
    assert run.returncode == code and cause in run.stderr
