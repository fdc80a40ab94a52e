"""Teaching on the page: in the live view, on the wall and on an alert."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, card, open_live, own_stream, sending, until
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


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def test_two_corrections_turn_a_cameras_answers_round(page, fake_server):
    with fake_server.put("gate", queries=[PERSON | {"alert": {}}]):
        with sending(fake_server, "gate", picture=scene(230)):
            page.goto(f"{fake_server.url}/#alerts?stream=gate")
            press(page, "This is wrong")
            expect(page.locator("#timeline")).to_contain_text("it needs an example of “Yes”")
        with sending(fake_server, "gate", picture=scene(30)):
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

            press(page, "This is wrong")  # of the same picture, so the answer becomes doubtful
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


def test_a_webcams_examples_outlast_a_reload_and_go_to_no_other_question_unawares(page, fake_server):
    foreign = page.locator("#foreign")
    open_live(page, fake_server)
    press(page, "A person?")
    expect(page.locator("#answer")).to_contain_text("Yes")
    press(page, "This is right")
    expect(page.locator("#examples li")).to_have_count(1)
    page.reload()
    expect(page.locator("#examples li")).to_have_count(1)
    expect(foreign).to_be_hidden()

    press(page, "A bottle?")
    expect(foreign).to_contain_text("1 example stored for other words: “Is there a person")
    press(page, "Clear them")
    expect(page.locator("#examples li")).to_have_count(0)

    # A query that is dropped from a whole list leaves its examples behind, until the page replaces the list.
    stream = own_stream(fake_server)["id"]
    path = f"/v1/streams/{stream}/queries/open"
    fake_server.http.put(path, json={"kind": "yes_no", "prompt": "Open?"}).raise_for_status()
    wait_for(lambda: fake_server.http.post(f"{path}/examples", json={"value": True}).is_success)
    page.reload()
    until(page, lambda: len(own_stream(fake_server)["queries"]) == 1)
    page.get_by_role("button", name="Add a question").click()
    page.locator("#question").fill("Open?")
    expect(foreign).to_contain_text("1 example stored for a removed question")
    press(page, "Keep them")
    page.reload()
    expect(card(page, "Open?")).to_be_visible()
    expect(page.locator("#examples li")).to_have_count(1)
    expect(foreign).to_be_hidden()
