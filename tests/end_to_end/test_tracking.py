"""Tracking in `serve`, `watch` and `soak`, on a scene in which a figure walks to and fro."""

import json

import av
import numpy as np
import psutil
import pytest

from engine.system import LOW_PRIORITY
from stream_service.client import Client
from tests.support.network import free_port
from tests.support.pictures import decode, write_clip
from tests.support.receivers import mosquitto
from tests.support.service import next_event, serving, vlmstream
from tests.support.waiting import PATIENCE_S, wait_for
from tests.support.walkers import find_figures, scene, to_and_fro

COUNTING = {"id": "figures", "kind": "detect", "prompt": "figure", "line": [[0.5, 1], [0.5, 0]]}


def walk_across(server, stream):
    """Pushes a walk from left to right, and returns the counts in its last frame's tracks."""
    with Client(server.url, stream, tracks=True) as client:
        for x in range(60, 121, 4):
            last = client.ask(scene((x, 40)), PATIENCE_S)["figures"]["frame"]
        events = client.events(PATIENCE_S)
        return next(e["counts"] for e in events if e["type"] == "tracks" and e["frame"] == last)


@pytest.mark.peers
def test_counts_reach_home_assistant_and_survive_a_kill(tmp_path):
    def start():
        return serving(
            tmp_path / "log", "--config", tmp_path / "home.yaml", "--data-dir", tmp_path / "data", fake=True
        )

    def newest(topic):
        return heard.get(topic, [None])[-1]

    port = free_port()
    (tmp_path / "home.yaml").write_text(
        f"mqtt: {{host: 127.0.0.1, port: {port}, username: home, password: pw}}"
    )
    with mosquitto(tmp_path, port, "pw") as heard:
        with start() as server:
            wait_for(lambda: newest("vlmstream/status") == b"online")  # it first claims its prefix
            server.http.put("/v1/streams/gate", json={"queries": [COUNTING | {"alert": {"crossing": "in"}}]})
            assert walk_across(server, "gate") == {"in": 1, "out": 0}
            wait_for(lambda: newest("vlmstream/gate/figures/in") == b"1")
            sensor = json.loads(newest("homeassistant/sensor/vlmstream/gate_figures_4_out/config"))
            assert (newest(sensor["state_topic"]), sensor["state_class"]) == (b"0", "total_increasing")
            wait_for(lambda: heard.get("vlmstream/gate/figures/alert", [])[-2:] == [b"ON", b"OFF"])
            (alert,) = server.http.get("/v1/alerts").json()["alerts"]
            (figure,) = find_figures(decode(server.http.get(alert["snapshot"]).content))
            assert alert["end_time"] == alert["time"] and alert["direction"] == "in"
            assert figure.x_min == pytest.approx(alert["object"]["x_min"], abs=0.03)
            server.process.kill()
        with start() as server:
            assert server.stream("gate")["counts"] == {"figures": {"in": 1, "out": 0}}
            assert walk_across(server, "gate") == {"in": 2, "out": 0}
            server.http.delete("/v1/streams/gate")
            wait_for(lambda: newest("vlmstream/gate/figures/in") == b"")
        with start() as server, server.put("gate", queries=[COUNTING]) as made:
            assert made["counts"] == {"figures": {"in": 0, "out": 0}}


