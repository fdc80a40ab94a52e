"""The page keeps apart what is typed, what is sent and what was accepted, and so loses no edit."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.page import (
    PERSON,
    add_question,
    card,
    choose_kind,
    open_live,
    own_stream,
    prompts,
    sending,
    until,
)
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

FIRST = "What is in this image?"
BOTTLE = {"id": "bottle", "kind": "yes_no", "prompt": "Is there a bottle?"}


def select(page, words):
    card(page, words).locator(".choose").click()


def set_left_edge(page, value):
    page.evaluate("document.querySelector('details').open = true")
    page.get_by_label("Left edge").fill(value)


def save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def test_a_refused_or_incomplete_question_is_marked_and_blocks_no_other(page, fake_server):
    open_live(page, fake_server)
    page.get_by_role("button", name="Add a question").click()
    page.locator("#question").fill("List it")
    choose_kind(page, "JSON")
    page.get_by_label("Schema").fill('{"type": "array", "uniqueItems": true}')
    beside_the_schema = page.locator("label:has([name=schema]) + [role=alert]")
    expect(beside_the_schema).to_contain_text('An answer cannot be held to "uniqueItems". Instead, use')
    expect(page.get_by_label("Schema")).to_have_attribute("aria-invalid", "true")

    add_question(page, "Which?", "Choice")
    page.get_by_label("Choices").fill("only one")
    select(page, FIRST)  # at once
    page.locator("#question").fill("What colour is it?")
    set_left_edge(page, "0,25")
    select(page, "List it")  # at once
    wait_for(lambda: own_stream(fake_server)["queries"][0].get("crop", {}).get("x_min") == 0.25)
    expect(page.locator("#cards .pending")).to_have_text(["", "Not accepted", "Not accepted"])
    expect(card(page, "What colour is it?").locator(".answer")).to_contain_text("level")
    assert "uniqueItems" in page.get_by_label("Schema").input_value()
    assert "uniqueItems" not in str(own_stream(fake_server))

    select(page, "Which?")
    expect(page.get_by_label("Choices")).to_have_value("only one")
    expect(page.get_by_role("alert")).to_contain_text("at least two choices")
    page.get_by_role("button", name="Discard").click()
    expect(page.get_by_label("Choices")).to_have_value("indoors\noutdoors")
    for label, typed, words in [
        ("Most a second", "fast", "not a number"),
        ("Most a second", "0", "This must be"),
    ]:
        page.get_by_label(label).fill(typed)
        expect(page.locator(".fields:has([name=max_fps]) + [role=alert]")).to_contain_text(words)


def test_a_rule_starts_only_when_its_wording_is_confirmed(page, fake_server):
    def alerts():
        listed = fake_server.http.get("/v1/alerts", params={"stream": stream}).json()["alerts"]
        return [alert["prompt"] for alert in listed]

    page.clock.install()
    open_live(page, fake_server)
    stream = own_stream(fake_server)["id"]
    page.get_by_role("button", name="Add a question").click()
    page.get_by_label("Alert", exact=True).check()
    for words in ("Is it", "Is it bri", "Is it bright?"):
        page.locator("#question").fill(words)
        page.clock.fast_forward(1000)
        expect(page.locator("#unsaved")).to_contain_text("Save starts the alert")
    page.reload()
    expect(page.locator("#unsaved")).to_contain_text("Save starts the alert")
    page.locator("#question").press("Enter")
    expect(card(page, "Is it bright?").locator(".alarm")).to_be_visible()
    assert wait_for(alerts) == ["Is it bright?"]
    assert own_stream(fake_server)["queries"][1]["alert"]["gap_s"] == 60

    page.get_by_label("Alert", exact=True).uncheck()
    expect(page.locator("#cards .alarm:visible")).to_have_count(0)


def test_a_starter_a_reload_and_going_back_keep_what_was_set(page, fake_server):
    def query():
        return next(iter(own_stream(fake_server)["queries"]), {})

    open_live(page, fake_server)
    stream = own_stream(fake_server)["id"]
    page.get_by_role("button", name="A person?").click()
    page.get_by_label("Threshold").fill("0.8")
    page.get_by_label("Mirror").check()
    set_left_edge(page, "0.5")
    add_question(page, "Is it bright?")
    select(page, "a person")
    expect(page.get_by_label("Threshold")).to_have_value("0.8")

    page.reload()
    expect(page.locator("#cards .answer")).to_have_text([re.compile("^Yes")] * 2)
    expect(page.get_by_label("Mirror")).to_be_checked()
    assert own_stream(fake_server)["id"] == stream
    page.get_by_label("Alert", exact=True).check()
    page.get_by_role("button", name="A bottle?").click()
    wait_for(lambda: "bottle" in query().get("prompt", ""))
    assert (query()["crop"]["x_min"], query()["alert"]["min_probability"]) == (0.5, 0.8)

    page.get_by_role("link", name="Cameras").click()
    page.get_by_role("button", name="Add a camera").click()
    page.get_by_label("Name", exact=True).fill("Half typed")
    page.get_by_role("link", name="Alerts").click()
    page.get_by_label("Search").press_sequentially("cat")
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")
    page.go_back()
    expect(page.get_by_label("Name", exact=True)).to_have_value("Half typed")
    page.go_back()
    expect(page.locator("#camera-form")).to_be_hidden()
    page.go_back()
    expect(card(page, "a bottle").locator(".answer")).to_have_text(re.compile("^Yes"))


def test_two_tabs_have_a_stream_each(page, fake_server):
    open_live(page, fake_server)
    with page.expect_popup() as popup:
        page.evaluate("open(location.href)")  # like a duplicated tab, it starts with this one's storage
    expect(popup.value.locator("#latency")).to_contain_text("from camera to answer")
    assert [stream["state"] for stream in fake_server.streams()] == ["live", "live"]


def test_what_is_probably_not_meant_gets_a_warning(page, fake_server):
    advice = page.locator("#advice")
    open_live(page, fake_server)
    choose_kind(page, "JSON")
    fields = '"properties": {"place": {"enum": ["in", "out"]}, "count": {"type": "integer"}}'
    for schema, words in [
        ('{"name": "cat", "legs": 4}', '"properties":{"name":{"type":"string"},"legs":{"type":"number"}}'),
        ('{"type": "object", "propertes": {}}', "Did you mean “properties”?"),
        ('{"properties": {"a": {"type": "string", "maxlength": 3}}}', "Did you mean “maxLength”?"),
        (f'{{{fields}, "required": ["plcae"]}}', "Did you mean “place”?"),
    ]:
        page.get_by_label("Schema").fill(schema)
        expect(advice).to_contain_text(words)
    page.get_by_label("Schema").fill(f"{{{fields}}}")
    page.get_by_label("Alert", exact=True).check()
    for equals, words in [
        ('{"plase": "in"}', "never start: the schema has no field “plase”. Did you mean “place”?"),
        ('{"place": "inside"}', 'never start: “place” is one of "in", "out".'),
        ('{"count": "many"}', "never start: “count” is of the type integer"),
    ]:
        page.get_by_label("When it is").fill(equals)
        expect(advice).to_contain_text(words)
    page.get_by_label("When it is").fill('{"place": "in", "count": 2}')
    expect(advice).to_be_hidden()
    choose_kind(page, "Ask")
    expect(advice).to_contain_text("use the kind “Yes or no”")
    choose_kind(page, "Yes or no")
    page.get_by_label("Threshold").fill("1")
    expect(advice).to_contain_text("never 100% sure")
    choose_kind(page, "Boxes")
    page.get_by_label("At least").fill("51")
    expect(advice).to_contain_text("at most 50")


def test_the_chart_shows_only_the_selected_questions_answers(page, fake_server):
    earlier, line = page.locator("#chart-earlier"), page.locator("#chart-line")

    def answered(words):
        expect(card(page, words).locator(".answer")).to_contain_text("%")
        expect(line).to_have_attribute("d", re.compile("M"))

    open_live(page, fake_server)
    add_question(page, "Is it bright?")
    answered("Is it bright?")
    page.locator("#question").fill("Is it light?")
    answered("Is it light?")
    expect(page.locator("#chart-now")).to_contain_text("earlier wordings in grey")
    assert earlier.get_attribute("d")
    page.get_by_role("button", name="A bottle?").click()
    answered("a bottle")
    assert not earlier.get_attribute("d")

    page.get_by_role("button", name="Remove: Is there a bottle").click()
    expect(page.locator("#cards li")).to_have_count(1)
    add_question(page, "Is it bright!")  # which gets the removed question's id
    answered("Is it bright!")
    assert not earlier.get_attribute("d")


def test_two_browsers_edit_one_camera_and_neither_loses_an_edit(browser, page, fake_server):
    def stored():
        return prompts(fake_server.stream("door"))

    with fake_server.put("door", queries=[PERSON, BOTTLE]), browser.page() as other:
        for each, words, typed in [(page, "person", "Anyone?"), (other, "bottle", "Any bottle?")]:
            each.goto(f"{fake_server.url}/#camera/door")
            select(each, words)
            each.locator("#question").fill(typed)

        # The other browser's write comes between this one's reading and its writing.
        held = []
        page.route("**/queries/*", lambda route: held.append(route), times=1)
        save(page)
        until(page, lambda: held)
        save(other)
        wait_for(lambda: "Any bottle?" in stored())
        held[0].continue_()
        until(page, lambda: stored() == ["Anyone?", "Any bottle?"])
        for each in (page, other):
            expect(each.locator("#cards .question")).to_have_text(["Anyone?", "Any bottle?"])

        select(page, "Any bottle?")
        page.locator("#question").fill("Mine?")
        other.locator("#question").fill("Theirs?")
        save(other)
        expect(page.locator("#unsaved")).to_contain_text("changed elsewhere")
        expect(page.locator("#question")).to_have_value("Mine?")
        save(page)
        expect(other.locator("#question")).to_have_value("Mine?")


def test_a_cameras_edit_stays_pending_until_the_service_has_it(page, fake_server):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    with fake_server.put("door", queries=[PERSON, BOTTLE]), sending(fake_server, "door"):
        page.goto(f"{fake_server.url}/#camera/door")
        page.locator("#question").fill("Anyone?")
        select(page, "bottle")
        page.reload()
        expect(card(page, "person").locator(".pending")).to_have_text("Unsaved")
        select(page, "person")
        expect(page.locator("#question")).to_have_value("Anyone?")

        page.route("**/queries/*", lambda route: route.abort())
        save(page)
        expect(page.locator("#unsaved")).to_have_text("Not saved yet: waiting for the service")
        page.locator("#question").fill("Anyone th")  # typed after Save, so it must not be sent
        page.unroute("**/queries/*")
        expect(card(page, "Anyone?").locator(".pending")).to_have_text("Unsaved")
        expect(page.locator("#unsaved")).to_have_text("Not saved yet")

        page.route("**/queries/*", lose_the_reply, times=1)
        add_question(page, "Only once?")
        expect(card(page, "Only once?").locator(".answer")).to_contain_text("%")
        expect(page.locator("#unsaved")).to_be_hidden()
        assert prompts(fake_server.stream("door")) == ["Anyone?", BOTTLE["prompt"], "Only once?"]


def test_removing_a_cameras_question_can_be_undone(page, fake_server):
    rare = PERSON | {"seed": 7, "alert": {"for_s": 3, "min_probability": 0.555}}
    with fake_server.put("door", queries=[rare]) as before:
        page.goto(f"{fake_server.url}/#camera/door")
        page.get_by_role("button", name="Remove: Is there a person").click()
        wait_for(lambda: fake_server.stream("door")["queries"] == [])
        page.get_by_role("button", name="Undo").click()
        assert wait_for(lambda: fake_server.stream("door")["queries"]) == before["queries"]
        expect(page.locator("#cards .pending")).to_have_text([""])


def test_a_question_from_a_closed_tab_is_kept_whatever_another_tab_does(page, fake_server):
    open_live(page, fake_server)
    open_live(second := page.context.new_page(), fake_server)
    add_question(second, "Is it second?")
    expect(card(second, "Is it second?")).to_contain_text("%")
    second.close()
    add_question(page, "Is it first?")
    expect(card(page, "Is it first?")).to_contain_text("%")
    page.get_by_role("button", name=f"Remove: {FIRST}").click()
    expect(page.locator("#cards li")).to_have_count(1)

    (third := page.context.new_page()).goto(page.url)
    expect(third.locator("#cards .question")).to_have_text(["Is it second?", "Is it first?"])
    page.reload()
    expect(page.locator("#cards .question")).to_have_text(["Is it first?", "Is it second?"])


def test_a_click_on_the_video_leaves_the_crop(page, fake_server):
    open_live(page, fake_server)
    page.get_by_label("Crop by dragging").check()
    picture = page.locator("#picture")
    picture.drag_to(picture, source_position={"x": 40, "y": 40}, target_position={"x": 240, "y": 200})
    edge = page.locator("[name=x_max]")
    expect(edge).not_to_have_value("")
    before = edge.input_value()
    picture.click(position={"x": 100, "y": 100})
    assert edge.input_value() == before and page.locator("#crop").is_visible()


def test_a_question_that_another_depends_on_is_not_removed_and_both_are_named_by_their_words(
    page, fake_server
):
    with fake_server.put("door", queries=[PERSON, BOTTLE | {"when": "person"}]):
        page.goto(f"{fake_server.url}/#camera/door")
        page.get_by_role("button", name="Remove: Is there a person").click()
        note = card(page, "a person").locator(".warning")
        expect(note).to_contain_text(f"Not removed. “{BOTTLE['prompt']}” depends on “{PERSON['prompt']}”")
        page.get_by_role("button", name="Remove: Is there a bottle").click()
        expect(note).to_be_hidden()
        expect(page.locator("#cards .pending")).to_have_text([""])


def test_a_rule_that_never_ends_in_an_outage_stays_so_until_that_is_changed(page, fake_server):
    def saved():
        with page.expect_response(lambda response: response.request.method == "PUT") as reply:
            save(page)
        expect(page.locator("#unsaved")).to_be_hidden()
        return reply.value.request.post_data_json["alert"].get("gap_s", "left out")

    gap = page.get_by_label("Ends after outage")
    with fake_server.put(
        "door", source="rtsp://127.0.0.1:9/live", queries=[PERSON | {"alert": {"gap_s": None}}]
    ):
        page.goto(f"{fake_server.url}/#camera/door")
        expect(gap).to_have_value("never")
        page.locator("#question").fill("Is anyone there?")
        assert saved() is None
        gap.fill("")
        expect(gap).to_have_attribute("placeholder", "60")
        assert saved() == "left out"
        gap.fill("Never")
        assert saved() is None
