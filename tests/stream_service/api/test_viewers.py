"""What `viewer_key` opens, and what it does not."""

import inspect
import json
import os
import re
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import MagicMock

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount, WebSocketRoute
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stream_service.api import sockets
from stream_service.api.app import create_app
from stream_service.api.roles import OPEN_TO_VIEWERS
from stream_service.settings.model import Settings
from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, vlmstream
from tests.support.waiting import PATIENCE_S

OWNER, VIEWER = "the owner's key", "the family's key"
PLACEHOLDER = re.compile(r"\{.*?\}")


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """A service with a stream `cellar`, whose file is no video, so that its `reason` names that file."""
    folder = tmp_path_factory.mktemp("viewed")
    (folder / "hidden-place.mp4").write_text("no video")
    (folder / "settings.yaml").write_text(f"streams: {{cellar: {{source: {folder / 'hidden-place.mp4'}}}}}")
    flags, env = ["--config", folder / "settings.yaml"], {"VLMSTREAM_API_KEY": OWNER}
    with serving(
        folder / "log", *flags, env=env | {"VLMSTREAM_VIEWER_KEY": VIEWER}, key=OWNER, fake=True
    ) as it:
        yield it


@contextmanager
def calling(server, **headers):
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        yield replace(server, http=http)


@pytest.fixture
def viewer(owner):
    with calling(owner, Authorization=f"Bearer {VIEWER}") as viewer:
        yield viewer


def every_action():
    """Returns each method of each route, and each type of message, as `OPEN_TO_VIEWERS` would name it."""
    actions = {
        f"SEND {name}" for name in ["frame", *re.findall(r'"type": "(\w+)"', inspect.getsource(sockets))]
    }
    for route in iter_route_contexts(create_app(Settings(), MagicMock(), MagicMock()).routes):
        if isinstance(route.original_route, WebSocketRoute):
            actions.add(f"WS {route.path}")
        else:
            path = route.path + "/{rest}" * isinstance(route.original_route, Mount)
            actions |= {f"{method} {path}" for method in route.methods or ["GET", "POST", "DELETE"]}
    return {PLACEHOLDER.sub("{}", action) for action in actions}


def is_forbidden(caller, action):
    method, path = action.replace("{}", "1").split()
    if method == "SEND":
        with caller.socket("1") as socket:
            socket.send(b"no image" if path == "frame" else json.dumps({"type": path, "wrong": True}))
            return next_event(socket, "error")["code"] == "forbidden"
    if method != "WS":
        with caller.http.stream(method, path) as reply:
            return reply.status_code == 403
    return handshake_status(caller, path) == 403


def handshake_status(caller, path):
    key = {name: value for name, value in caller.http.headers.items() if name == "authorization"}
    try:
        with connect(caller.url.replace("http", "ws") + path, additional_headers=key, proxy=None):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_every_route_and_message_is_closed_to_viewers_unless_it_is_listed(owner, viewer):
    actions, listed = every_action(), {PLACEHOLDER.sub("{}", action) for action in OPEN_TO_VIEWERS}
    assert listed <= actions and {"SEND queries", "PUT /v1/streams/{}", "POST /v1/detect"} <= actions - listed
    with owner.put("1") as made:
        opened = {action for action in actions if not is_forbidden(viewer, action)}
        assert {action.replace("HEAD", "GET") for action in opened} == listed
        assert owner.stream("1")["etag"] == made["etag"]
        assert not any(is_forbidden(owner, action) for action in actions if action.startswith("SEND"))


def test_a_viewer_gets_answers_but_sends_no_frame_and_makes_no_stream(owner, viewer):
    with owner.put("door"), viewer.socket("door") as watching, owner.socket("door") as sender:
        watching.send(encode(flat(0)))
        assert next_event(watching, "error")["code"] == "forbidden"
        sender.send(encode(flat(230)))
        assert next_event(watching, "result")["value"] is True
        assert viewer.stream("door")["counters"]["frames_received"] == 1
        assert viewer.snapshot("door").mean() > 200
    with viewer.socket("new") as socket:
        assert json.loads(socket.recv())["code"] == "not_found"


def test_a_viewer_is_told_no_address(owner, viewer):
    def told(caller):
        paths = ["/v1/streams", "/v1/streams/cellar", "/v1/streams/cellar/snapshot.jpg"]
        texts = [caller.http.get(path).text for path in paths]
        for route in ("ws", "preview"):
            with caller.socket("cellar", route=route) as socket:
                texts.append(socket.recv())
        return texts

    owner.wait_for_state("cellar", "ended")
    assert all("hidden-place" in text for text in told(owner))
    with owner.put("yard", source="rtsp://hidden-user:secret@127.0.0.1:9/hidden-path"):
        texts = [*told(viewer), viewer.http.get("/healthz").text, viewer.http.get("/metrics").text]
    assert [text for text in texts if "hidden" in text or "127.0.0.1" in text] == []


def test_a_cookie_has_the_role_of_its_key(owner):
    def sign_in(key):
        return browser.http.post("/v1/session", headers={"Authorization": f"Bearer {key}"}).headers["X-Role"]

    with calling(owner) as browser:
        assert (sign_in(OWNER), browser.http.delete("/v1/streams/absent").status_code) == ("owner", 404)
        assert (sign_in(VIEWER), browser.http.delete("/v1/streams/absent").status_code) == ("viewer", 403)
        assert browser.http.post("/v1/session").headers["X-Role"] == "viewer"
        copy = dict(browser.http.cookies)
        browser.http.delete("/v1/session").raise_for_status()
        browser.http.cookies.update(copy)
        assert browser.http.get("/v1/streams").status_code == 401


@pytest.mark.parametrize(("api_key", "cause"), [("", "needs api_key"), ("same\n", "must differ")])
def test_a_viewers_key_that_would_open_everything_is_refused(api_key, cause, tmp_path):
    env = os.environ | {"VLMSTREAM_API_KEY": api_key, "VLMSTREAM_VIEWER_KEY": "same"}
    run = vlmstream("serve", "--port", 0, "--data-dir", tmp_path, env=env, fake=True, timeout=PATIENCE_S)
    assert run.returncode == 2 and cause in run.stderr
