"""The service on a real Ray cluster of two nodes: the API's own tests, then losses, and last a stop."""

import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from stream_service.client import Client, ClientError
from tests.end_to_end import test_pictures, test_whip
from tests.end_to_end.test_whip import test_a_clients_pixels_reach_the_engine  # noqa: F401
from tests.stream_service.api import test_search
from tests.stream_service.api.conftest import SETTINGS
from tests.stream_service.api.test_asking import *  # noqa: F403
from tests.stream_service.api.test_callers import test_openais_calls_reuse_only_their_own_callers_work  # noqa: F401
from tests.stream_service.api.test_client import *  # noqa: F403
from tests.stream_service.api.test_costly_schemas import *  # noqa: F403
from tests.stream_service.api.test_examples import *  # noqa: F403
from tests.stream_service.api.test_existing_clients import *  # noqa: F403
from tests.stream_service.api.test_guard import *  # noqa: F403
from tests.stream_service.api.test_memory import check_memory
from tests.stream_service.api.test_mode import *  # noqa: F403
from tests.stream_service.api.test_overlay import check_overlay
from tests.stream_service.api.test_previews import *  # noqa: F403
from tests.stream_service.api.test_routes import *  # noqa: F403
from tests.stream_service.api.test_sockets import *  # noqa: F403
from tests.stream_service.api.test_stream_edits import *  # noqa: F403
from tests.support.cameras import MediaServer
from tests.support.clips import played
from tests.support.fake_models import ON_REPLICAS
from tests.support.network import free_port
from tests.support.pictures import QUARTERS, encode, write_clip
from tests.support.ray_nodes import RAY_ENV, kill_tree, ray_node, replicas_on
from tests.support.service import next_event, read_until, serving, set_queries
from tests.support.waiting import PATIENCE_S, wait_for

del test_both_clients_with_moondream  # noqa: F821 (it starts a service of its own)
pytestmark = pytest.mark.peers

ALWAYS = {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": {"min_probability": 0}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its address, and the processes of its second node and its head."""
    port, logs = free_port(), tmp_path_factory.mktemp("ray")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for its sockets
        flags = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}"]
        with (
            ray_node(logs / "head", *flags) as head,
            ray_node(logs / "second", f"--address=127.0.0.1:{port}") as second,
        ):
            yield f"127.0.0.1:{port}", second, head


@pytest.fixture(scope="module")
def serve(cluster, tmp_path_factory):
    """Starts a service in place of the former, since each takes all the cluster's cores."""

    def start(*flags, **options):
        running.close()
        log = tmp_path_factory.mktemp("front") / "log"
        server = running.enter_context(serving(log, *flags, "--ray", cluster[0], **options))
        wait_for(lambda: states(server) == ["ready", "ready"])
        return server

    with ExitStack() as running:
        yield start


@pytest.fixture(scope="module")
def server(serve, tiny_model, tiny_detector, tmp_path_factory):
    (settings := tmp_path_factory.mktemp("settings") / "settings.yaml").write_text(SETTINGS)
    flags = ["--config", settings, "--model", tiny_model, "--detector", tiny_detector, "--device", "cpu"]
    return serve(*flags, env=RAY_ENV)


@pytest.fixture(scope="module")
def fake_server(serve):
    """Its replicas restart quickly. Tests of `server` must come before all of this one's."""
    return serve(fake=True, env=RAY_ENV | ON_REPLICAS)


def states(server):
    return sorted(replica["status"] for replica in server.http.get("/healthz").json()["replicas"])


def replica_on(node):
    (actor,) = replicas_on(node)
    return actor


def test_health_names_the_replicas_way_of_running(server):
    health = server.http.get("/healthz").json()
    assert (health["graphs"], health["fallbacks"]) == (False, []) and health["kernels"]


def test_replicas_and_their_engines_run_at_the_usual_priority_and_engines_load_no_ray(server, cluster):
    for actor in map(replica_on, cluster[1:]):
        assert {process.nice() for process in [actor, *actor.children()]} == {os.nice(0)}
        assert not any("_raylet" in part.path for child in actor.children() for part in child.memory_maps())


def test_one_sender_at_a_time(fake_server):
    test_whip.test_one_sender_at_a_time(fake_server)


def test_a_replica_chooses_a_picture_and_the_front_stores_it(fake_server):
    test_pictures.test_the_picture_has_its_own_link_frame_and_box(fake_server)


