"""The page in Chromium, with a clip as its camera."""

import json
import re
from functools import partial
from itertools import islice

import av
import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import page_with_camera
from tests.support.pictures import QUARTERS, decode, looks_like
from tests.support.service import serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

PICTURE_720P = QUARTERS.repeat(15, 0).repeat(20, 1)


def only_stream(server):
    (stream,) = wait_for(
        lambda: len(found := server.http.get("/v1/streams").json()["streams"]) == 1 and found
    )
    return stream


def test_720p_reaches_the_engine_over_webrtc(server, tmp_path):
    with page_with_camera(tmp_path, [PICTURE_720P] * 3) as page:
        page.goto(server.url)
        page.get_by_text("Yes or no").click()
        expect(page.locator("#answer")).to_contain_text("%")
        expect(page.locator("#transport")).to_have_text("Sending by WebRTC")
        # The page says this only of a result whose `rtp_timestamp` is one that it sent.
        expect(page.locator("#latency")).to_contain_text("from camera to answer")
        stream = only_stream(server)
        (result,) = stream["latest"].values()
        assert looks_like(server.snapshot(stream["id"]), PICTURE_720P)
        assert "rtp_timestamp" in result and server.has_seen(result, PICTURE_720P)


def test_where_udp_is_blocked_the_page_falls_back_and_says_so(server, tmp_path):
    def without_candidates(route):
        strip = partial(re.sub, r"a=candidate:.*\n", "")
        reply = route.fetch(post_data=strip(route.request.post_data))
        route.fulfill(response=reply, body=strip(reply.text()))

    with page_with_camera(tmp_path, [QUARTERS] * 3) as page:
        page.route("**/whip", without_candidates)
        page.goto(server.url)
        expect(page.locator("#transport")).to_contain_text("WebSocket, since WebRTC cannot connect")
        expect(page.locator("#latency")).to_contain_text("from camera to answer")


def test_on_a_lan_the_key_is_typed_or_scanned_once(tiny_model, tmp_path):
    flags = ["--model", tiny_model, "--lan", "--data-dir", tmp_path]
    with page_with_camera(tmp_path, [QUARTERS] * 3) as page, serving(tmp_path / "log", *flags) as server:
        scanned = re.search(r"Open (\S+)", server.log.read_text())[1]
        page.goto(server.url)
        for label, typed in [("needs its API key", "guess"), ("wrong", scanned.partition("=")[2])]:
            page.get_by_label(label).fill(typed)
            page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#latency")).to_contain_text("from camera")
        page.goto("about:blank")
        page.context.clear_cookies()
        page.goto(scanned)
        expect(page.locator("#transport")).to_have_text("Sending by WebRTC")
        assert "key" not in page.url and page.evaluate("document.cookie") == ""
        page.reload()
        expect(page.locator("#latency")).to_contain_text("from camera")


def test_the_camera_is_answered_and_the_question_can_be_edited(server, tmp_path):
    with page_with_camera(tmp_path, [QUARTERS.repeat(10, 0).repeat(10, 1)] * 3) as page:
        page.goto(server.url)
        expect(page.locator("#latency")).to_contain_text("from camera to answer")
        page.get_by_text("Yes or no").click()
        page.locator("#question").fill("Is it red?")
        page.locator("#question").press("Enter")
        expect(page.locator("#answer")).to_have_text(re.compile(r"^(Yes|No) \(\d+%\)$"))
        assert [result["prompt"] for result in only_stream(server)["latest"].values()] == ["Is it red?"]
        page.locator("#question").fill("x" * 4001)
        expect(page.get_by_role("alert")).to_contain_text("max_prompt_chars")
        expect(page.locator("#answer")).not_to_have_text("Looking…")


def test_the_download_is_shown_and_text_stays_text(server, tmp_path):
    health = {"status": "downloading", "done_bytes": 128e6, "total_bytes": 512e6}
    markup, frames = "<img src=x onerror=alert(1)><b>bold</b>", []

    def answer_with_markup(socket):
        def reply(message):
            if isinstance(message, bytes):
                frames.append(message)
                socket.send(json.dumps({"type": "status", "state": "live"}))
                socket.send(
                    json.dumps({"type": "token", "query": "q1", "frame": len(frames), "text": markup})
                )
                socket.send(json.dumps({"type": "error", "message": markup}))

        socket.on_message(reply)

    with page_with_camera(tmp_path, [QUARTERS] * 3) as page:
        page.route("**/healthz", lambda route: route.fulfill(status=503, json=health))
        page.route_web_socket(re.compile("/ws"), answer_with_markup)
        page.goto(f"{server.url}/?transport=websocket")
        expect(page.locator("#model-notice")).to_contain_text("Downloading the model: 128 of 512 MB")
        expect(page.locator("progress")).to_have_attribute("value", "0.25")
        expect(page.locator("#camera-notice")).to_be_hidden()
        health = {"status": "loading"}
        expect(page.locator("#model-notice")).to_contain_text("Loading the model")
        assert frames == []  # of no use yet
        page.unroute("**/healthz")
        expect(page.locator("#answer")).to_have_text(markup)
        expect(page.get_by_role("alert")).to_have_text(markup)
    pixels = decode(frames[0])
    assert len(pixels) == 32  # no larger than the model sees
    assert looks_like(pixels[[4, -4]][:, [4, -4]], QUARTERS[[0, -1]][:, [0, -1]], tolerance=20)


def test_the_page_finds_a_restarted_service(tiny_model, tmp_path):
    with page_with_camera(tmp_path, [QUARTERS] * 3) as page:
        with serving(tmp_path / "log", "--model", tiny_model) as first:
            page.goto(first.url)
            expect(page.locator("#latency")).to_contain_text("from camera")
        expect(page.locator("#model-notice")).to_contain_text("does not answer")
        page.get_by_text("Yes or no").click()
        with serving(tmp_path / "log", "--model", tiny_model, port=httpx.URL(first.url).port):
            expect(page.locator("#answer")).to_contain_text("%")


@pytest.mark.real_model
def test_the_real_model_sees_the_person(footage, tmp_path):
    with av.open(footage / "clips/one-by-one-person-detection.mp4") as clip:
        pictures = [frame.to_image() for frame in islice(clip.decode(video=0), 100, 130)]
    with page_with_camera(tmp_path, pictures) as page, serving(tmp_path / "log", ready=False) as server:
        page.goto(server.url)
        expect(page.locator("#answer")).to_contain_text(re.compile("woman|person|girl|lady"))
        page.get_by_text("Yes or no").click()
        expect(page.locator("#answer")).to_contain_text("Yes (")
        page.locator("#question").fill("Is there an elephant in this image?")
        expect(page.locator("#answer")).to_contain_text("No (")