def test_a_turned_source_is_tracked_in_its_ingest_worker(tmp_path):
    clip = write_clip(tmp_path / "walk.mp4", [np.rot90(each) for each in to_and_fro()] * 20, 20)
    queries = [
        COUNTING | {"max_fps": 2},
        {"id": "level", "kind": "ask", "prompt": "Level?", "each": "figures"},
    ]
    streams = {"gate": {"source": str(clip), "rotate": 90, "queries": queries}}
    (tmp_path / "settings.json").write_text(json.dumps({"streams": streams}))
    with serving(tmp_path / "log", "--config", tmp_path / "settings.json", fake=True) as server:
        with server.socket("gate", "?tracks=true") as socket:
            assert {next_event(socket, "crossing")["direction"] for _ in range(3)} == {"in", "out"}
            between = (next_event(socket, "tracks") for _ in range(200))
            assert any(
                len(event["value"]) == 1 and event["frame"] > event["detected_frame"] + 2 for event in between
            )
        assert wait_for(lambda: server.stream("gate")["latest"]["level"]["value"])[0]["value"].startswith(
            "level"
        )
        usual = psutil.Process(server.process.pid).nice()
        assert {worker.nice() for worker in server.workers()} == {usual}
        threads = server.engine().threads()
        assert {psutil.Process(thread.id).nice() for thread in threads} == {usual, max(usual, LOW_PRIORITY)}


def test_watch_prints_and_draws_tracks_and_gives_the_same_on_every_run(tmp_path):
    def run(*flags):
        printed = vlmstream("watch", clip, *flags, fake=True, check=True).stdout.splitlines()
        return [
            {k: v for k, v in json.loads(line).items() if k not in ("time", "latency_ms")} for line in printed
        ]

    clip = write_clip(tmp_path / "walk.mp4", frames := to_and_fro())
    (tmp_path / "queries.json").write_text(json.dumps([COUNTING]))
    events = run("--queries", tmp_path / "queries.json", "--out", tmp_path / "out.mp4")
    tracks = [event for event in events if event["type"] == "tracks"]
    assert [(e["frame"], e["detected_frame"]) for e in tracks] == [
        (n, n // 10 * 10) for n in range(len(frames))
    ]
    assert [(e["id"], e["direction"]) for e in events if e["type"] == "crossing"] == [(1, "in"), (1, "out")]
    plain = [event["value"] for event in run("--detect", "figure", "--track") if event["type"] == "tracks"]
    assert plain == [event["value"] for event in tracks]

    with av.open(tmp_path / "out.mp4") as video:
        drawn = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)][5]
    is_mark = (drawn[..., 1] > 150) & (drawn[..., 1] > drawn[..., 0])  # the video blurs green into red
    assert is_mark[100:, 99:101].any(1).all()  # the line
    assert is_mark[55:75, 58:63].any(1).all() and not is_mark[55:75, 36:46].any()  # the box has moved on

    assert "--track is for --detect" in vlmstream("watch", clip, "--track", fake=True).stderr


def test_soak_times_tracks(fake_server, tmp_path):
    flags = ["--fps", "10", "--duration", "1", "--warmup", "1", "--size", "160x120", "--min-answered", "0.01"]
    with Client(fake_server.url, "warm", [COUNTING]) as client:
        client.ask(scene(), PATIENCE_S)  # the detector has loaded
    run = vlmstream("soak", "--url", fake_server.url, "--tracks", *flags, "--json", tmp_path / "report.json")
    figures = json.loads((tmp_path / "report.json").read_text())["figures"]
    assert "Tracks events:" in run.stdout and figures["results"] > 0
    assert (
        figures["latency_ms"]["sender"]["count"] >= figures["results"]
        and figures["latency_ms"]["prefill"] is None
    )


@pytest.mark.real_model
def test_people_are_followed_over_the_crossing(footage, tmp_path):
    from benchmarks.tracking_checks import f1, labels_of, tracks_of

    with av.open(footage / "crossing/crossing.avi") as video:
        frames = [
            frame.to_ndarray(format="rgb24")
            for _, frame in zip(range(40), video.decode(video=0), strict=False)
        ]
    clip = write_clip(tmp_path / "crossing.mp4", frames, bit_rate=4_000_000)
    tracks = tracks_of(
        map(json.loads, vlmstream("watch", clip, "--detect", "person", "--track").stdout.splitlines())
    )
    assert len(tracks) == 40 and f1(tracks, labels_of(footage / "crossing"), range(40)) >= 0.65
