"""Search on the page: one box for words and meaning, and a question about what it finds."""

import pytest
from playwright.sync_api import expect

from tests.end_to_end.test_page_accessibility import PHONE, SMALL_TARGETS, serious_findings
from tests.support.page import edit_replies, has_no_sideways_scroll, until
from tests.support.remembering import raise_alert, show

pytestmark = pytest.mark.peers


def test_a_remembered_moment_is_found_by_its_description_and_asked_about(browser, fake_server):
    with fake_server.put("drive", name="<b>Drive", queries=[]), browser.page(**PHONE) as page:
        page.goto(f"{fake_server.url}/#cameras/edit/drive")
        page.get_by_label("Remember what comes and goes").check()
        expect(page.locator("#remember-note")).to_contain_text("1.5 GB")
        page.get_by_role("button", name="Save").click()
        until(page, lambda: fake_server.stream("drive")["remember"])
        show(fake_server, "drive", "red")

        page.goto(f"{fake_server.url}/#alerts?stream=drive")
        box, matches = page.get_by_role("searchbox"), page.locator("#matches li")
        box.fill("a blue bicycle")
        expect(page.locator("#meaning-note")).to_have_text("No picture shows that.")
        expect(page.get_by_role("button", name="Ask the past")).to_be_hidden()
        box.fill("a red car")
        expect(matches.locator(".source")).to_have_text(["<b>Drive"])
        until(page, lambda: matches.locator("img").evaluate("image => image.naturalWidth"))

        page.get_by_role("button", name="Ask the past").click()
        assert serious_findings(page) == page.evaluate(SMALL_TARGETS) == [] and has_no_sideways_scroll(page)
        page.keyboard.type("Is it day?\n")
        expect(page.locator("#past-count")).to_have_text("Asked about 1 of 1 picture: 0 yes.")
        page.get_by_role("button", name="Back to the timeline").click()

        page.once("dialog", lambda dialog: dialog.accept())
        matches.get_by_role("button", name="Delete").click()
        expect(matches).to_have_count(0)


def test_the_page_names_the_download_before_it_starts_one(page, fake_server):
    alert, searches = raise_alert(fake_server, "lane", "green"), []
    absent = {"state": "idle", "needs_download": True}
    edit_replies(page, "**/search/model", lambda model: model if searches else model | absent)
    page.on("request", lambda request: "/v1/search?" in request.url and searches.append(request))
    page.goto(f"{fake_server.url}/#alerts?stream=lane")
    page.get_by_role("searchbox").fill("a green van")
    page.keyboard.press("Enter")
    expect(page.locator("#meaning-note")).to_contain_text("a download of 1.5 GB")
    assert searches == []
    page.get_by_role("button", name="Download it").click()
    page.get_by_role("link", name="Its alert").click()
    expect(page.get_by_role("searchbox")).to_have_value(alert["id"])
    expect(page.locator("#timeline li")).to_have_count(1)
