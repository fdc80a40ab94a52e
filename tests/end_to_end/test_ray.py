"""The service on a real Ray cluster of two nodes: the API's own tests, and then the loss of a node."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pytest

from stream_service.client import Client, ClientError
from tests.end_to_end.test_whip import test_a_clients_pixels_reach_the_engine, test_one_sender_at_a_time  # noqa: F401
from tests.stream_service.api.conftest import SETTINGS
from tests.stream_service.api.test_callers import test_openais_calls_reuse_only_their_own_callers_work  # noqa: F401
from tests.stream_service.api.test_client import *  # noqa: F403
from tests.stream_service.api.test_costly_schemas import *  # noqa: F403
from tests.stream_service.api.test_examples import *  # noqa: F403
from tests.stream_service.api.test_existing_clients import *  # noqa: F403
from tests.stream_service.api.test_guard import *  # noqa: F403
from tests.stream_service.api.test_previews import *  # noqa: F403
from tests.stream_service.api.test_routes import *  # noqa: F403
from tests.stream_service.api.test_sockets import *  # noqa: F403
from tests.stream_service.api.test_stream_edits import *  # noqa: F403
from tests.support.cameras import MediaServer
from tests.support.clips import played
from tests.support.network import free_port
from tests.support.pictures import QUARTERS, encode, write_clip
from tests.support.service import next_event, read_until, serving, set_queries
from tests.support.waiting import PATIENCE_S, wait_for

del test_both_clients_with_moondream  # noqa: F821 (it starts a service of its own)
pytestmark = pytest.mark.peers

RAY_ENV = {"RAY_USAGE_STATS_ENABLED": "0"}
RAY_ENV |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
ALWAYS = {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": {"min_probability": 0}}


def kill_tree(process):
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its address, and the processes of its second node and its head."""
    port, logs, nodes = free_port(), tmp_path_factory.mktemp("ray"), []
    start = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--block",
        "--num-cpus=1",
        "--node-ip-address=127.0.0.1",
    ]
    start += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))  # short, for its sockets
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}"]
        for name, flags in [("head", head), ("second", [f"--address=127.0.0.1:{port}"])]:
            with (logs / name).open("w") as log:
                node = psutil.Popen(
                    [*start, *flags],
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    env=os.environ | RAY_ENV | {"PYTHONUNBUFFERED": "1"},
                )
            nodes.append(node)
            stack.callback(node.wait)
            stack.callback(lambda node=node: node.poll() is None and kill_tree(node))
            wait_for(lambda: "runtime started" in (logs / name).read_text() or node.poll() is not None)  # noqa: B023
            assert node.poll() is None, (logs / name).read_text()
        yield f"127.0.0.1:{port}", *reversed(nodes)


