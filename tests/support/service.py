"""The command as users run it, on loopback."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from websockets.sync.client import connect

from tests.support.network import free_port
from tests.support.openapi import check_reply
from tests.support.pictures import decode, encode
from tests.support.waiting import PATIENCE_S, wait_for

COMMAND = [sys.executable, "-m", "stream_service"]
FAKE_COMMAND = [sys.executable, "-m", "tests.support.fake_models"]
_homes_in_use = set()


def vlmstream(*arguments, fake=False, **options):
    """With `fake`, here and in `serving`, the models are those of `fake_models.py`."""
    run = subprocess.run(
        [*(FAKE_COMMAND if fake else COMMAND), *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )
    assert "Traceback" not in run.stderr, run.stderr
    return run


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx.Client
    log: Path

    def socket(self, stream, query="", route="ws", **options):
        url = f"{self.url.replace('http', 'ws')}/v1/streams/{stream}/{route}{query}"
        if key := self.http.headers.get("Authorization"):
            options["additional_headers"] = {"Authorization": key}
        return connect(url, proxy=None, max_queue=None, **options)

    def stream(self, stream):
        return self.http.get(f"/v1/streams/{stream}").json()

    def streams(self):
        return self.http.get("/v1/streams").json()["streams"]

    def wait_for_state(self, stream, state):
        return wait_for(lambda: (found := self.stream(stream)).get("state") == state and found)

    def snapshot(self, stream):
        return decode(self.http.get(f"/v1/streams/{stream}/snapshot.jpg").raise_for_status().content)

    @contextmanager
    def put(self, stream, **written):
        """Removes the stream afterwards."""
        written.setdefault("queries", [{"id": "q", "kind": "yes_no", "prompt": "Is it?", "max_fps": 5}])
        response = self.http.put(f"/v1/streams/{stream}", json=written)
        assert response.is_success, response.text
        try:
            yield response.json()
        finally:
            self.http.delete(f"/v1/streams/{stream}")

    def _children(self, is_wanted):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] * is_wanted(" ".join(region.path for region in child.memory_maps()))
        return found

    def workers(self):
        """The ingest workers: the children that have FFmpeg's libraries and not torch's."""
        return self._children(lambda libraries: "av.libs" in libraries and "libtorch" not in libraries)

    def engine(self):
        """The oldest child that is a model's, real or fake. The detector starts later."""
        models = self._children(lambda libraries: "numpy" in libraries and "av.libs" not in libraries)
        return min(
            self._children(lambda libraries: "libtorch" in libraries) or models,
            key=psutil.Process.create_time,
        )

    def metric(self, name, label=None):
        labels = rf'\{{\w+="{label}"\}}' if label else ""
        return float(re.search(rf"^vlmstream_{name}{labels} (\S+)", self.http.get("/metrics").text, re.M)[1])

    def has_seen(self, result, picture):
        """Whether a yes/no is nearer the engine's answer to this picture than to any mirror of it."""
        distances = []
        with self.socket("mirrors") as socket:
            set_queries(socket, {"kind": "yes_no", "prompt": result["prompt"]})
            for shown in (picture, picture[::-1], picture[:, ::-1], picture[..., ::-1]):
                socket.send(encode(shown))
                distances.append(abs(next_event(socket, "result")["probability"] - result["probability"]))
        return 2 * distances[0] < min(distances[1:])

    @contextmanager
    def hung(self):
        """Freezes the serving process, whose sockets stay open."""
        (process := psutil.Process(self.process.pid)).suspend()
        try:
            yield
        finally:
            process.resume()

    def wait_until_ready(self):
        wait_for(lambda: self.http.get("/healthz").is_success)


@contextmanager
def serving(
    log, *flags, ready=True, port=0, env=None, faults_expected=False, key=None, fake=False, within=()
):
    """`within` is a command that executes the service, such as `unshare`."""
    port = port or free_port()
    # A service refuses a data folder that a running one has.
    home = log.parent / f"beside-{port}" if log.parent in _homes_in_use else log.parent
    with log.open("w") as file:
        process = subprocess.Popen(
            [*within, *(FAKE_COMMAND if fake else COMMAND), "serve", "--port", str(port), *map(str, flags)],
            stderr=file,
            env=os.environ | {"XDG_DATA_HOME": str(home)} | (env or {}),
        )
    _homes_in_use.add(home)
    try:
        wait_for(lambda: "Loading" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = f"{'https' if '--lan' in flags else 'http'}://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        with httpx.Client(
            base_url=url,
            headers=headers,
            trust_env=False,
            verify=False,
            timeout=PATIENCE_S,
            event_hooks={"response": [check_reply]},
        ) as http:
            server = Server(process, url, http, log)
            if ready:
                server.wait_until_ready()
            yield server
    finally:
        _homes_in_use.remove(home)
        process.terminate()
        process.wait(PATIENCE_S)
    assert faults_expected or "Traceback" not in log.read_text(), log.read_text()


def set_queries(socket, *queries):
    socket.send(json.dumps({"type": "queries", "queries": queries}))


def read_until(socket, kind):
    """The events up to and with the next one of this type."""
    events = [json.loads(socket.recv(PATIENCE_S))]
    while events[-1]["type"] != kind:
        events.append(json.loads(socket.recv(PATIENCE_S)))
    return events


def next_event(socket, kind):
    return read_until(socket, kind)[-1]


def next_start(socket):
    """The next alert that starts. The end of an earlier connection's alert may come before it."""
    while (event := next_event(socket, "alert"))["state"] != "started":
        pass
    return event


def next_state(socket, state):
    while (event := next_event(socket, "status"))["state"] != state:
        pass
    return event


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
