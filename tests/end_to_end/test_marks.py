"""Boxes and points land on their object on the page."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.fake_models import BOX
from tests.support.page import choose_kind, open_live, own_stream
from tests.support.pictures import decode, flat
from tests.support.waiting import wait_for

RED = {"x_min": BOX.x_min, "y_min": BOX.y_min, "x_max": BOX.x_max, "y_max": BOX.y_max}
SCENE = flat(200, 240, 320)
SCENE[60:180, 80:160] = (255, 0, 0)  # where the fake detector finds its box


def red_area(page):
    """Returns the left, top, right and bottom of the red object, where it really is on the screen."""
    pixels = decode(page.screenshot(style="#picture, #overlay { visibility: hidden }")).astype(int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 170)
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None


def edges(page, selector):
    script = (
        "name => { const box = document.querySelector(name)?.getBoundingClientRect(); return box?.toJSON() }"
    )
    box = wait_for(lambda: page.evaluate(script, selector))  # a mark is drawn anew for each answer
    return box["left"], box["top"], box["right"], box["bottom"]


@pytest.mark.peers
def test_marks_and_crops_follow_mirroring_and_letterboxing(browser, fake_server):
    def crop():
        return own_stream(fake_server)["queries"][0].get("crop")

    with browser.page([SCENE], bypass_csp=True) as page:
        open_live(page, fake_server)
        choose_kind(page, "Boxes")
        page.locator("#question").fill("<b>red</b>")
        seen = set()
        for width, height in [(1280, 600), (320, 900)]:  # bars beside the picture, then above and below
            for mirrored in (False, True):
                page.set_viewport_size({"width": width, "height": height})
                choose_kind(page, "Boxes")
                expect(page.locator(".box")).to_have_text("<b>red</b> 90%")
                page.get_by_label("Mirror").set_checked(mirrored)  # under a box that is already drawn
                assert edges(page, ".box") == pytest.approx(red_area(page), abs=3)
                choose_kind(page, "Points")
                point = edges(page, ".point")[:2]
                left, top, right, bottom = area = red_area(page)
                assert point == pytest.approx(((left + right) / 2, (top + bottom) / 2), abs=3)
                seen.add(area)

                page.get_by_label("Crop").check()
                left, top, right, bottom = area = red_area(page)  # that may have scrolled the page
                page.mouse.move(float(right), float(top))
                page.mouse.down()
                page.mouse.move(float(left), float(bottom))
                page.mouse.up()
                assert wait_for(crop) == pytest.approx(RED, abs=0.015)
                assert edges(page, "#crop") == pytest.approx(area, abs=3)
                page.get_by_label("Crop").uncheck()
                wait_for(lambda: not crop())
        assert len(seen) == 4
