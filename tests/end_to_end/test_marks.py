"""Boxes and points land on their object on the page."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import page_with_camera
from tests.support.pictures import decode, flat
from tests.support.waiting import wait_for

RED = {"x_min": 0.1, "y_min": 0.2, "x_max": 0.3, "y_max": 0.5}
SCENE = flat(128, 480, 640)
SCENE[96:240, 64:192] = (255, 0, 0)


def red_area(page):
    """Left, top, right and bottom of the red object, where it really is on the screen."""
    pixels = decode(page.screenshot()).astype(int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 200)
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None


def edges(locator):
    box = locator.bounding_box()
    return box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]


@pytest.mark.peers
def test_marks_and_crops_follow_mirroring_and_letterboxing(server, tmp_path):
    queries = []

    def find_the_red_object(socket):
        def reply(message):
            if isinstance(message, str):
                queries.extend(json.loads(message)["queries"])
                query, latency = (
                    queries[-1],
                    dict.fromkeys(["total", "queue", "preprocess", "prefill", "decode"], 1),
                )
                place = RED if query["kind"] == "detect" else {"x": 0.2, "y": 0.35}
                value = [{"label": "<b>red</b>", **place}]
                socket.send(json.dumps({"type": "status", "state": "live"}))
                result = {**query, "query": query["id"], "value": value, "latency_ms": latency}
                socket.send(json.dumps({"type": "result", **result}))

        socket.on_message(reply)

    with page_with_camera(tmp_path, [SCENE] * 3) as page:
        page.route_web_socket(re.compile("/ws"), find_the_red_object)
        page.goto(f"{server.url}/?transport=websocket")
        wait_for(lambda: red_area(page))
        seen = set()
        for width, height in [(1280, 600), (320, 900)]:  # bars beside the picture, then above and below
            for mirrored in (False, True):
                page.set_viewport_size({"width": width, "height": height})
                page.get_by_text("Boxes").click()
                expect(page.locator(".box")).to_have_text("<b>red</b>")
                page.get_by_label("Mirror").set_checked(mirrored)  # under a box that is already drawn
                box = edges(page.locator(".box"))
                page.get_by_text("Points").click()
                point = edges(page.locator(".point"))[:2]
                left, top, right, bottom = area = red_area(page)
                assert box == pytest.approx(area, abs=3)
                assert point == pytest.approx(((left + right) / 2, (top + bottom) / 2), abs=3)
                seen.add(area)

                page.get_by_label("Crop").check()
                page.mouse.move(float(right), float(top))
                page.mouse.down()
                page.mouse.move(float(left), float(bottom))
                page.mouse.up()
                assert wait_for(lambda: page.evaluate("1") and queries[-1].get("crop")) == pytest.approx(
                    RED, abs=0.015
                )
                assert edges(page.locator("#crop")) == pytest.approx(area, abs=3)
                page.get_by_label("Crop").uncheck()
        assert len(seen) == 4
