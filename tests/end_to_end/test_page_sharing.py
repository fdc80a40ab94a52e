"""The page under a viewer's key, its Share button, and the embedded view in a page of another origin."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

import pytest
from playwright.sync_api import expect

from tests.end_to_end.test_page_accessibility import PHONE, SMALL_TARGETS, serious_findings
from tests.support.page import PERSON, card, has_no_sideways_scroll, sending, until
from tests.support.pictures import decode, flat
from tests.support.service import serving

pytestmark = pytest.mark.peers

OWNER, VIEWER = "owners-key", "familys-key"
CONTROLS = """() => [...document.querySelectorAll("main :is(button, input, select, textarea)")]
  .filter((each) => each.checkVisibility()).map((each) => each.id || each.name || each.className)"""


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    """A service with both keys, and a live camera that has an alert."""
    env = {"VLMSTREAM_API_KEY": OWNER, "VLMSTREAM_VIEWER_KEY": VIEWER}
    with (
        serving(tmp_path_factory.mktemp("keys") / "log", env=env, key=OWNER, fake=True) as server,
        server.put("door", queries=[PERSON | {"alert": {}}]),
        sending(server, "door", pictures=repeat(flat(230, 180, 320))),
    ):
        yield server


@pytest.fixture
def site(tmp_path):
    """The address of another origin, which serves `tmp_path`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def test_a_viewer_is_shown_only_controls_that_change_nothing(browser, door):
    with browser.page() as page:
        refused = []
        page.on("response", lambda reply: reply.status == 403 and refused.append(reply.url))
        page.goto(f"{door.url}/#live")
        page.get_by_label("viewer's key").fill(VIEWER)
        page.get_by_role("button", name="Sign in").click()
        expect(card(page, "person").locator(".alarm")).to_be_visible()
        shown = page.evaluate(CONTROLS)
        assert {"source", "mirror", "choose"} == {name for name in shown if not name.startswith("history-")}
        expect(page.locator("#source option")).to_have_text(["door"])
        page.get_by_role("link", name="Cameras").click()
        expect(page.locator(".tile .alarm")).to_be_visible()
        assert page.evaluate(CONTROLS) == []
        page.get_by_role("link", name="Alerts").click()
        expect(page.locator("#timeline .snapshot img").first).to_be_visible()
        for name in ("Delete", "This is wrong", "Ask the past", "test notification"):
            expect(page.get_by_role("button", name=name)).to_have_count(0)
        assert refused == [] and [stream["id"] for stream in door.streams()] == ["door"]


def test_another_site_shows_a_shared_camera_until_that_is_revoked(browser, door, site, tmp_path):
    with browser.page(**PHONE) as page, browser.page() as visitor:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(f"{door.url}/#key={OWNER}")
        page.get_by_role("button", name="Share door").click()
        page.get_by_role("button", name="Copy: HTML").click()
        expect(page.get_by_text("Copied")).to_be_visible()
        assert (serious_findings(page), page.evaluate(SMALL_TARGETS)) == ([], []) and has_no_sideways_scroll(
            page
        )
        (tmp_path / "index.html").write_text(page.evaluate("navigator.clipboard.readText()"))

        referrers = []
        visitor.on("request", lambda request: referrers.append(request.headers.get("referer", "")))
        visitor.goto(site)
        view = visitor.frame_locator("iframe")
        until(visitor, lambda: decode(view.get_by_role("img").screenshot()).mean() > 150)
        assert len(referrers) >= 4 and not any("token" in referrer for referrer in referrers)

        page.get_by_role("button", name="Stop sharing").click()
        expect(view.get_by_role("status")).to_have_text("This view has ended.")
        expect(view.get_by_role("img")).to_be_hidden()
        expect(page.get_by_role("button", name="Share door")).to_be_focused()
