"""Tracks, zones, lines, `each` and `when` on the page."""

import csv
import json
import re
from itertools import combinations, repeat

import pytest
from playwright.sync_api import expect

from tests.support.page import (
    add_question,
    card,
    choose_kind,
    drag,
    drag_by_finger,
    on_picture,
    open_live,
    own_stream,
    sending,
    until,
)
from tests.support.walkers import scene

pytestmark = pytest.mark.peers

WALK = [scene((x, 40)).repeat(2, 0).repeat(2, 1) for x in [*range(66, 115, 6), *range(108, 66, -6)]]


def find_figures(page, server):
    open_live(page, server)
    choose_kind(page, "Boxes")
    page.locator("#question").fill("figure")
    expect(page.locator("#marks .box")).to_have_text("figure 90%")


def becomes(page, server, field, points):
    def is_so():
        found = own_stream(server)["queries"][0].get(field, [])
        return [n for point in found for n in point] == pytest.approx(
            [n for p in points for n in p], abs=0.02
        )

    return until(page, is_so)


def test_a_line_is_drawn_dragged_and_counts(browser, fake_server):
    with browser.page(WALK, bypass_csp=True) as page:
        find_figures(page, fake_server)
        page.get_by_label("Mirror").check()
        page.get_by_role("button", name="Draw a line").click()
        drag(page, (0.4, 0.8), (0.5, 0.1))
        assert becomes(page, fake_server, "line", [(0.6, 0.8), (0.5, 0.1)])
        page.get_by_label("Mirror").uncheck()
        drag(page, (0.6, 0.8), (0.5, 0.8))
        assert becomes(page, fake_server, "line", [(0.5, 0.8), (0.5, 0.1)])

        expect(page.locator("#tracks .box")).to_have_text(re.compile(r"figure #\d+"))
        expect(page.locator("#marks .box")).to_have_count(0)
        expect(page.locator("#trails")).to_have_attribute("d", re.compile("L"))
        for side in ("in", "out"):
            expect(page.locator(f"#counts .{side}")).to_have_text(re.compile(f"{side} [1-9]"))
        expect(card(page, "figure")).to_contain_text(re.compile("in [1-9].*out [1-9]"))
        gap = """() => {
            const labels = [...document.querySelectorAll("#counts span")];
            const [into, out] = labels.map((label) => label.getBoundingClientRect());
            return [into.left - out.right, out.left - into.right];
        }"""
        assert page.evaluate(gap)[0] > 20  # rightwards is in, and the handle has room between the labels
        page.get_by_label("Mirror").check()
        until(page, lambda: page.evaluate(gap)[1] > 20)

        page.get_by_label("Alert", exact=True).check()
        page.get_by_label("On crossing").select_option("in")
        expect(page.get_by_label("Holds for")).to_be_hidden()
        until(
            page,
            lambda: any("direction" in each for each in fake_server.http.get("/v1/alerts").json()["alerts"]),
        )
        page.get_by_role("button", name="Swap in and out").click()
        assert becomes(page, fake_server, "line", [(0.5, 0.1), (0.5, 0.8)])
        page.get_by_role("button", name="Remove the line").click()
        assert becomes(page, fake_server, "line", [])
        expect(page.locator("#tracks .box")).to_have_count(0)
        page.get_by_role("link", name="Alerts").click()
        expect(page.locator("#timeline")).to_contain_text("crossed the line: in")


def test_a_zone_is_drawn_by_finger_and_reshaped_and_a_wrong_one_is_explained(browser, fake_server):
    with browser.page(WALK[:1], has_touch=True, viewport={"width": 420, "height": 800}) as page:
        find_figures(page, fake_server)
        page.get_by_role("button", name="Draw a zone").tap()
        drag_by_finger(page, (0.6, 0.1), (0.9, 0.9))
        assert becomes(page, fake_server, "zone", [(0.6, 0.1), (0.9, 0.1), (0.9, 0.9), (0.6, 0.9)])
        expect(card(page, "figure")).to_contain_text("Found: none")
        drag_by_finger(page, (0.75, 0.5), (0.35, 0.5))
        assert becomes(page, fake_server, "zone", square := [(0.2, 0.1), (0.5, 0.1), (0.5, 0.9), (0.2, 0.9)])
        expect(card(page, "figure")).to_contain_text("Found: 1")
        drag(page, (0.2, 0.5), (0.1, 0.5))
        assert becomes(page, fake_server, "zone", [*square, (0.1, 0.5)])
        page.mouse.dblclick(*on_picture(page, 0.1, 0.5))
        assert becomes(page, fake_server, "zone", square)

        drag(page, (0.2, 0.1), (0.8, 0.5))
        expect(page.locator("#problem")).to_contain_text("The zone crosses itself")
        page.get_by_label("Zone's corners").fill("0 0, 640 0, 640 480")
        expect(page.locator("#problem")).to_contain_text("not pixels")
        assert becomes(page, fake_server, "zone", square)


