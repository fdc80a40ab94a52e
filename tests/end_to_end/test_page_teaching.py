"""Teaching on the page: in the live view, on the wall and on an alert."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, edit_results, open_live, sending, until
from tests.support.pictures import decode
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers


def examples(server, stream, query):
    """Returns each example as its value and its picture's brightness, to the nearest ten."""
    listed = server.http.get(f"/v1/streams/{stream}/queries/{query}/examples").json()["examples"]
    pictures = [decode(server.http.get(each["picture"]).content) for each in listed]
    return [
        (each["value"], round(picture.mean(), -1)) for each, picture in zip(listed, pictures, strict=True)
    ]


def scene(level):
    """Returns a pattern of its own for each brightness, since teaching does not go by the light."""
    blocks = level + np.random.default_rng(level).integers(-25, 26, (8, 8, 3))
    return blocks.astype(np.uint8).repeat(8, 0).repeat(8, 1)


def flickering(picture):
    """Yields it with new noise each time, since a verdict on the very same picture replaces the last."""
    random = np.random.default_rng(0)
    while True:
        yield picture - random.integers(0, 3, picture.shape, np.uint8)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def test_two_corrections_turn_a_cameras_answers_round(page, fake_server):
    with fake_server.put("gate", queries=[PERSON | {"alert": {}}]):
        with sending(fake_server, "gate", pictures=flickering(scene(230))):
            page.goto(f"{fake_server.url}/#alerts?stream=gate")
            press(page, "This is wrong")
            expect(page.locator("#timeline")).to_contain_text("it needs an example of “Yes”")
        with sending(fake_server, "gate", pictures=flickering(scene(30))):
            wait_for(lambda: fake_server.stream("gate")["latest"]["person"]["value"] is False)
            page.get_by_role("link", name="Cameras").click()
            press(page, "This is wrong")
            expect(page.locator(".tile .answer")).to_contain_text("Yes")
            assert examples(fake_server, "gate", "person") == [(False, 230), (True, 30)]

            page.get_by_role("link", name="See the examples").click()
            expect(page.locator("#answer-origin")).to_contain_text("Taught; the model alone says No")
            expect(page.locator("#examples .answer")).to_have_text(["1. No", "2. Yes"])
            page.once("dialog", lambda dialog: dialog.dismiss())
            with page.expect_event("dialog") as asked:
                page.get_by_role("button", name="Remove: Is there").click()
            assert "its 2 examples" in asked.value.message

            press(page, "This is wrong")  # of the same scene, so the answer becomes doubtful
            expect(page.locator("#teaching-warnings")).to_contain_text("Examples 2 and 3")
            press(page.locator("#suggestions li").first, "No")
            expect(page.locator("#examples .answer")).to_have_text(["1. No", "2. Yes", "3. No", "4. No"])
            page.get_by_role("button", name="Remove example 2").click()
            expect(page.locator("#answer")).to_contain_text("No")
            expect(page.locator("#teaching-progress")).to_contain_text("it needs an example of “Yes”")


def test_the_buttons_are_off_while_an_example_is_being_stored(page, fake_server):
    held, right = [], page.get_by_role("button", name="This is right")
    page.route("**/examples", lambda r: held.append(r) if r.request.method == "POST" else r.continue_())
    with fake_server.put("porch", queries=[PERSON]), sending(fake_server, "porch"):
        page.goto(f"{fake_server.url}/#camera/porch")
        right.click()
        until(page, lambda: held)
        expect(right).to_be_disabled()
        held[0].continue_()
        expect(page.locator("#examples li")).to_have_count(1)
        expect(right).to_be_enabled()


def test_a_choice_is_picked_for_the_frame_that_was_seen_and_can_be_taken_back(page, fake_server):
    query = {"id": "sky", "kind": "choice", "prompt": "Sky?", "choices": ["clear", "<b>fog</b>", "night"]}
    with fake_server.put("roof", queries=[query]):
        with sending(fake_server, "roof", level=200):
            page.goto(f"{fake_server.url}/#camera/roof")
            expect(page.locator("#answer")).to_contain_text("clear")
            press(page, "This is wrong")
            expect(page.locator(".reply .chip")).to_have_text(["<b>fog</b>", "night"])
        expect(page.get_by_role("button", name="This is wrong")).to_be_disabled()  # the answer is past
        with sending(fake_server, "roof", level=30):
            expect(page.locator("#answer")).to_have_text(re.compile("^night"))
            page.keyboard.press("Enter")
            expect(page.locator("#examples li")).to_have_count(1)
            assert examples(fake_server, "roof", "sky") == [("<b>fog</b>", 200)]
            press(page, "Take it back")
            until(page, lambda: examples(fake_server, "roof", "sky") == [])


def test_a_frame_that_the_service_has_dropped_is_not_replaced_by_another(page, fake_server):
    edit_results(page, frame=10**6)  # which the service does not have
    with fake_server.put("shed", queries=[PERSON]), sending(fake_server, "shed"):
        page.goto(f"{fake_server.url}/#camera/shed")
        expect(page.locator("#chart-line")).to_have_attribute("d", re.compile("L"))  # an event has come
        press(page, "This is right")
        expect(page.locator(".reply")).to_contain_text("Not stored: the service no longer has the frame")
        assert examples(fake_server, "shed", "person") == []


def test_examples_outlast_a_reload_and_count_for_other_words_only_once_they_are_kept(page, fake_server):
    unused, progress = page.locator("#unused"), page.locator("#teaching-progress")
    open_live(page, fake_server)
    press(page, "A person?")
    expect(page.locator("#answer")).to_contain_text("Yes")
    press(page, "This is right")
    expect(page.locator("#examples li")).to_have_count(1)
    page.reload()
    expect(page.locator("#examples li")).to_have_count(1)
    expect(unused).to_be_hidden()

    press(page, "A bottle?")
    expect(progress).to_contain_text("needs an example of “No” and “Yes”")
    expect(unused).to_contain_text("Not used: 1 example given for other words, “Is there a person")
    expect(page.locator("#examples li")).to_contain_text("Not used")
    press(page, "Keep them")
    expect(progress).to_contain_text("needs an example of “No”")
    expect(unused).to_be_hidden()

    press(page, "A person?")
    expect(unused).to_contain_text("“Is there a bottle")
    press(page, "Delete them")
    expect(page.locator("#examples li")).to_have_count(0)


def test_the_examples_of_a_dropped_question_can_be_seen_and_deleted(page, fake_server):
    path = "/v1/streams/barn/queries/person/examples"
    with fake_server.put("barn", name="Barn", queries=[PERSON]):
        with sending(fake_server, "barn"):
            wait_for(lambda: fake_server.http.post(path, json={"value": True}).is_success)
        fake_server.http.put("/v1/streams/barn", json={"queries": []}).raise_for_status()
        page.goto(f"{fake_server.url}/#cameras")
        item = page.locator("#leftover-list > li", has_text=f"{PERSON['prompt']} · Barn · 1 example")
        item.locator("summary").click()
        expect(item.locator("img")).not_to_have_js_property("naturalWidth", 0)
        page.on("dialog", lambda dialog: dialog.accept())
        item.get_by_role("button", name="Delete the examples").click()
        expect(item).to_have_count(0)
        assert "barn" not in fake_server.http.get("/v1/examples").text
