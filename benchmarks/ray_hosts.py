"""Runs the service on two hosts, with fake models: `python -m benchmarks.ray_hosts`.

The hosts are two network namespaces, which reach only each other. The first has Ray's head, the front, an
RTSP camera and a WebRTC sender. The second has the replica, and its own shared memory and Ray folder. It
needs Linux, iproute2, util-linux and mediamtx. It prints each check that passes, and stops at one that fails.
"""

import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from tests.support import fake_models, network
from tests.support.cameras import MediaServer
from tests.support.clips import played
from tests.support.pictures import encode, flat, looks_like, write_clip
from tests.support.ray_nodes import RAY_ENV, ray_node, replicas_on
from tests.support.service import is_gone, next_event, next_state, serving, set_queries
from tests.support.waiting import PATIENCE_S, wait_for
from tests.support.whip import whip_client

FIRST, SECOND, PORT = "10.200.0.1", "10.200.0.2", 6379
BRIGHT = flat(200, 240, 320)
QUERY = {"id": "q", "kind": "yes_no", "prompt": "Is it?", "max_fps": 5}


class Camera(MediaServer):
    rtsp_host = FIRST


def run(*command):
    subprocess.run(command, check=True)


@contextmanager
def second_host(private_folder):
    """Yields the command that runs a program there."""
    with subprocess.Popen(["unshare", "--net", "--mount", "--ipc", "cat"], stdin=subprocess.PIPE) as holder:
        wait_for(lambda: psutil.Process(holder.pid).name() == "cat")
        there = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--ipc", f"--wd={Path.cwd()}"]
        run(*f"ip link add name first type veth peer name second netns {holder.pid}".split())
        for host, name, address in [([], "first", FIRST), (there, "second", SECOND)]:
            run(*host, "ip", "address", "add", f"{address}/30", "dev", name)
            for device in (name, "lo"):
                run(*host, "ip", "link", "set", device, "up")
        for folder in ("/dev/shm", private_folder):
            run(*there, "mount", "-t", "tmpfs", "tmpfs", folder)
        yield there


def replica(server):
    (only,) = server.http.get("/healthz").json()["replicas"]
    return only


def check_pushed_frames(server):
    noise = np.random.default_rng(0).integers(128, 256, (720, 1280, 3), np.uint8)
    with server.socket("pushed") as socket:
        set_queries(socket, QUERY)
        socket.send(encode(noise))  # so large that it goes through Ray's object store
        assert next_event(socket, "result")["value"] is True
    assert server.http.post("/v1/query", json={"question": "Hi"}).json()["answer"] == "level 0"
    print("a pushed frame and a call are answered")


def check_webrtc(server):
    with (
        server.put("peer", queries=[QUERY]),
        server.socket("peer") as socket,
        whip_client(BRIGHT, host=FIRST) as sender,
    ):
        session = sender.publish(server, "peer")
        assert f" {SECOND} " in sender.peer.remoteDescription.sdp
        assert next_event(socket, "result")["value"] is True and looks_like(server.snapshot("peer"), BRIGHT)
        server.http.delete(session).raise_for_status()
        next_state(socket, "offline")
    print("a WebRTC sender's video goes straight to the replica")


def start_camera(server, url, name, after_s):
    """Returns the start of its alert."""
    with server.socket(name) as socket:
        query = QUERY | {"alert": {"clip": {"before_s": 1, "after_s": after_s}}}
        server.http.put(f"/v1/streams/{name}", json={"source": url, "queries": [query]}).raise_for_status()
        return next_event(socket, "alert")


def check_camera(server, url):
    alert = start_camera(server, url, "camera", after_s=1)
    assert looks_like(server.snapshot("camera"), BRIGHT)
    assert played(server.http.get(f"/v1/alerts/{alert['id']}/clip").raise_for_status().content)
    with server.socket("camera", route="preview") as preview:
        wait_for(lambda: isinstance(preview.recv(PATIENCE_S), bytes))
    print("a camera gives an alert, a snapshot, a clip and a preview")
    return alert


def check_cut_cable(server, node, alert):
    (former,) = replicas_on(node)
    with server.socket("camera") as socket:
        next_event(socket, "result")
        run("ip", "link", "set", "first", "down")
        cut_at = time.monotonic()
        assert next_event(socket, "error")["code"] == "engine_failed"
        assert replica(server)["status"] == "absent" and server.stream("camera")["alerting"] == ["q"]
        run("ip", "link", "set", "first", "up")
        mended_at = time.monotonic()
        next_event(socket, "result")
    print(f"a cut cable is noticed after {mended_at - cut_at:.0f} s", end=", ")
    print(f"and answers resume {time.monotonic() - mended_at:.0f} s after it is mended")
    wait_for(lambda: is_gone(former))
    alerts = server.http.get("/v1/alerts").json()["alerts"]
    assert [(each["id"], each["state"]) for each in alerts] == [(alert["id"], "started")]
    print("the alert goes on under its id, and the former replica has ended")


def main():
    network.leave_all_but_loopback()
    assert network.is_loopback_only(), "needs root, or unprivileged user namespaces"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        (rays := folder / "r").mkdir()
        there = stack.enter_context(second_host(rays))
        head = ["--head", f"--port={PORT}", "--include-dashboard=false", f"--temp-dir={rays}"]
        stack.enter_context(ray_node(folder / "head", *head, address=FIRST, cores=0))
        node = stack.enter_context(
            ray_node(folder / "second", f"--address={FIRST}:{PORT}", address=SECOND, within=there)
        )
        camera = stack.enter_context(Camera(folder, transports=["tcp"]))
        camera.publish(write_clip(folder / "clip.mp4", [BRIGHT] * 10, 10, keyframe_each=5))
        flags = ["--ray", f"{FIRST}:{PORT}", "--data-dir", folder / "data"]
        stack.callback(lambda: print(f"\nThe service's log:\n{(folder / 'log').read_text()}"))
        with serving(folder / "log", *flags, fake=True, env=RAY_ENV | fake_models.ON_REPLICAS) as server:
            assert replica(server)["node"] == SECOND
            check_pushed_frames(server)
            check_webrtc(server)
            check_cut_cable(server, node, check_camera(server, camera.url()))
            unfinished = start_camera(server, camera.url(), "stopped", after_s=30)
            time.sleep(2)  # a camera's video reaches its node in half-second parts
        assert played((folder / "data" / "clips" / f"{unfinished['id']}.mp4").read_bytes())
        wait_for(lambda: not replicas_on(node))
        print("a stop finishes the clip that was under way, and ends the replica")


if __name__ == "__main__":
    main()
