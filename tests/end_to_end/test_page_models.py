"""The page with several models: choosing one, a second opinion, and what else a rule can ask for."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.network import free_port
from tests.support.page import PERSON, card, edit_replies, edit_results, sending, until
from tests.support.service import serving

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """Nothing listens at the remote model's address, nor at the notification service's."""
    folder, nowhere = tmp_path_factory.mktemp("several"), f"127.0.0.1:{free_port()}"
    models = {"big": {"model": "big-one"}, "far": {"model": "far-one", "url": f"http://{nowhere}/v1"}}
    notify = [{"url": f"json://{nowhere}", "streams": ["none"]}]
    (folder / "settings.yaml").write_text(json.dumps({"models": models, "notify": notify}))
    with serving(folder / "log", "--config", folder / "settings.yaml", fake=True) as server:
        yield server


def test_a_question_gets_a_model_and_its_rule_a_second_opinion_a_description_and_a_clip(page, several):
    def save(is_saved):
        page.get_by_role("button", name="Save", exact=True).click()
        until(page, lambda: is_saved(several.stream("door")["queries"][0]))
        expect(page.locator("#unsaved")).to_be_hidden()
        return several.stream("door")["queries"][0]["alert"]

    model = page.locator("#query [name=model]")
    rule = {"verify": {"model": "big", "retry_s": 3}}  # the page has no field for retry_s
    with several.put("door", queries=[PERSON | {"alert": rule}]), sending(several, "door"):
        page.goto(f"{several.url}/#camera/door")
        expect(page.locator("#answer-origin")).to_contain_text("Answered by default")
        model.select_option("far")
        expect(page.locator("#remote-notice")).to_contain_text("Frames leave this service")
        model.select_option("big")
        expect(page.locator("#remote-notice")).to_be_hidden()
        page.get_by_label("Yes/no for the second opinion").fill("Really?")
        page.get_by_label("Describe the frame").check()
        page.get_by_label("Words that ask for the description").fill("What is worn?")
        page.get_by_label("Record a clip").check()
        page.get_by_label("Before the start").fill("1")
        page.get_by_label("After the start").fill("0.5")
        rule = save(lambda query: query.get("model") == "big")
        assert rule["verify"] == {"model": "big", "prompt": "Really?", "timeout_s": 60, "retry_s": 3}
        assert (rule["describe_prompt"], rule["clip"]) == ("What is worn?", {"before_s": 1, "after_s": 0.5})
        expect(card(page, "person")).to_contain_text("By big")
        page.get_by_label("Describe the frame").uncheck()
        assert "describe_prompt" not in save(lambda query: not query["alert"]["describe"])


def test_the_wall_says_why_a_remote_model_gives_no_answer(page, several):
    with several.put("door", queries=[PERSON | {"model": "far"}]), sending(several, "door"):
        page.goto(f"{several.url}/#cameras")
        expect(page.locator(".tile .answer")).to_have_text("The connection to the model's server failed.")
        several.http.put(f"/v1/streams/door/queries/{PERSON['id']}", json=PERSON).raise_for_status()
        expect(page.locator(".tile .answer")).to_contain_text("%")


def test_a_verified_alerts_clip_plays_on_while_the_alert_ends(page, several):
    rule = {"verify": {"model": "big"}, "clip": {"before_s": 1, "after_s": 1}}
    row, video = page.locator("#timeline li").first, page.locator("#timeline video")
    with several.put("porch", queries=[PERSON | {"alert": rule}]), sending(several, "porch"):
        page.goto(f"{several.url}/#alerts?stream=porch")
        expect(row).to_contain_text("Verified")
        expect(page.get_by_label("The model to ask")).to_have_value("default")
        expect(video).to_have_count(0)
        row.get_by_role("button", name="Play the clip").click()
        until(page, lambda: video.evaluate("video => video.currentTime > 0"))
    expect(row).to_contain_text("· for ")
    assert video.evaluate("video => video.currentTime > 0")


def test_rejected_alerts_are_listed_apart(page, several):
    doubted = PERSON | {"alert": {"equals": False, "verify": {"model": "big", "prompt": "Is it bright?"}}}
    with several.put("yard", queries=[doubted]), sending(several, "yard", level=30):
        page.goto(f"{several.url}/#alerts?stream=yard")
        page.get_by_label("Which alerts").select_option("Rejected")
        expect(page.locator("#timeline li").first.locator(".badge")).to_have_text("Rejected")
        page.go_back()
        expect(page.get_by_text("No alert matches")).to_be_visible()


def test_a_test_notification_says_how_it_fared_or_how_to_set_one_up(page, fake_server, several):
    for server, words in [(fake_server, "Add an Apprise URL"), (several, "the test reached 0 of 1")]:
        page.goto(f"{server.url}/#alerts")
        page.get_by_role("button", name="Send a test notification").click()
        expect(page.locator("#notify-note")).to_contain_text(words)
    expect(page.locator("#notify-results .trouble")).to_have_count(1)


def test_a_test_notification_promises_pictures_only_where_they_are_taken(page, fake_server):
    results = [{"service": name, "ok": True, "pictures": name == "ntfy"} for name in ("ntfy", "Gotify")]
    page.route("**/notify/test", lambda route: route.fulfill(json={"results": results}))
    page.goto(f"{fake_server.url}/#alerts")
    page.get_by_role("button", name="Send a test notification").click()
    expect(page.locator("#notify-results li")).to_contain_text(["with a picture", "takes no pictures"])


def test_a_failing_receiver_is_named_for_as_long_as_it_fails(page, fake_server):
    failing = [{"receiver": "<b>ntfy</b>", "error": "it answered 403", "waiting": 200}]
    notice = page.get_by_text("Alerts do not reach <b>ntfy</b>: it answered 403. 200 messages are waiting.")
    edit_replies(page, "**/healthz", lambda health: health | {"deliveries": failing})
    page.goto(f"{fake_server.url}/#cameras")
    expect(notice).to_be_visible()
    failing.clear()
    expect(notice).to_be_hidden()


def test_a_threshold_is_said_not_to_apply_to_answers_without_a_probability(page, fake_server):
    edit_results(page, probability=None)
    query = PERSON | {"alert": {"min_probability": 0.9}}
    with fake_server.put("door", queries=[query]), sending(fake_server, "door"):
        page.goto(f"{fake_server.url}/#camera/door")
        expect(page.get_by_text("the threshold does not apply")).to_be_visible()
        expect(page.locator("#chart-now")).not_to_contain_text("threshold")
