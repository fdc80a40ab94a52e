"""Ingest workers: how they grow, fail and clean up."""

import time
from contextlib import ExitStack

import psutil
import pytest

from tests.support.browser import page_with_camera
from tests.support.cameras import MediaServer
from tests.support.pictures import QUARTERS, write_clip
from tests.support.service import next_event, serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

POOLED_THREADS = 12  # the pools that resize frames and read the page's files keep the threads that they made


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    folder = tmp_path_factory.mktemp("camera")
    with MediaServer(folder) as cameras:
        cameras.publish(write_clip(folder / "clip.mp4", [QUARTERS] * 30, 30, keyframe_each=1))
        yield cameras.url()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("workers") / "log"
    with serving(log, env={"VLMSTREAM_INGEST_WORKERS": "2"}, fake=True) as server:
        yield server


def holdings(process):
    """Threads; and descriptors, shared memory and children. A client decides how long HTTP stays open."""
    shared = {region.path for region in process.memory_maps() if region.path.startswith("/dev/shm")}
    clients = sum(each.laddr.port in listening(process) for each in process.net_connections("tcp"))
    return process.num_threads(), (process.num_fds() - clients, shared, len(process.children()))


def steady_holdings(process):
    """What a process holds once it has closed all that an earlier test left."""
    readings = []

    def is_steady():
        readings.append(holdings(process))
        time.sleep(0.1)
        return readings[-5:] == [readings[-1]] * 5

    wait_for(is_steady)
    return readings[-1]


def listening(process):
    return {each.laddr.port for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}


def is_back(process, before):
    threads, (descriptors, shared, children) = holdings(process)
    most_threads, (most_descriptors, all_shared, most_children) = before
    is_within = descriptors <= most_descriptors and shared <= all_shared and children <= most_children
    return is_within and threads <= most_threads + POOLED_THREADS


def results(server, stream):
    return server.stream(stream)["counters"]["results"]


@pytest.mark.parametrize(("fault", "cause"), [("kill", "exit code -9"), ("suspend", "hung")])
def test_a_workers_end_costs_only_its_own_streams_a_reconnection(server, camera, fault, cause):
    names = [f"{fault}-{number}" for number in range(6)]
    wait_for(lambda: not server.workers())
    with ExitStack() as streams:
        for name in names:
            streams.enter_context(server.put(name, source=camera))
        wait_for(lambda: all(results(server, name) for name in names))
        first, second = sorted(server.workers(), key=lambda worker: len(worker.net_connections()))
        assert [len(worker.net_connections()) for worker in (first, second)] == [2, 4]

        getattr(first, fault)()
        wait_for(lambda: server.log.read_text().count(cause) == 3)
        before = {name: results(server, name) for name in names}
        wait_for(lambda: all(results(server, name) > before[name] + 1 for name in names))
        assert [f"{name} is offline" in server.log.read_text() for name in names] == [False] * 4 + [True] * 2
        assert second.is_running() and not first.is_running()


def rounds_leave_nothing(server, camera, one_round, rounds):
    """A stream that stays keeps the worker alive: its end would hide what it leaks."""
    service = psutil.Process(server.process.pid)
    wait_for(lambda: not server.workers())
    at_rest = steady_holdings(service)
    with server.put("stays", source=camera):
        wait_for(lambda: results(server, "stays"))
        (worker,) = server.workers()
        before = {process: steady_holdings(process) for process in (service, worker)}
        for _ in range(rounds):
            one_round()
        wait_for(lambda: all(is_back(*pair) for pair in before.items()))
    wait_for(lambda: is_back(service, at_rest))
    assert server.http.get("/v1/streams").json() == {"streams": []}


def test_adding_and_removing_a_camera(server, camera):
    def one_round():
        with server.put("comes", source=camera), server.socket("comes") as socket:
            next_event(socket, "result")

    rounds_leave_nothing(server, camera, one_round, 200)


def test_reloading_the_page(server, camera, tmp_path, pytestconfig):
    def one_round():
        page.goto(f"{server.url}/#live")
        page.wait_for_function("() => document.querySelector('#transport').textContent.endsWith('WebRTC')")
        page.goto("about:blank")

    with page_with_camera(tmp_path, [QUARTERS] * 3) as page:
        rounds_leave_nothing(server, camera, one_round, pytestconfig.getoption("--reloads"))