def test_the_front_draws_a_replicas_overlay(fake_server):
    check_overlay(fake_server)


def test_a_replica_picks_moments_and_the_front_finds_them(fake_server):
    test_search.test_a_remembered_moment_is_found_and_asked_about_until_its_camera_is_removed(fake_server)


def test_a_replica_makes_a_clip_and_the_front_stores_it(fake_server):
    server = fake_server
    query = ALWAYS | {"alert": {"min_probability": 0, "clip": {"before_s": 1, "after_s": 0}}}
    with server.socket("filmed") as socket:
        set_queries(socket, query)
        socket.send(encode(QUARTERS, "JPEG"))
        link = next_event(socket, "alert")["clip"]
    ((_, pixels),) = played(server.http.get(link).raise_for_status().content)
    assert np.abs(pixels.astype(int) - QUARTERS).mean() < 12
    wait_for(lambda: not open_alerts(server))


def test_a_replica_tells_the_front_when_an_alerts_gap_is_over(fake_server):
    server = fake_server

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


def test_a_killed_replica_leaves_no_shared_memory_and_gets_its_share_of_streams_back(fake_server, cluster):
    server = fake_server

    def places():
        return sorted(str(server.stream(name).get("replica")) for name in clients)

    def ask_all():
        for client in clients.values():
            try:
                assert list(client.ask(QUARTERS, PATIENCE_S)) == ["q"]
            except ClientError as error:
                assert error.code == "engine_failed" and not has_recovered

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


def test_tracks_and_counts_come_from_a_replica_and_outlive_it(fake_server, cluster):
    """The fake detector boxes any bright image, so one detection and a pan are enough for crossings."""
    server = fake_server
    texture = np.random.default_rng(0).integers(40, 256, (30, 40, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    query = {"id": "q", "kind": "detect", "prompt": "cat", "min_score": 0.01, "max_fps": 0.001}
    query |= {"line": [[0.7, 1], [0.7, 0]], "anchor": "center"}
    with server.put("gate", queries=[query]), Client(server.url, "gate", tracks=True) as client:
        for shift in range(0, 80, 4):
            client.ask(np.roll(texture, shift, 1), PATIENCE_S)
        counts = server.stream("gate")["counts"]["q"]
        crossings = (event for event in client.events(PATIENCE_S) if event["type"] == "crossing")
        assert counts["in"] > 0 and any(event["counts"] == counts for event in crossings)
        assert any(event["type"] == "tracks" for event in client.events(PATIENCE_S))
        server.http.put(
            "/v1/streams/gate/queries/q", json=query | {"crop": {"x_min": 0.1}}
        )  # ends the tracks
        visit = next(event for event in client.events(PATIENCE_S) if event["type"] == "visit")
        assert server.http.get("/v1/streams/gate/visits").json()["visits"] == [visit]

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


def test_streams_and_their_alerts_outlive_a_node(fake_server, cluster, tmp_path):
    """`-s` shows how long it took."""
    server = fake_server

    def until_answered(name):
        """Its events, up to a result that came after any move."""
        events = []
        while "replica was lost" not in json.dumps(events) and name in moving:
            events += read_until(sockets[name], "status")
        if name.startswith("pushed"):
            wait_for(lambda: server.stream(name)["replica"] is not None and server.stream(name)["queries"])
            sockets[name].send(encode(QUARTERS))
        return events + read_until(sockets[name], "result")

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


def test_a_replica_gives_a_removed_streams_memory_back(fake_server, cluster):
    kill_tree(cluster[1])  # so that the stream goes to the head
    wait_for(lambda: states(fake_server) == ["absent", "ready"])
    check_memory(fake_server, lambda: replica_on(cluster[2]))


def test_a_stop_finishes_clips_and_ends_no_alert(fake_server):
    query = ALWAYS | {"alert": {"min_probability": 0, "clip": {"before_s": 1, "after_s": 30}}}
    with fake_server.socket("stopped") as socket:
        set_queries(socket, query)
        socket.send(encode(QUARTERS, "JPEG"))
        alert_id = next_event(socket, "alert")["id"]
        fake_server.process.terminate()
        assert fake_server.process.wait(PATIENCE_S) == 0
    with serving(
        fake_server.log.with_name("again"), "--data-dir", fake_server.log.parent / "vlmstream", fake=True
    ) as again:
        assert open_alerts(again) == {alert_id}
        assert len(played(again.http.get(f"/v1/alerts/{alert_id}/clip").raise_for_status().content)) == 1
