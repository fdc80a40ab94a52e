"""The page's timeline of alerts."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, open_live, sending
from tests.support.pictures import encode, flat
from tests.support.service import next_start, set_queries
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers


def raise_alerts(server, stream, *prompts):
    with server.socket(stream) as socket:
        set_queries(socket, *({"kind": "yes_no", "prompt": prompt, "alert": {}} for prompt in prompts))
        socket.send(encode(flat(230)))
        for _ in prompts:
            next_start(socket)


def stored(server, stream):
    return server.http.get("/v1/alerts", params={"stream": stream}).json()["alerts"]


def test_the_timeline_pages_by_cursor_and_its_rows_stay_still(page, fake_server):
    rows, pages = page.locator("#timeline li"), []
    raise_alerts(fake_server, "many", *(f"Is it number {number}?" for number in range(30)))
    wait_for(lambda: all(alert["end_time"] for alert in stored(fake_server, "many")))
    page.on("request", lambda request: re.search("cursor=[^&]", request.url) and pages.append(request.url))
    page.goto(f"{fake_server.url}/#alerts")
    page.get_by_label("Search").fill("number")
    expect(rows).to_have_count(24)
    page.get_by_role("button", name="Show older").click()
    expect(rows).to_have_count(30)

    before = rows.all_inner_texts(), rows.last.bounding_box()
    raise_alerts(fake_server, "many", "Is it number new?")
    expect(page.get_by_role("button", name="Show 1 new alert")).to_be_in_viewport()
    assert (rows.all_inner_texts(), rows.last.bounding_box()) == before and len(pages) == 1
    page.get_by_role("button", name="Show 1 new alert").click()
    expect(rows).to_have_count(31)
    expect(rows.first).to_contain_text("number new")

    page.get_by_label("Day").fill("2020-02-02")
    expect(page.get_by_text("No alert matches")).to_be_visible()


def test_an_open_alert_far_down_the_list_is_seen_to_end(page, fake_server):
    query = PERSON | {"prompt": "Far down?", "alert": {}}
    with fake_server.put("long", queries=[query]), sending(fake_server, "long"):
        wait_for(lambda: stored(fake_server, "long"))
        raise_alerts(fake_server, "short", *(f"Far up {number}?" for number in range(24)))
        page.goto(f"{fake_server.url}/#alerts?search=far")
        page.get_by_role("button", name="Show older").click()
        expect(page.locator("#timeline h3").last).to_have_text("Far down? Now")
    expect(page.locator("#timeline h3").last).to_have_text("Far down?")


def test_search_goes_by_the_starts_of_the_words_that_are_shown(page, fake_server):
    raise_alerts(fake_server, "street", "A red scarf?", "Is the car parked?", "Café open (today)?")
    page.goto(f"{fake_server.url}/#alerts?stream=street")
    for words, found in [
        ("car", "Is the car parked?"),
        ("CAFE, today", "Café open (today)?"),
        ("arf", None),
    ]:
        page.get_by_label("Search").fill(words)
        expect(page.locator("#timeline h3")).to_have_text([found] if found else [])
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("arf")


def test_the_webcam_and_removed_cameras_are_filters_and_an_alert_can_be_deleted(page, fake_server):
    with (
        fake_server.put("gone", name="Old gate", queries=[PERSON | {"alert": {}}]),
        sending(fake_server, "gone"),
    ):
        wait_for(lambda: stored(fake_server, "gone"))
    open_live(page, fake_server)
    page.get_by_role("button", name="A bottle?").click()
    page.get_by_label("Alert", exact=True).check()
    expect(page.locator("#cards .alarm")).to_be_visible()
    page.get_by_role("link", name="Alerts").click()
    for label, words in [("Webcam", "a bottle"), ("Old gate (removed)", "a person")]:
        page.get_by_label("From").select_option(label=label)
        expect(page.locator("#timeline li")).to_have_text([re.compile(f"{label[:8]}.*{words}")])

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No alert matches")).to_be_visible()
    assert stored(fake_server, "gone") == []


def test_an_outage_is_shown_as_a_gap_and_does_not_swallow_the_next_visitor(page, fake_server):
    patient, hasty = ({"id": name, "kind": "yes_no", "prompt": f"{name}?"} for name in ("Patient", "Hasty"))
    rows = {name: page.locator("#timeline li", has_text=name) for name in ("Patient", "Hasty")}
    with fake_server.put("porch", queries=[patient | {"alert": {}}, hasty | {"alert": {"gap_s": 1}}]):
        page.goto(f"{fake_server.url}/#alerts?stream=porch")
        with sending(fake_server, "porch"):
            expect(page.locator("#timeline .badge")).to_have_text(["Now", "Now"])
        expect(rows["Patient"].locator(".badge")).to_have_text("No picture")
        expect(rows["Patient"]).to_contain_text("No picture since")
        expect(rows["Hasty"]).to_contain_text("ends when it was last seen")
        with sending(fake_server, "porch"):
            expect(rows["Patient"]).to_contain_text(re.compile(r"Now.*No picture for .*, from"))
            expect(rows["Hasty"]).to_have_count(2)


def test_durations_and_errors_are_in_plain_words(page, fake_server):
    page.goto(f"{fake_server.url}/#alerts?stream=not an id")
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^An id is 1 to 64 letters.*\.$"))
    script = "async times => times.map((await import('./static/common/words.js')).duration)"
    assert page.evaluate(script, [935, 1400, 59_600, 65e3, 3599.7e3, 5400e3, 26 * 3600e3]) == [
        *("under a second", "1 s", "1 min", "1 min 5 s"),
        *("1 h", "1 h 30 min", "1 d 2 h"),
    ]
