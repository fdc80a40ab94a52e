"""The page in Chromium, with a clip as its camera: sending video, signing in, and the models' loading."""

import json
import re
from functools import partial
from itertools import islice

import av
import httpx
import pytest
from playwright.sync_api import expect

from tests.support.page import add_question, card, choose_kind, open_live, own_stream, prompts, until
from tests.support.pictures import QUARTERS, decode, looks_like
from tests.support.service import serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

PICTURE_720P = QUARTERS.repeat(15, 0).repeat(20, 1)
COUNT_CAMERA_REQUESTS = """{
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.cameraRequests = 0;
  navigator.mediaDevices.getUserMedia = (wish) => (cameraRequests++, open(wish));
}"""


def only_stream(server):
    (stream,) = wait_for(lambda: len(found := server.streams()) == 1 and found)
    return stream


def test_720p_reaches_the_engine_over_webrtc(browser, server):
    def result_over_webrtc():
        (result,) = only_stream(server)["latest"].values() or [{}]
        return "rtp_timestamp" in result and result["prompt"] == "Is it?" and result

    def has_seen_the_picture():
        """The tiny model's answer follows the codec's noise, so it is compared with what arrived."""
        result = until(page, result_over_webrtc)
        arrived = server.snapshot(result["stream"])
        assert looks_like(arrived, PICTURE_720P)
        return server.has_seen(result, arrived)

    def without_images(socket):
        service = socket.connect_to_server()
        socket.on_message(lambda message: isinstance(message, str) and service.send(message))

    with browser.page([PICTURE_720P]) as page:
        page.route_web_socket(re.compile("/ws"), without_images)  # so all that the engine sees came by WebRTC
        page.goto(server.url)
        expect(page.locator("#transport")).to_have_text("Sending by WebRTC")
        choose_kind(page, "Yes or no")
        page.locator("#question").fill("Is it?")  # by this, the tiny model tells the picture from its mirrors
        expect(page.locator("#answer")).to_contain_text("%")
        # The page says this only of a result whose `rtp_timestamp` is one that it sent.
        expect(page.locator("#latency")).to_contain_text("from camera to answer")
        until(page, has_seen_the_picture)


def test_where_udp_is_blocked_the_page_answers_at_once_and_says_so_later(page, fake_server):
    def without_candidates(route):
        strip = partial(re.sub, r"a=candidate:.*\n", "")
        reply = route.fetch(post_data=strip(route.request.post_data))
        route.fulfill(response=reply, body=strip(reply.text()))

    offers = []
    page.clock.install()
    page.route("**/whip?*", lambda route: offers.append(route))
    page.goto(fake_server.url)
    expect(page.locator("#latency")).to_contain_text("from camera to answer")  # the offer is still held
    with page.expect_response("**/whip?*"):
        without_candidates(until(page, lambda: offers)[0])
    transport = page.locator("#transport")
    until(page, lambda: page.clock.fast_forward(2000) or "cannot connect" in transport.text_content())
    expect(transport).to_contain_text("WebSocket, since WebRTC cannot connect")
    choose_kind(page, "Yes or no")
    expect(page.locator("#answer")).to_contain_text("%")
    expect(page.locator("#latency")).to_contain_text("from camera to answer")


def test_on_a_lan_the_key_is_typed_or_scanned_once_and_the_camera_waits_for_it(page, tmp_path):
    page.add_init_script(f"if (navigator.mediaDevices) {COUNT_CAMERA_REQUESTS}")
    with serving(tmp_path / "log", "--lan", "--data-dir", tmp_path, fake=True) as server:
        scanned = re.search(r"Open (\S+)", server.log.read_text())[1]
        page.goto(server.url)
        for label, typed in [("needs its API key", "guess"), ("wrong", scanned.partition("=")[2])]:
            page.get_by_label(label).fill(typed)
            assert page.evaluate("cameraRequests") == 0
            page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#latency")).to_contain_text("from camera")
        page.goto("about:blank")
        page.context.clear_cookies()
        page.goto(scanned)
        expect(page.locator("#transport")).to_have_text("Sending by WebRTC")
        assert "key" not in page.url and page.evaluate("document.cookie") == ""
        page.reload()
        expect(page.locator("#latency")).to_contain_text("from camera")

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("needs its API key")).to_be_visible()
        assert page.evaluate("cameraRequests") == 0 and page.context.cookies() == []


def test_the_camera_is_answered_and_the_question_can_be_edited(page, fake_server):
    open_live(page, fake_server)
    expect(page.get_by_role("button", name="Sign out")).to_be_hidden()  # this service has no key
    choose_kind(page, "Yes or no")
    page.locator("#question").fill("Is it red?")
    page.locator("#question").press("Enter")
    expect(card(page, "Is it red?").locator(".answer")).to_contain_text("%")
    expect(page.locator("#answer")).to_have_text(re.compile(r"^(Yes|No) \(\d+%\)$"))
    assert [result["prompt"] for result in only_stream(fake_server)["latest"].values()] == ["Is it red?"]
    page.locator("#question").fill("x" * 4001)
    expect(page.get_by_role("alert")).to_have_text(
        "This has 4,001 characters, and the limit is 4,000 (max_prompt_chars)."
    )
    expect(page.locator("#answer")).not_to_have_text("Looking…")


