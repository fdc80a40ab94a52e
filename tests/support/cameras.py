"""Real peers on loopback: mediamtx with publishers, and an HTTP camera."""

import base64
import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import pytest

from stream_service.limits import Limits
from stream_service.sources.address import parse_source
from stream_service.sources.reader import follow
from tests.support.network import free_port
from tests.support.waiting import wait_for

_TOOLS = Path(__file__).parents[2] / ".tools" / "bin"
_GET_IT = "needs mediamtx: micromamba create -p ./.tools -c conda-forge mediamtx"


def mediamtx():
    found = shutil.which("mediamtx", path=f"{_TOOLS}{os.pathsep}{os.environ['PATH']}")
    return Path(found or pytest.skip(_GET_IT))


class NoWaiting(threading.Event):
    """A reader's stop event that notes each wait, and returns at once."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self, timeout=None):
        self.waits.append(timeout)


def take(url, amount, *, stop=None, live=True, **limits):
    """Returns the first frames and statuses of a source."""
    items = follow(
        parse_source(url), Limits(**limits), stop or NoWaiting(), live=live, retry_first_connection=True
    )
    with closing(items):
        return list(islice(items, amount))


def multipart(pictures):
    parts = (
        b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(p), p)
        for p in pictures
    )
    return "multipart/x-mixed-replace; boundary=next", parts


def _end(process):
    process.kill()
    process.wait()


class MediaServer:
    """Anyone may publish. With a password, only the user `cam` may read."""

    rtsp_host = "127.0.0.1"

    def __init__(self, folder, *, password=None, login="basic", transports=("tcp", "udp"), certificate=None):
        self._program = mediamtx()
        self.port, self.rtmp_port, rtp_port = free_port(), free_port(), free_port(socket.SOCK_DGRAM)
        if password and login == "basic":  # as plain text, mediamtx takes little punctuation
            password = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
        reader = {"user": "cam", "pass": password} if password else {"user": "any"}
        settings = {
            **dict.fromkeys(["hls", "webrtc", "srt"], False),
            "rtspAddress": f"{self.rtsp_host}:{self.port}",
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "rtmpAddress": f"127.0.0.1:{self.rtmp_port}",
            "rtspTransports": transports,
            "rtspAuthMethods": [login],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                reader | {"permissions": [{"action": "read"}]},
            ],
            "readTimeout": "1h",  # so that a stalled publisher is ours to notice
            "paths": {"all_others": None},
        }
        if certificate:
            self.tls_ports = {"rtsps": free_port(), "rtmps": free_port()}
            for name in ("rtsp", "rtmp"):
                settings[f"{name}Encryption"] = "optional"
                settings[f"{name}sAddress"] = f"127.0.0.1:{self.tls_ports[f'{name}s']}"
                settings[f"{name}ServerCert"] = settings[f"{name}ServerKey"] = str(certificate)
        self._settings, self.log = folder / "mediamtx.yml", folder / "mediamtx.log"
        self._settings.write_text(json.dumps(settings))
        self._processes = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):  # publishers before their server
            _end(process)

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen([self._program, self._settings], stdout=log, cwd=self.log.parent)
        self._processes.append(self.process)
        wait_for(lambda: "[RTMP]" in self.log.read_text() or self.process.poll())
        assert self.process.poll() is None, self.log.read_text()

    def url(self, path="live", login=""):
        return f"rtsp://{login}{self.rtsp_host}:{self.port}/{path}"

    def publish(self, clip, path="live", *, rtmp=False):
        def announcements():
            return self.log.read_text().count(f"is publishing to path '{path}'")

        url, before = f"rtmp://127.0.0.1:{self.rtmp_port}/{path}" if rtmp else self.url(path), announcements()
        command = [sys.executable, Path(__file__).with_name("publisher.py"), clip, url]
        self._processes.append(publisher := subprocess.Popen(command))
        wait_for(lambda: announcements() > before or publisher.poll() is not None)
        assert publisher.poll() is None, self.log.read_text()
        return publisher


@contextmanager
def http_camera(respond, port=0, challenge='Basic realm="camera"', certificate=None):
    """Yields its address. `respond(request)` gives a status, a redirect, or (content type, bytes or chunks).

    A 401 comes with `challenge`. Chunks have no stated length, and end as the connection closes.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = respond(self)
            if isinstance(reply, str):
                self.send_response(302)
                self.send_header("Location", reply)
                self.send_header("Content-Length", 0)
                self.end_headers()
                return
            kind, body = ("text/plain", b"") if isinstance(reply, int) else reply
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Content-Type", kind)
            if reply == 401:
                self.send_header("WWW-Authenticate", challenge)
            if isinstance(body, bytes):
                self.send_header("Content-Length", len(body))
            self.end_headers()
            with suppress(OSError):
                for chunk in [body] if isinstance(body, bytes) else body:
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