@pytest.fixture(scope="module")
def server(cluster, tiny_model, tiny_detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    (folder / "settings.yaml").write_text(SETTINGS)
    flags = ["--config", folder / "settings.yaml", "--model", tiny_model, "--detector", tiny_detector]
    with serving(folder / "log", *flags, "--device", "cpu", "--ray", cluster[0], env=RAY_ENV) as server:
        wait_for(lambda: states(server) == ["ready", "ready"])
        yield server


def states(server):
    return sorted(replica["status"] for replica in server.http.get("/healthz").json()["replicas"])


def replica_on(node):
    (actor,) = (p for p in node.children(recursive=True) if p.name().startswith("ray::Replica"))
    return actor


def test_health_names_the_replicas_way_of_running(server):
    health = server.http.get("/healthz").json()
    assert (health["graphs"], health["fallbacks"]) == (False, []) and health["kernels"]


def test_replicas_and_their_engines_run_at_the_usual_priority(server, cluster):
    for actor in map(replica_on, cluster[1:]):
        assert {process.nice() for process in [actor, *actor.children()]} == {os.nice(0)}


def test_a_replica_makes_a_clip_and_the_front_stores_it(server):
    query = ALWAYS | {"alert": {"min_probability": 0, "clip": {"before_s": 1, "after_s": 0}}}
    with server.socket("filmed") as socket:
        set_queries(socket, query)
        socket.send(encode(QUARTERS, "JPEG"))
        link = next_event(socket, "alert")["clip"]
    ((_, pixels),) = played(server.http.get(link).raise_for_status().content)
    assert np.abs(pixels.astype(int) - QUARTERS).mean() < 12
    wait_for(lambda: not open_alerts(server))


def test_a_replica_tells_the_front_when_an_alerts_gap_is_over(server):
    def is_in_gap():
        (alert,) = server.http.get("/v1/alerts?stream=dark").json()["alerts"]
        return any(gap["end"] is None for gap in alert["gaps"])

    with server.put("dark", queries=[ALWAYS | {"alert": {"min_probability": 0, "gap_s": None}}]) as stream:
        assert stream["queries"][0]["alert"]["gap_s"] is None
        with server.socket("dark") as socket:
            socket.send(encode(QUARTERS))
            next_event(socket, "alert")
        wait_for(is_in_gap)
        with server.socket("dark") as socket:
            socket.send(encode(QUARTERS))
            wait_for(lambda: not is_in_gap())
    wait_for(lambda: not open_alerts(server))


def test_a_killed_replica_leaves_no_shared_memory_and_gets_its_share_of_streams_back(server, cluster):
    def places():
        return sorted(str(server.stream(name).get("replica")) for name in clients)

    def ask_all():
        for client in clients.values():
            try:
                assert list(client.ask(QUARTERS, PATIENCE_S)) == ["q"]
            except ClientError as error:
                assert error.code == "engine_failed" and not has_recovered

    server.http.delete("/v1/streams/door")
    wait_for(lambda: server.http.get("/v1/streams").json() == {"streams": []})
    with ExitStack() as stack:
        clients = {name: stack.enter_context(Client(server.url, name, [ALWAYS])) for name in "abcd"}
        has_recovered = False
        ask_all()
        alerts = wait_for(lambda: len(found := open_alerts(server)) == 4 and found)
        replica = replica_on(cluster[1])
        segments = {region.path for region in replica.memory_maps() if "/psm_" in region.path}
        assert segments and all(not Path(path).exists() for path in segments)

        kill_tree(replica)
        wait_for(lambda: places() in (["0"] * 4, ["1"] * 4))
        ask_all()  # these meet the errors of the loss
        has_recovered = True
        wait_for(lambda: ask_all() or places() == ["0", "0", "1", "1"])  # no frame is lost to the moves
        ask_all()
        assert open_alerts(server) == alerts and all(server.stream(name)["alerting"] for name in clients)
    wait_for(lambda: not open_alerts(server))


def test_tracks_and_counts_come_from_a_replica_and_outlive_it(server, cluster):
    """The tiny detector boxes anything, so one detection and a pan are enough for crossings."""
    texture = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    query = {"id": "q", "kind": "detect", "prompt": "cat", "min_score": 0.01, "max_fps": 0.001}
    query |= {"line": [[0.7, 1], [0.7, 0]], "anchor": "center"}
    with server.put("gate", queries=[query]), Client(server.url, "gate", tracks=True) as client:
        for shift in range(0, 80, 4):
            client.ask(np.roll(texture, shift, 1), PATIENCE_S)
        counts = server.stream("gate")["counts"]["q"]
        crossings = (event for event in client.events(PATIENCE_S) if event["type"] == "crossing")
        assert counts["in"] > 0 and any(event["counts"] == counts for event in crossings)
        assert any(event["type"] == "tracks" for event in client.events(PATIENCE_S))

        for actor in map(replica_on, cluster[1:]):
            kill_tree(actor)
        server.wait_for_state("gate", "connecting")
        wait_for(
            lambda: states(server) == ["ready", "ready"] and server.stream("gate")["replica"] is not None
        )
        assert server.stream("gate")["counts"] == {"q": counts}
        history = server.http.get("/v1/streams/gate/results/summary?query=q").json()
        assert history["crossings"] == counts
        assert {state["type"] for state in history["states"]} == {"count", "gap"}


def open_alerts(server):
    return {a["id"] for a in server.http.get("/v1/alerts").json()["alerts"] if a["state"] == "started"}


def test_streams_and_their_alerts_outlive_a_node(server, cluster, tmp_path):
    """`-s` shows how long it took."""

    def until_answered(name):
        """Its events, up to a result that came after any move."""
        events = []
        while "replica was lost" not in json.dumps(events) and name in moving:
            events += read_until(sockets[name], "status")
        if name.startswith("pushed"):
            wait_for(lambda: server.stream(name)["replica"] is not None and server.stream(name)["queries"])
            sockets[name].send(encode(QUARTERS))
        return events + read_until(sockets[name], "result")

    server.http.delete("/v1/streams/door")
    wait_for(lambda: server.http.get("/v1/streams").json() == {"streams": []})
    earlier = {alert["id"] for alert in server.http.get("/v1/alerts").json()["alerts"]}
    with MediaServer(tmp_path) as cameras, ExitStack() as stack:
        cameras.publish(write_clip(tmp_path / "clip.mp4", [QUARTERS] * 5, 5, keyframe_each=1))
        sockets, moving = {}, []
        for name in ("pulled-1", "pulled-2", "pushed-1", "pushed-2"):
            sockets[name] = stack.enter_context(server.socket(name))
            next_event(sockets[name], "status")
            if name.startswith("pulled"):
                stack.enter_context(server.put(name, source=cameras.url(), rotate=90, queries=[ALWAYS]))
                set_queries(
                    sockets[name], {"id": "beside", "kind": "yes_no", "prompt": "Is it?", "max_fps": 1}
                )
            else:
                set_queries(sockets[name], ALWAYS)
                sockets[name].send(encode(QUARTERS))
        alerts = {name: next_event(socket, "alert")["id"] for name, socket in sockets.items()}
        before = {name: server.stream(name)["replica"] for name in sockets}
        assert list(before.values()) == [0, 1, 0, 1]
        assert all(
            f'vlmstream_replica_up{{replica="{n}"}} 1' in server.http.get("/metrics").text for n in (0, 1)
        )

        kill_tree(cluster[1])
        killed_at = time.monotonic()
        wait_for(lambda: states(server) == ["absent", "ready"])
        (left,) = (
            r["replica"] for r in server.http.get("/healthz").json()["replicas"] if r["status"] == "ready"
        )
        moving += [name for name in sockets if before[name] != left]
        heard = {name: until_answered(name) for name in sockets}
        print(f"every stream was answered again after {time.monotonic() - killed_at:.1f} s")
        assert len(moving) == 2 and {server.stream(name)["replica"] for name in sockets} == {left}
        assert [heard[name][-1]["frame"] for name in ("pushed-1", "pushed-2")] == [1, 1]
        assert [server.snapshot(name).shape for name in ("pulled-1", "pulled-2")] == [(64, 48, 3)] * 2
        assert server.http.post(
            "/v1/query", json={"question": "Hi", "settings": {"max_tokens": 1}}
        ).is_success

        replica_on(cluster[2]).kill()  # the last one: its streams wait until Ray has started it again
        assert server.wait_for_state("pulled-1", "connecting")["alerting"] == ["q"]
        moving += sockets
        heard = {name: heard[name] + until_answered(name) for name in sockets}

        for name, socket in sockets.items():
            if name.startswith("pulled"):
                assert [query["id"] for query in server.stream(name)["socket_queries"]] == ["beside"]
            never = ALWAYS | {"alert": {"min_probability": 1, "clear_s": 0}}
            server.http.put(f"/v1/streams/{name}/queries/q", json=never).raise_for_status()
            (end,) = (
                event for event in heard[name] + read_until(socket, "alert") if event["type"] == "alert"
            )
            assert (end["id"], end["state"]) == (alerts[name], "ended")
    stored = server.http.get("/v1/alerts").json()["alerts"]
    assert sorted(alert["id"] for alert in stored if alert["id"] not in earlier) == sorted(alerts.values())
