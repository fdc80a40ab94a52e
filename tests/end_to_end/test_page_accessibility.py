"""The page works by keyboard alone and on a phone, and axe-core finds nothing serious."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, card, choose_kind, has_no_sideways_scroll, open_live, sending
from tests.support.service import serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

AXE = Path(__file__).parents[2] / ".tools/node_modules/axe-core/axe.min.js"
SERIOUS_FINDINGS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical")
  .flatMap(({ id, nodes }) => nodes.map(({ html, failureSummary }) => [id, html, failureSummary]))"""
SMALL_TARGETS = """() => [...document.querySelectorAll("a, button, input, select, textarea, summary")]
  .filter((each) => each.checkVisibility())
  .map((each) => (each.matches("[type=checkbox], [type=radio]") ? each.closest("label") : each))
  .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44)
  .map((each) => each.outerHTML)"""
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


def serious_findings(page):
    if not AXE.exists():
        pytest.skip("needs axe-core: npm install --prefix .tools axe-core")
    if page.evaluate("typeof axe") == "undefined":
        page.evaluate(AXE.read_text())
    return page.evaluate(SERIOUS_FINDINGS)


def each_view(page, server):
    """Yields with the page in each view in turn, with all that it can show at once."""
    rule = {"describe": True, "clip": {}, "verify": {"model": "default"}}
    queries = [PERSON | {"alert": rule}, {"id": "boxes", "kind": "detect", "prompt": "cat"}]
    with server.put("door", queries=queries), server.put("idle"), sending(server, "door"):
        page.goto(f"{server.url}/#camera/door")
        expect(card(page, "person").locator(".alarm")).to_be_visible()
        page.get_by_role("button", name="This is right").click()
        expect(page.locator("#examples li")).to_have_count(1)
        page.get_by_label("Period").select_option("A week")
        page.get_by_text("The numbers by hour").click()
        page.get_by_text("Speed and model").click()
        page.get_by_role("button", name="Remove: Find: cat").click()
        page.get_by_text("More").click()
        page.get_by_label("Frames").fill("many")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_role("button", name="Undo")).to_be_visible()
        yield
        page.get_by_role("link", name="Cameras").click()
        page.get_by_role("button", name="Add a camera").click()
        page.get_by_role("button", name="Connect").click()
        expect(page.locator(".tile.alerting")).to_be_visible()
        page.locator(".tile.alerting").get_by_role("button", name="This is right").click()
        expect(page.get_by_role("link", name="See the examples")).to_be_visible()
        yield
        page.get_by_role("button", name="Edit door").click()
        expect(page.get_by_role("link", name="Edit its questions")).to_be_visible()
        yield
        page.get_by_role("link", name="Alerts").click()
        expect(page.locator(".snapshot img").first).to_have_js_property("naturalWidth", 64)
        yield
        page.get_by_role("button", name="Ask the past").click()
        page.get_by_label("A yes/no for the pictures below").fill("Is it bright?")
        page.keyboard.press("Enter")
        expect(page.locator("#past-outcome")).to_have_text("Done.")
        yield


def test_axe_finds_nothing_serious_on_a_desktop_in_light_colours(page, fake_server):
    for _ in each_view(page, fake_server):
        assert not (findings := serious_findings(page)), str(findings)
    page.evaluate("document.querySelector('main').append(document.createElement('button'))")
    assert [rule for rule, *_ in serious_findings(page)] == ["button-name"]  # it does find a fault


def test_on_a_phone_in_dark_colours_axe_finds_nothing_and_targets_fit_a_finger(browser, fake_server):
    with browser.page(color_scheme="dark", **PHONE) as page:
        for _ in each_view(page, fake_server):
            assert serious_findings(page) == []
            assert page.evaluate(SMALL_TARGETS) == []
            assert has_no_sideways_scroll(page)


def test_on_a_phone_a_long_answer_can_be_read_whole(browser, fake_server):
    long = " ".join(["A very long description"] * 25)

    def lengthen(socket):
        def forward(message):
            event = json.loads(message)
            if event["type"] != "token":
                socket.send(json.dumps(event | {"value": long}))

        socket.connect_to_server().on_message(forward)

    with browser.page(**PHONE) as page:
        page.route_web_socket(re.compile("/ws"), lengthen)
        open_live(page, fake_server)
        choose_kind(page, "Caption")
        expect(page.locator("#answer")).to_have_text(long)
        text, stage, video = (page.locator(name).bounding_box() for name in ("#answer", "#stage", "#camera"))
        assert video["y"] + video["height"] <= text["y"]
        assert text["y"] + text["height"] <= stage["y"] + stage["height"]


def test_everything_can_be_done_by_keyboard(page, tmp_path):
    def use(locator, *keys, typing=""):
        """Tabs to an element, types, and presses keys."""
        expect(locator).to_be_visible()
        target = locator.element_handle()
        for _ in range(80):
            if target.evaluate("each => each === document.activeElement"):
                break
            is_ahead = target.evaluate("each => document.activeElement.compareDocumentPosition(each) & 4")
            page.keyboard.press("Tab" if is_ahead else "Shift+Tab")
        expect(locator).to_be_focused(timeout=1000)
        if typing:
            page.keyboard.press("Control+A")
            page.keyboard.insert_text(typing)
        for key in keys:
            page.keyboard.press(key)

    def button(name):
        return page.get_by_role("button", name=name)

    page.on("dialog", lambda dialog: dialog.accept())
    with serving(tmp_path / "log", fake=True, key="k" * 20, env={"VLMSTREAM_API_KEY": "k" * 20}) as server:
        page.goto(f"{server.url}/?transport=websocket")
        expect(page.get_by_label("needs its API key")).to_be_focused()
        assert serious_findings(page) == []
        use(page.get_by_label("needs its API key"), "Enter", typing="k" * 20)
        use(page.get_by_label("Mirror"), "Space")
        use(page.get_by_role("radio", name="Ask"), "ArrowRight")
        use(page.get_by_label("Threshold"), "ArrowRight")
        use(page.get_by_label("Alert", exact=True), "Space")
        use(page.get_by_text("More"), "Enter")
        use(page.get_by_label("Left edge"), "Enter", typing="0.5")
        (query,) = wait_for(lambda: [q for s in server.streams() for q in s["queries"] if "crop" in q])
        assert (query["kind"], query["alert"]["min_probability"]) == ("yes_no", 0.51)
        expect(page.locator("#cards .alarm")).to_be_visible()
        use(button("Remove: Is there"), "Enter")
        use(button("Undo"), "Enter")
        expect(page.locator("#cards .answer")).to_contain_text("Yes")

        use(page.get_by_role("link", name="Cameras"), "Enter")
        use(button("Add a camera"), "Enter")
        use(page.get_by_label("Name", exact=True), typing="Gate")
        use(page.get_by_label("Address"), "Enter", typing="127.0.0.1:9/live")
        expect(page.locator(".tile h3")).to_have_text("Gate")
        use(button("Close"), "Enter")
        expect(button("Add a camera")).to_be_focused()
        use(button("Remove Gate"), "Enter")
        expect(page.get_by_text("No cameras yet")).to_be_visible()

        use(page.get_by_role("link", name="Alerts"), "Enter")
        expect(page.locator("#timeline li").first).to_be_visible()
        newest = server.http.get("/v1/alerts").json()["alerts"][0]
        use(button("Delete").first, "Enter")
        expect(page.locator(f"[href*='{newest['id']}']")).to_have_count(0)
        use(button("Sign out"), "Enter")
        expect(page.get_by_label("needs its API key")).to_be_focused()
