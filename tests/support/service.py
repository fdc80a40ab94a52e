"""The command as users run it, on loopback."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
from websockets.sync.client import connect

from tests.support.waiting import PATIENCE_S, wait_for

COMMAND = [sys.executable, "-m", "stream_service"]


def vlmstream(*arguments, **options):
    run = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in run.stderr, run.stderr
    return run


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx.Client

    def socket(self, stream, query="", **options):
        url = f"{self.url.replace('http', 'ws')}/v1/streams/{stream}/ws{query}"
        return connect(url, proxy=None, max_queue=None, **options)

    def wait_until_ready(self):
        wait_for(lambda: self.http.get("/healthz").is_success)


@contextmanager
def serving(log, *flags, ready=True, port=0):
    with log.open("w") as file:
        process = subprocess.Popen([*COMMAND, "serve", "--port", str(port), *map(str, flags)], stderr=file)
    try:
        wait_for(lambda: "Loading" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = re.search(r"Open (\S+)", log.read_text())[1]
        with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE_S) as http:
            server = Server(process, url, http)
            if ready:
                server.wait_until_ready()
            yield server
    finally:
        process.terminate()
        process.wait(PATIENCE_S)
    assert "Traceback" not in log.read_text(), log.read_text()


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
