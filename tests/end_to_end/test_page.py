"""The page in Chromium, with a clip as its camera."""

import json
import re
import shutil
from contextlib import contextmanager
from itertools import islice

import av
import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from stream_service.limits import Limits
from stream_service.sources.images import image_frame
from tests.support.pictures import QUARTERS, encode, looks_like
from tests.support.service import serving
from tests.support.waiting import PATIENCE_S

expect.set_options(timeout=PATIENCE_S * 1000)

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def page_with_camera(folder, pictures, *, allow=True):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium: apt-get install chromium")
    clip = folder / "camera.mjpeg"
    clip.write_bytes(b"".join(encode(picture, "JPEG", quality=92) for picture in pictures))
    camera = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={clip}"]
    camera.append("--use-fake-ui-for-media-stream" + ("" if allow else "=deny"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*camera, *QUIET, ONLY_LOOPBACK, "--no-proxy-server"]
        )
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert faults == []


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page") / "log", "--model", tiny_model) as server:
        yield server


def test_the_camera_is_answered_and_the_question_can_be_edited(server, tmp_path):

    with page_with_camera(tmp_path, [QUARTERS.repeat(10, 0).repeat(10, 1)] * 3) as page:
        page.goto(server.url)
        expect(page.locator("#latency")).to_contain_text("from camera to answer")
        page.get_by_text("Yes or no").click()
        page.get_by_label("Question").fill("Is it red?")
        page.get_by_label("Question").press("Enter")
        expect(page.locator("#answer")).to_have_text(re.compile(r"^(Yes|No) \(\d+%\)$"))
        (stream,) = server.http.get("/v1/streams").json()["streams"]
        assert [result["prompt"] for result in stream["latest"].values()] == ["Is it red?"]
        page.get_by_label("Question").fill("x" * 4001)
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
                    json.dumps({"type": "token", "query": "q0", "frame": len(frames), "text": markup})
                )
                socket.send(json.dumps({"type": "error", "message": markup}))

        socket.on_message(reply)

    with page_with_camera(tmp_path, [QUARTERS] * 3) as page:
        page.route("**/healthz", lambda route: route.fulfill(status=503, json=health))
        page.route_web_socket(re.compile("/ws"), answer_with_markup)
        page.goto(server.url)
        expect(page.locator("#model-notice")).to_contain_text("Downloading the model: 128 of 512 MB")
        expect(page.locator("progress")).to_have_attribute("value", "0.25")
        expect(page.locator("#camera-notice")).to_be_hidden()
        health = {"status": "loading"}
        expect(page.locator("#model-notice")).to_contain_text("Loading the model")
        assert frames == []  # of no use yet
        page.unroute("**/healthz")
        expect(page.locator("#answer")).to_have_text(markup)
        expect(page.get_by_role("alert")).to_have_text(markup)
    pixels = image_frame(frames[0], 0, Limits()).load()
    assert len(pixels) == 32  # no larger than the model sees
    assert looks_like(pixels[[4, -4]][:, [4, -4]], QUARTERS[[0, -1]][:, [0, -1]], tolerance=20)


def test_a_blocked_camera_is_explained(server, tmp_path):
    with page_with_camera(tmp_path, [QUARTERS], allow=False) as page:
        page.goto(server.url)
        expect(page.locator("#camera-notice")).to_contain_text("The camera is blocked")
        expect(page.get_by_role("button", name="Try again")).to_be_visible()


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
        page.get_by_label("Question").fill("Is there an elephant in this image?")
        expect(page.locator("#answer")).to_contain_text("No (")
