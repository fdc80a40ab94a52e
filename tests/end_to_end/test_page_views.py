"""The main ways through the page's three views."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.cameras import MediaServer
from tests.support.page import (
    PERSON,
    card,
    edit_results,
    has_no_sideways_scroll,
    open_live,
    own_stream,
    until,
)
from tests.support.pictures import QUARTERS, decode, looks_like, write_clip
from tests.support.service import serving
from tests.support.waiting import wait_for
from tests.support.walkers import scene

pytestmark = pytest.mark.peers

MARKUP = "<b>cat</b>"
LIGHT_QUARTERS = QUARTERS // 2 + 127  # bright enough for the fake models to find something


def test_a_file_stands_in_for_a_blocked_camera_and_every_kind_can_be_asked(browser, server, tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    clip = write_clip(tmp_path / "clip.mp4", [QUARTERS] * 10)
    with browser.page(allow=False) as page:
        page.goto(server.url)
        expect(page.locator("#camera-notice")).to_contain_text("The camera is blocked")
        for file in (tmp_path / "notes.mp4", clip):
            with page.expect_file_chooser() as chooser:
                page.get_by_role("button", name="Use a video file").click()
            chooser.value.set_files(file)
        expect(page.locator("#latency")).to_contain_text("from camera to answer")
        expect(page.locator("#cost")).to_contain_text(re.compile(r"Cost: \d+ patch.*\d+ token|Free: "))
        expect(page.locator("#target")).to_contain_text("the target of 33 ms")
        expect(page.locator("#stages li")).to_have_text(
            [re.compile(s) for s in ("queue", "prepro", "prefill", "decode")]
        )
        expect(page.get_by_label("Source").locator(":checked")).to_have_text("clip.mp4")

        for kind, answer in [
            ("Choice", r"doors \(\d+%\)"),
            ("JSON", r'^\{"main_object"'),
            ("Caption", "."),
            ("Points", "Found"),
        ]:
            page.locator("fieldset").get_by_text(kind).click()
            expect(page.locator("#answer:not(.waiting)")).to_have_text(re.compile(answer))
        page.locator("fieldset").get_by_text("JSON").click()
        page.get_by_label("Schema").fill("{")
        expect(page.get_by_role("alert")).to_contain_text("The schema is not JSON")

        page.get_by_role("button", name="A person?").click()
        expect(page.locator("#chart-line")).to_have_attribute("d", re.compile("L"))
        page.get_by_label("Threshold").fill("0.8")
        expect(page.locator("#chart-threshold")).to_have_attribute("d", "M0 20H100")

        page.get_by_role("button", name="Add a question").focus()  # from here on, only the keyboard
        page.keyboard.press("Enter")
        page.keyboard.type(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#cards .question")).to_have_text(["Is there a person in this image?", MARKUP])
        expect(page.locator("#cards .age")).to_have_text([re.compile(r"\d s old")] * 2)
        page.get_by_role("button", name="Remove: Is there a person").press("Enter")
        wait_for(lambda: [query["prompt"] for query in own_stream(server)["queries"]] == [MARKUP])
        assert has_no_sideways_scroll(page)


def test_from_an_rtsp_address_to_an_alert(page, fake_server, tmp_path):
    def tile_shows_the_camera():
        pixels = decode(page.locator(".tile canvas").screenshot())
        return looks_like(pixels[[9, -9]][:, [9, -9]], LIGHT_QUARTERS[[0, -1]][:, [0, -1]], tolerance=20)

    with MediaServer(tmp_path, password="a@b#c") as cameras:
        publisher = cameras.publish(write_clip(tmp_path / "clip.mp4", [LIGHT_QUARTERS] * 5, 5))
        page.goto(f"{fake_server.url}/#cameras")
        page.get_by_role("button", name="Add a camera").click()
        page.get_by_label("Name", exact=True).fill("Façade door")
        page.get_by_label("Username").fill("cam")
        for address, password, verdict in [
            ("/etc/passwd", "a", "no valid host"),
            (cameras.url(), "a", "login was refused"),
        ]:
            page.get_by_label("Address").fill(address)
            page.get_by_label("Password").fill(password)
            page.get_by_label("Password").press("Enter")
            expect(page.locator("#camera-verdict")).to_contain_text(verdict)
        page.get_by_label("Password").fill("a@b#c")
        page.get_by_role("button", name="Connect").click()
        expect(page.locator("#camera-form")).to_be_hidden()
        expect(page.locator(".tile .answer")).to_contain_text("%")
        wait_for(tile_shows_the_camera)

        page.get_by_role("link", name="Open Façade door").click()
        expect(page.locator("#answer")).to_contain_text("%")
        page.get_by_role("button", name="Add a question").click()
        page.get_by_text("Boxes").click()
        page.get_by_label("Question", exact=True).fill(MARKUP)
        page.get_by_label("Alert", exact=True).check()
        expect(page.get_by_text("Not saved yet")).to_be_visible()
        assert [len(stream["queries"]) for stream in fake_server.streams()] == [1]
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.locator("#cards li").nth(1).locator(".alarm")).to_be_visible()

        page.get_by_role("link", name="Alerts").click()
        page.get_by_label("Search").fill("<B>CAT")
        page.get_by_label("From").select_option(label="Façade door")
        expect(page.locator("#timeline h3")).to_have_text([f"Find: {MARKUP} Now"])
        expect(page.locator(".snapshot img")).to_have_js_property("naturalWidth", QUARTERS.shape[1])
        assert has_no_sideways_scroll(page)

        page.get_by_role("link", name="Cameras").click()
        expect(page.locator(".tile.alerting .box").first).to_contain_text(MARKUP)
        publisher.kill()
        expect(page.locator(".tile header .badge")).to_have_text("Offline")
        wait_for(lambda: not tile_shows_the_camera())
        assert has_no_sideways_scroll(page)
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Remove Façade door").click()
        expect(page.get_by_text("No cameras yet")).to_be_visible()


def test_the_webcam_and_its_alert_go_on_behind_other_views_until_it_is_turned_off(page, fake_server):
    def results():
        return fake_server.stream(stream)["counters"]["results"]

    open_live(page, fake_server)
    stream = own_stream(fake_server)["id"]
    page.get_by_role("button", name="A person?").click()
    page.get_by_label("Alert", exact=True).check()
    expect(page.locator("#cards .alarm")).to_be_visible()
    page.get_by_role("link", name="Alerts").click()
    expect(page.locator("#timeline li").first).to_contain_text(re.compile(r"· WebcamIs there a person.* Now"))
    before = results()
    until(page, lambda: results() > before + 2)
    page.get_by_role("link", name="Still watching").click()
    expect(page.locator("#cards .alarm")).to_be_visible()
    assert len(fake_server.http.get("/v1/alerts", params={"stream": stream}).json()["alerts"]) == 1

    page.get_by_role("link", name="Cameras").click()
    page.reload()
    expect(page.get_by_role("link", name="Still watching")).to_be_visible()
    page.get_by_role("button", name="Turn off").click()
    wait_for(lambda: fake_server.streams() == [])
    assert page.evaluate("document.querySelector('video').srcObject") is None


def test_a_webcams_line_counts_outlast_a_reload_but_not_another_line(browser, fake_server):
    def crossings():
        return sum(int(number) for number in re.findall(r"(?:in|out) (\d+)", figures.inner_text()))

    walk = [scene((x, 40)).repeat(2, 0).repeat(2, 1) for x in [*range(66, 115, 6), *range(108, 66, -6)]]
    with browser.page(walk) as page:
        figures = card(page, "figure").locator(".answer")
        open_live(page, fake_server)
        page.get_by_role("button", name="Find people").click()
        page.locator("#question").fill("figure")
        page.get_by_text("More").click()
        page.get_by_label("Line's ends").fill("0.5 0.8, 0.5 0.1")
        before = until(page, crossings)
        page.add_init_script("navigator.mediaDevices.getUserMedia = () => new Promise(() => {})")
        page.reload()  # without a picture, so that nothing more is counted
        expect(figures).to_contain_text("out")
        assert crossings() >= before
        page.get_by_text("More").click()
        page.get_by_label("Line's ends").fill("0.9 0.8, 0.9 0.1")
        expect(figures).to_contain_text("in 0, out 0")


def test_a_first_visit_shows_the_answer_and_keeps_the_figures_one_click_away(page, fake_server):
    sentence = "A woman in a red coat is standing beside a table with two bottles."
    edit_results(page, value=sentence, asked="Describe what is there.")
    open_live(page, fake_server)
    answer = page.locator("#cards .answer")
    expect(answer).to_have_text(sentence)
    assert answer.evaluate("it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight")
    figures = ("float32", "prefill", "target of 33 ms", "WebSocket", "asked: “Describe what is there.”")
    assert [each for each in figures if each in page.locator("body").inner_text()] == []
    page.get_by_text("Speed and model").click()
    assert [each for each in figures if each not in page.locator("body").inner_text()] == []


def test_signing_in_leads_to_the_cameras_if_there_are_any(page, tmp_path):
    key = "k" * 20
    with serving(tmp_path / "log", fake=True, key=key, env={"VLMSTREAM_API_KEY": key}) as server:
        server.http.put("/v1/streams/door", json={"queries": [PERSON]}).raise_for_status()
        page.goto(server.url)
        page.get_by_label("needs its API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator(".tile h3")).to_have_text("door")
        assert [stream["id"] for stream in server.streams()] == ["door"]
