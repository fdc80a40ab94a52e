"""The page's list of sources, in a browser with two cameras."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.page import own_stream
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers


def test_the_picker_changes_the_camera_and_turning_it_off_releases_it(fake_server, tmp_path):
    def label():
        return page.evaluate("document.querySelector('video').srcObject?.getVideoTracks()[0].label")

    with chromium(tmp_path, own_cameras=2) as browser, browser.page() as page:
        page.goto(fake_server.url)
        expect(page.get_by_label("Source").locator("option")).to_have_count(2)
        first, stream = wait_for(label), wait_for(lambda: own_stream(fake_server).get("id"))
        page.get_by_label("Source").select_option(index=1)
        wait_for(lambda: label() not in (None, first) and own_stream(fake_server).get("id", stream) != stream)
        page.go_back()
        wait_for(lambda: label() == first and own_stream(fake_server).get("id") == stream)
        page.get_by_role("link", name="Cameras").click()
        expect(page.get_by_text("No cameras yet")).to_be_visible()
        page.get_by_role("button", name="Turn off").click()
        wait_for(lambda: label() is None and fake_server.http.get("/v1/streams").json() == {"streams": []})
