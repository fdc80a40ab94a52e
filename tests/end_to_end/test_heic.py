"""A phone's tiled HEIC is whole on every way in. The fake model's answer is the image's mean level."""

import base64
import json

import pytest

from stream_service.client import Client
from tests.support.cameras import http_camera
from tests.support.pictures import flat, tiled_heic
from tests.support.service import next_event, set_queries, vlmstream
from tests.support.waiting import PATIENCE_S, wait_for

PICTURE = flat(240, 128, 192)
PICTURE[:64, :64] = 0  # the first tile alone is dark
HEIC, ASK = tiled_heic(PICTURE), {"id": "q", "kind": "ask", "prompt": "What?"}


def is_whole(answer):
    return int(answer.removeprefix("level ")) == pytest.approx(PICTURE.mean(), abs=15)


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photo.heic").write_bytes(HEIC)
    return tmp_path / "photo.heic"


def test_a_socket_and_the_python_client(fake_server, photo):
    with fake_server.socket("heic") as socket:
        set_queries(socket, ASK)
        socket.send(HEIC)
        assert is_whole(next_event(socket, "result")["value"])
    with Client(fake_server.url, stream="heic-client") as client:
        client.set_queries([ASK])
        client.push(photo)
        assert is_whole(next(client.results(PATIENCE_S))["value"])


def test_the_call_routes(fake_server):
    url = "data:image/heic;base64," + base64.b64encode(HEIC).decode()
    assert is_whole(
        fake_server.http.post("/v1/query", json={"image_url": url, "question": "What?"}).json()["answer"]
    )
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]
    reply = fake_server.http.post(
        "/v1/chat/completions", json={"messages": [{"role": "user", "content": content}]}
    )
    assert is_whole(reply.json()["choices"][0]["message"]["content"])


def test_a_still_picture_url(fake_server):
    with (
        http_camera(lambda _: ("image/heic", HEIC)) as url,
        fake_server.put("heic", source=url, queries=[ASK]),
    ):
        assert is_whole(wait_for(lambda: fake_server.stream("heic")["latest"])["q"]["value"])


def test_watch_and_eval(photo):
    assert is_whole(json.loads(vlmstream("watch", photo, "--ask", "What?", fake=True).stdout)["value"])
    question = {"photo": photo.name, "question": "Is it bright?", "answer": True}
    photo.with_name("questions.jsonl").write_text(json.dumps(question))
    assert "1 of 1 right" in vlmstream("eval", photo.parent, fake=True).stdout
