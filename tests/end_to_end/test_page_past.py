"""The past on the page: the history of a question's answers, and new questions to stored pictures."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, sending, until
from tests.support.pictures import encode, flat
from tests.support.service import next_start, set_queries
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers


def test_a_days_history_is_charted_in_the_browsers_time_zone_and_downloads(browser, fake_server):
    def has_stored(value):
        rows = fake_server.http.get("/v1/streams/hall/results").json()["results"]
        return value in [row["value"] for row in rows]

    with fake_server.put("hall", queries=[PERSON]), browser.page(timezone_id="Asia/Kolkata") as page:
        for level in (230, 30):
            with sending(fake_server, "hall", level):
                wait_for(lambda level=level: has_stored(level > 128))
        page.goto(f"{fake_server.url}/#camera/hall")
        expect(page.get_by_label("Period").locator(":checked")).to_have_text("An hour")  # it has just begun
        bars = page.locator("#history-states")
        until(page, lambda: bars.evaluate("svg => svg.getBBox().width") > 0.08)
        page.get_by_label("Period").select_option("A week")  # the test may run at midnight
        for state in ("Yes", "No"):
            expect(
                page.locator("#history-totals").get_by_role("rowheader", name=state, exact=True)
            ).to_be_visible()
        assert page.locator("#history-states").evaluate("svg => svg.getBBox().height") == pytest.approx(
            1, abs=0.01
        )
        page.get_by_text("The numbers by hour").click()
        expect(page.locator("#history-hour-rows tr")).to_have_text([re.compile(r":00\s[AP]M1$")])
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert {row["time"][-6:] for row in rows} == {"+05:30"}
        assert {"true", "false"} <= {row["value"] for row in rows}

        page.get_by_role("button", name="Earlier").click()
        expect(page.locator("#history-note")).to_have_text("Nothing is stored for this time.")
        expect(page.locator("#history-totals")).to_be_hidden()


def test_stored_pictures_are_asked_a_new_question_until_stop(page, fake_server):
    for level in (30, 230, 200):
        with fake_server.socket("shed") as socket:
            set_queries(socket, PERSON | {"id": f"at{level}", "alert": {"equals": level > 128}})
            socket.send(encode(flat(level)))
            next_start(socket)
        wait_for(lambda: fake_server.http.get("/v1/streams/shed").status_code == 404)  # with its last frame
    answers = page.locator("#past-answers .answer:visible")
    page.goto(f"{fake_server.url}/#alerts?stream=shed")
    expect(page.locator(".snapshot img")).to_have_count(3)
    page.get_by_role("button", name="Ask the past").click()
    page.get_by_label("A yes/no for the pictures below").fill("Is it day?")
    page.keyboard.press("Enter")
    expect(page.locator("#past-count")).to_have_text("Asked about 3 of 3 pictures: 2 yes.")
    expect(answers).to_have_text(["Yes (78%)", "Yes (90%)"])
    page.get_by_label("List the noes too").check()
    expect(answers.last).to_have_text("No (88%)")

    with fake_server.hung():
        page.get_by_role("button", name="Ask", exact=True).click()
        with page.expect_event("requestfailed", lambda request: request.url.endswith("/ask")):
            page.get_by_role("button", name="Stop").click()
        expect(page.locator("#past-outcome")).to_have_text("Stopped.")
    page.get_by_role("button", name="Back to the timeline").click()
    expect(page.locator("#timeline li").first).to_be_visible()


def test_asking_the_past_shows_the_new_answer_and_the_alerts_own(page, fake_server):
    with fake_server.socket("barn") as socket:
        set_queries(socket, PERSON | {"alert": {}})
        socket.send(encode(flat(230)))
        next_start(socket)
    (alert,) = wait_for(lambda: fake_server.http.get("/v1/alerts?stream=barn").json()["alerts"])
    line = alert | {"answer": True, "probability": 0.6, "alert_probability": alert["probability"]}
    reply = {"body": json.dumps(line) + "\n", "headers": {"X-Total-Count": "1"}}
    page.route("**/alerts/ask", lambda route: route.fulfill(**reply))  # a fake model has one answer to all
    page.goto(f"{fake_server.url}/#alerts?stream=barn")
    page.get_by_role("button", name="Ask the past").click()
    page.get_by_label("A yes/no for the pictures below").fill("Is it day?")
    page.keyboard.press("Enter")
    expect(page.locator("#past-answers .new-answer")).to_have_text("Is it day? Yes (60%)")
    expect(page.locator("#past-answers .about")).to_contain_text("Yes (90%)")