def test_each_object_shows_its_answer_and_a_skipped_question_says_so(browser, fake_server):
    with browser.page(WALK[:1]) as page:
        find_figures(page, fake_server)
        add_question(page, "How bright?", "Ask")
        page.get_by_label("About").select_option(label="Each: figure")
        expect(page.locator("#tracks .box")).to_have_text(re.compile(r"figure #1, level \d+"))
        expect(card(page, "How bright?")).to_contain_text("#1: level")
        card(page, "figure").get_by_role("button", name="Remove").click()
        expect(page.locator("#cards")).to_contain_text("Not removed")

        add_question(page, "Is it bright?")
        expect(card(page, "Is it bright?")).to_contain_text("No (")
        add_question(page, "Doing what?", "Ask")
        page.locator("[name=condition]").select_option(label="Only while: Is it bright?")
        expect(card(page, "Doing what?")).to_contain_text("Not asked while")
        page.reload()
        expect(card(page, "Doing what?")).to_contain_text("Not asked while")


def test_the_point_that_is_judged_is_drawn_on_someone_whom_the_frame_cuts_off(browser, fake_server):
    dot = """(layer) => {
        const box = document.querySelector(`#${layer} .box.anchored`);
        if (!box) return null;
        const picture = box.offsetParent.getBoundingClientRect();
        const y = box.getBoundingClientRect().y + parseFloat(getComputedStyle(box, "::before").top);
        return (y - picture.y) / picture.height;
    }"""
    with browser.page([scene((90, 84)).repeat(2, 0).repeat(2, 1)], bypass_csp=True) as page:
        find_figures(page, fake_server)
        page.get_by_role("button", name="Draw a zone").click()
        drag(page, (0.05, 0.05), (0.95, 0.95))
        expect(page.locator("#marks .box.anchored")).to_have_count(1)
        until(page, lambda: page.evaluate(dot, "marks") == pytest.approx(0.945, abs=0.012))
        page.get_by_role("button", name="Draw a line").click()
        drag(page, (0.2, 0.1), (0.2, 0.92))
        until(page, lambda: page.evaluate(dot, "tracks") == pytest.approx(0.915, abs=0.012))


def test_every_label_of_a_crowd_can_be_read_on_a_phone(browser, fake_server):
    """The service's own tracks are replaced by seven that stand together, and two in the corners."""
    corners = [(0.4 + 0.03 * number, 0.3 + 0.01 * number) for number in range(7)] + [(0, 0), (0.95, 0)]
    crowd = [
        {"label": "person", "id": 10 + number, "anchor": [x + 0.025, y + 0.2]}
        | {"x_min": x, "y_min": y, "x_max": x + 0.05, "y_max": y + 0.2}
        for number, (x, y) in enumerate(corners)
    ]

    def relay(socket):
        def pass_on(message):
            event = json.loads(message)
            socket.send(json.dumps(event | {"value": crowd}) if event["type"] == "tracks" else message)

        socket.connect_to_server().on_message(pass_on)

    def shared(one, other):
        sides = (("x", "width"), ("y", "height"))
        across, down = (min(one[a] + one[s], other[a] + other[s]) - max(one[a], other[a]) for a, s in sides)
        return max(across, 0) * max(down, 0)

    with browser.page(WALK[:1], viewport={"width": 360, "height": 740}) as page:
        page.route_web_socket(re.compile("/v1/streams/"), relay)
        find_figures(page, fake_server)
        page.get_by_role("button", name="Draw a line").click()
        drag(page, (0.5, 0.5), (0.5, 0.1))
        expect(page.locator("#tracks .box")).to_have_count(len(crowd))
        page.wait_for_timeout(200)  # they glide
        labels = page.locator("#tracks span, #counts span").evaluate_all(
            "(all) => all.map((label) => label.getBoundingClientRect().toJSON())"
        )
        picture = page.locator("#picture").bounding_box()
        assert max(shared(*pair) for pair in combinations(labels, 2)) < 1
        assert all(shared(label, picture) > 0.97 * shared(label, label) for label in labels)


def test_a_dwell_time_is_set_and_its_sheets_download_in_the_browsers_form(browser, fake_server):
    def download(name):
        with page.expect_download() as saved:
            page.get_by_role("link", name=name).click()
        return list(csv.DictReader(saved.value.path().read_text("utf-8-sig").splitlines(), delimiter=";"))

    query = {"id": "figures", "kind": "detect", "prompt": "figure", "alert": {"for_s": 600}}
    with fake_server.put("aisle", queries=[query]), browser.page(locale="de-DE") as page:
        with sending(fake_server, "aisle", pictures=repeat(WALK[0])):
            page.goto(f"{fake_server.url}/#camera/aisle")
            page.get_by_label("Each that stays").fill("0,5")
            expect(page.get_by_label("Holds for")).to_be_hidden()
            page.get_by_role("button", name="Save", exact=True).click()
            until(page, lambda: fake_server.stream("aisle")["alerting"])
        until(page, lambda: fake_server.http.get("/v1/streams/aisle/visits").json()["visits"])
        page.reload()
        expect(page.get_by_label("Each that stays")).to_have_value(re.compile("0.5"))
        assert [row["id"] for row in download("Visits as CSV")] == ["1"]
        assert "1" in {row["max"] for row in download("Hours as CSV")}
        page.goto(f"{fake_server.url}/#alerts?stream=aisle")
        expect(page.locator("#timeline")).to_contain_text("#1 has stayed for")
        assert [row["dwell_s"] for row in download("Alerts as CSV")] == ["0,5"]
