"""The service while its engine fails, and while its clients do."""

import base64
import json
import socket
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import count

import psutil
import pytest

from tests.support.oracle import noise
from tests.support.pictures import encode
from tests.support.service import next_event, serving, set_queries
from tests.support.waiting import wait_for

QUERIES = [{"kind": "yes_no", "prompt": "Is it?"}, {"kind": "caption", "max_tokens": 24}]
IMAGE_URL = f"data:image/png;base64,{base64.b64encode(encode(noise(0))).decode()}"
CALL = {"question": "Is it?", "settings": {"max_tokens": 2}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("faults") / "log"
    env = {"VLMSTREAM_HANG_S": "3", "FAKE_MODEL_HOLD": str(log.with_name("hold"))}
    with serving(log, env=env, fake=True) as server:
        yield server


@contextmanager
def load(server, streams=4):
    """Yields each stream's count of results, and of errors by code. A socket that closes fails the test."""
    heard, stop, pictures = (
        [Counter() for _ in range(streams)],
        threading.Event(),
        [encode(noise(n)) for n in (0, 1)],
    )

    def listen(socket, counts):
        for event in map(json.loads, socket):
            counts[event.get("code", event["type"])] += 1

    def send():
        for index in count():
            for each in sockets:
                each.send(pictures[index % 2])
            if stop.wait(0.1):
                return

    with ExitStack() as stack:
        sockets = [stack.enter_context(server.socket(f"load-{number}")) for number in range(streams)]
        for each in sockets:
            set_queries(each, *QUERIES)
        threads = [threading.Thread(target=listen, args=pair) for pair in zip(sockets, heard, strict=True)]
        threads.append(threading.Thread(target=send))
        for thread in threads:
            thread.start()
        try:
            yield heard
            assert all(thread.is_alive() for thread in threads)
        finally:
            stop.set()
            threads[-1].join()


def all_are_answered_anew(heard):
    before = [counts["result"] for counts in heard]
    wait_for(lambda: all(counts["result"] > was + 2 for counts, was in zip(heard, before, strict=True)))


def is_replaced(server, cause, fault):
    (hold := server.log.with_name("hold")).touch()  # or a fake model would be back before it was missed
    fault()
    health = wait_for(lambda: cause in (reply := server.http.get("/healthz")).text and reply)
    assert (health.status_code, health.json()["status"]) == (503, "recovering")
    assert server.http.post("/v1/query", json=CALL).status_code == 503
    hold.unlink()
    server.wait_until_ready()


def test_kills_under_load_end_with_every_stream_answered_and_nothing_leaked(server, pytestconfig):
    def holdings():
        service = psutil.Process(server.process.pid)
        files = {region.path for region in service.memory_maps() if region.path.startswith("/dev/shm")}
        return len(files), len(service.children()), service.num_fds() - len(service.net_connections("tcp"))

    def failed():
        return sum(counts["engine_failed"] for counts in heard)

    assert server.http.post("/v1/query", json=CALL | {"image_url": IMAGE_URL}).is_success  # maps a segment
    before, restarts, kills = (
        holdings(),
        server.metric("restarts_total", "engine"),
        pytestconfig.getoption("kills"),
    )
    with load(server) as heard:
        all_are_answered_anew(heard)
        for _ in range(kills):
            engine, errors = server.engine(), failed()
            engine.suspend()  # so that work is sure to be in flight
            wait_for(lambda: server.metric("pictures_held", "engine"))
            is_replaced(server, "exit code -9", engine.kill)
            all_are_answered_anew(heard)
            assert failed() > errors
    assert server.metric("restarts_total", "engine") == restarts + kills
    wait_for(lambda: server.metric("pictures_held", "engine") == 0)
    wait_for(lambda: holdings() == before)
    assert server.log.read_text().count("is ready again") == restarts + kills


def test_an_engine_that_hangs_while_idle_is_replaced(server):
    is_replaced(server, "did not answer", (engine := server.engine()).suspend)
    assert not engine.is_running() and server.http.post("/v1/query", json=CALL).is_success


def test_an_engine_that_runs_out_of_memory_is_replaced(tiny_model, tmp_path):
    with serving(tmp_path / "log", "--model", tiny_model, faults_expected=True) as server:
        engine = server.engine()
        with load(server) as heard, server.socket("large") as large:
            set_queries(large, *({"kind": "ask", "prompt": f"{number} " + "x" * 450} for number in range(32)))
            engine.suspend()
            engine.rlimit(psutil.RLIMIT_AS, (0, 0))
            large.send(encode(noise(0)))
            wait_for(lambda: server.metric("pictures_held", "engine"))
            is_replaced(
                server, "not ready", engine.resume
            )  # its last words depend on which allocation failed
            all_are_answered_anew(heard)
        assert not engine.is_running()
        wait_for(lambda: server.metric("kv_tokens_used") == server.metric("pictures_held", "engine") == 0)


def test_consumers_that_never_read_delay_no_one(server):
    """The viewer is owed far more than its socket can hold."""
    picture, port = encode(noise(0, 960), "JPEG"), int(server.url.rpartition(":")[2])
    with ExitStack() as stack:
        sender = stack.enter_context(server.socket("shared"))
        viewer = stack.enter_context(server.socket("shared", route="preview", max_size=None))
        for route in ("preview", "ws?tokens=true"):
            deaf = stack.enter_context(socket.socket())
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            deaf.connect(("127.0.0.1", port))
            lines = [f"GET /v1/streams/shared/{route} HTTP/1.1", "Host: 127.0.0.1", "Upgrade: websocket"]
            lines += ["Connection: Upgrade", f"Sec-WebSocket-Key: {'A' * 22}==", "Sec-WebSocket-Version: 13"]
            deaf.sendall("\r\n".join([*lines, "", ""]).encode())
            assert b"101" in deaf.recv(20)
        set_queries(sender, *QUERIES[:1])
        for frame in range(25):
            sender.send(picture)
            assert next_event(sender, "result")["frame"] == next_event(viewer, "preview")["frame"] == frame
            assert len(viewer.recv()) > 300_000