def test_the_download_is_shown_and_text_stays_text(browser, fake_server):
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

    with browser.page([QUARTERS]) as page:
        page.route("**/healthz", lambda route: route.fulfill(status=503, json=health))
        page.route_web_socket(re.compile("/ws"), answer_with_markup)
        page.goto(f"{fake_server.url}/?transport=websocket")
        expect(page.locator("#model-notice")).to_contain_text("Downloading the model: 128 of 512 MB")
        expect(page.locator("#model-progress")).to_have_attribute("value", "0.25")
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


def test_the_detectors_first_load_and_a_results_warning_are_shown(page, fake_server):
    health = fake_server.http.get("/healthz").json()
    health["models"]["detector"]["state"] = "downloading"

    def without_boxes_and_with_a_warning(socket):
        def forward(message):
            event = json.loads(message)
            if event.get("kind") != "detect":
                socket.send(json.dumps(event | {"warning": "The model ignores colours."}))

        socket.connect_to_server().on_message(forward)

    def without_results(route):
        route.fulfill(json=route.fetch().json() | {"latest": {}})

    page.route("**/healthz", lambda route: route.fulfill(json=health))
    page.route(re.compile(r"/streams/page-\d+$"), without_results)
    page.route_web_socket(re.compile("/ws"), without_boxes_and_with_a_warning)
    open_live(page, fake_server)
    expect(card(page, "What is").get_by_text("The model ignores colours.")).to_have_count(1)
    page.get_by_role("button", name="Find people").click()
    expect(page.locator("#model-notice")).to_contain_text("Downloading the detector")
    expect(page.locator("#answer")).to_have_text("Downloading the detector…")
    expect(page.get_by_text("ignores colours")).to_have_count(0)  # it was about the former question
    health["models"]["detector"]["state"] = "ready"
    expect(page.locator("#model-notice")).to_be_hidden()
    page.unroute_all(behavior="ignoreErrors")


def test_after_a_restart_the_questions_run_and_the_alert_goes_on(page, tmp_path):
    def alerts(server):
        return [(alert["id"], alert["state"]) for alert in server.http.get("/v1/alerts").json()["alerts"]]

    with serving(tmp_path / "log", fake=True) as first:
        open_live(page, first)
        add_question(page, "Is it bright?")
        page.get_by_label("Alert", exact=True).check()
        before = wait_for(lambda: alerts(first))
        add_question(page, "A question that the next run finds too long?")
        add_question(page, "Refused", "JSON")
        page.get_by_label("Schema").fill('{"type": "object", "not": {}}')
        expect(page.get_by_role("alert")).to_contain_text("cannot be held to")
        card(page, "What is").get_by_role("button").first.click()
    expect(page.locator("#model-notice")).to_contain_text("does not answer")
    expect(page.locator("#transport")).to_have_text("Not sending")
    choose_kind(page, "Yes or no")
    expect(card(page, "What is").locator(".pending")).to_have_text("Unsaved")

    port = httpx.URL(first.url).port
    with serving(tmp_path / "log", port=port, fake=True) as second:
        expect(page.locator("#answer")).to_contain_text("%")
        expect(card(page, "Is it bright?").locator(".alarm")).to_be_visible()
        assert alerts(second) == before and before[0][1] == "started"

    with serving(tmp_path / "log", port=port, fake=True, env={"VLMSTREAM_MAX_PROMPT_CHARS": "40"}) as third:
        expect(card(page, "too long").locator(".answer")).to_have_text("Not running")
        expect(card(page, "Is it bright?").locator(".answer")).to_have_text(re.compile("^Yes"))
        assert "Is it bright?" in prompts(own_stream(third))


@pytest.mark.real_model
def test_the_real_model_sees_the_person(browser, footage, tmp_path):
    with av.open(footage / "clips/one-by-one-person-detection.mp4") as clip:
        pictures = [frame.to_ndarray(format="rgb24") for frame in islice(clip.decode(video=0), 100, 130)]
    with browser.page(pictures) as page, serving(tmp_path / "log", ready=False) as server:
        page.goto(server.url)
        expect(page.locator("#answer")).to_contain_text(re.compile("woman|person|girl|lady"))
        choose_kind(page, "Yes or no")
        expect(page.locator("#answer")).to_contain_text("Yes (")
        page.locator("#question").fill("Is there an elephant in this image?")
        expect(page.locator("#answer")).to_contain_text("No (")
