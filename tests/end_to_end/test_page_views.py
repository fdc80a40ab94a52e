"""The main ways through the page's three views."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.cameras import MediaServer
from tests.support.page import has_no_sideways_scroll, own_stream
from tests.support.pictures import QUARTERS, decode, looks_like, write_clip
from tests.support.waiting import wait_for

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
            ("/etc/passwd", "a", "URL"),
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
        assert len(fake_server.stream("facade-door")["queries"]) == 1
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
