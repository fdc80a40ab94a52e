"""The service whose data folder is kept: its settings, its camera, and what fills the folder.

The folder names the camera's port and the webhook's, so those are fixed. `free_port` never gives them.
"""

import base64
import json
import ssl
from contextlib import contextmanager
from functools import partial

from tests.support.cameras import http_camera
from tests.support.pictures import QUARTERS, encode, flat
from tests.support.service import next_event, serving, set_queries

CAMERA_PORT, WEBHOOK_PORT = 19_870, 19_872
_LOGIN = {"username": "viewer", "password": "p@ss/wörd"}
_PATH = "/still.jpg?channel=1&token=made-up"
_SETTINGS = {
    "dtype": "float32",
    "device": "cpu",
    "public_url": "https://cameras.example",
    "retention_days": 100_000,
    "webhooks": [{"url": f"http://127.0.0.1:{WEBHOOK_PORT}/hook"}],
}
_YES_NO = {"id": "person", "kind": "yes_no", "prompt": "Is there a person at the café's door?"}
_SLOW = {"max_fps": 0.01}
_CAMERAS_QUERIES = [
    _YES_NO | {"crop": {"x_min": 0.25}, "alert": {"min_probability": 0, "describe": True}},
    _SLOW | {"kind": "caption", "max_tokens": 4, "frames": 2, "span_s": 3, "temperature": 0.5, "seed": 7},
    _SLOW | {"kind": "choice", "prompt": "Which?", "choices": ["on", "off"]},
    _SLOW | {"kind": "json", "prompt": "Say.", "schema": {"type": "object"}, "max_tokens": 4},
]


@contextmanager
def running(folder, data, model, detector):
    """Yields the server, with the key that `--lan` keeps in the data folder. Its camera is up too."""
    login = "Basic " + base64.b64encode(":".join(_LOGIN.values()).encode()).decode()

    def respond(request):
        is_known = (request.path, request.headers["Authorization"]) == (_PATH, login)
        return ("image/jpeg", encode(QUARTERS, "JPEG")) if is_known else 401

    (folder / "settings.yaml").write_text(json.dumps(_SETTINGS))
    flags = ["--config", folder / "settings.yaml", "--data-dir", data, "--lan", "--host", "127.0.0.1"]
    flags += ["--model", model, "--detector", detector]
    with http_camera(respond, CAMERA_PORT), serving(folder / "log", *flags) as server:
        server.http.headers["Authorization"] = f"Bearer {(data / 'lan/api-key').read_text().strip()}"
        trust = ssl.create_default_context(cafile=data / "lan/certificate.pem")
        server.socket = partial(server.socket, ssl=trust)
        yield server


def fill(server):
    """Stores two streams and three alerts while the webhook is down. Returns what a later run must give."""
    server.http.put("/v1/streams/door", json={}).raise_for_status()
    with server.socket("door") as socket:
        camera = {"source": f"http://127.0.0.1:{CAMERA_PORT}{_PATH}", "change_gate": True, **_LOGIN}
        server.http.put("/v1/streams/door", json=camera | {"queries": _CAMERAS_QUERIES}).raise_for_status()
        events = [next_event(socket, "alert")]
    server.http.put("/v1/streams/yard", json={}).raise_for_status()
    with server.socket("yard") as socket:
        for step, least in enumerate([0, 1, 0, 1]):
            set_queries(
                socket, _YES_NO | {"alert": {"min_probability": least, "clear_s": 0, "cooldown_s": 999}}
            )
            socket.send(encode(flat(60 * step)))
            events.append(next_event(socket, "alert"))
    return stored(server) | {"owed": events[:3]}  # the last alert fell in the cooldown


def stored(server):
    lasting = ("id", "source", "username", "queries", "change_gate", "origin", "alerting")
    streams = server.http.get("/v1/streams").json()["streams"]
    return {
        "streams": [{name: stream[name] for name in lasting} for stream in streams],
        "alerts": server.http.get("/v1/alerts").json()["alerts"],
    }
