"""The page never shows the past as the present. The browser's clock is moved on, in place of long waits."""

import re
import time
from email.utils import formatdate

import pytest
from playwright.sync_api import expect

from tests.support.page import PERSON, edit_replies, open_live, sending, until
from tests.support.relay import relay

pytestmark = pytest.mark.peers

BOXES = {"id": "boxes", "kind": "detect", "prompt": "cat", "alert": {}}


def pass_time_until(page, locator, pattern):
    until(
        page, lambda: re.search(pattern, " ".join(locator.all_inner_texts())) or page.clock.fast_forward(3000)
    )


@pytest.fixture
def link(page, fake_server):
    """A link that can be stalled, to a service with one live camera."""
    page.clock.install()
    with (
        fake_server.put("door", queries=[PERSON, BOXES]),
        sending(fake_server, "door"),
        relay(fake_server.url) as link,
    ):
        yield link


def test_on_a_stalled_link_the_wall_stops_saying_live_and_ages_run_on(page, link):
    state, answer = page.locator(".tile header .badge"), page.locator(".tile .answer").first
    page.goto(f"{link.url}/#cameras")
    expect(page.locator(".tile.alerting .box")).to_be_visible()
    until(page, lambda: page.locator(".tile canvas").get_attribute("width") == "64")
    link.is_stalled = True
    pass_time_until(page, state, "No contact")
    pass_time_until(page, page.locator(".tile .age"), r"^\d\d s old")
    expect(answer).to_have_text("Was: Yes (90%)")
    expect(page.locator(".tile .box, .tile.alerting")).to_have_count(0)
    expect(page.locator(".tile .frame-age")).to_contain_text("This picture is")
    pass_time_until(page, page.locator("#model-notice"), "does not answer")

    link.is_stalled = False
    pass_time_until(page, state, "Live")
    expect(answer).to_have_text("Yes (90%)")
    expect(page.locator(".tile .frame-age")).to_be_hidden()  # the preview's dead socket was replaced


def test_on_a_stalled_link_the_live_view_greys_its_answers_and_keeps_an_edit(page, fake_server, link):
    page.goto(f"{link.url}/#camera/door")
    expect(page.locator(".box")).to_be_visible()
    expect(page.locator("#chart-now")).to_contain_text("90% now")
    link.is_stalled = True
    page.get_by_text("More").click()
    page.get_by_label("Most a second").fill("2")
    page.get_by_role("button", name="Save", exact=True).click()
    pass_time_until(page, page.locator("#unsaved"), "waiting for the service")
    pass_time_until(page, page.locator("#overlay"), r"Was: Yes \(90%\) \d\d s old")
    expect(page.locator("#cards .stale")).to_have_count(2)
    expect(page.locator("#chart-now")).to_contain_text("no answer now")
    expect(page.locator(".box")).to_have_count(0)
    expect(page.locator("#preview-age")).to_be_visible()

    link.is_stalled = False
    pass_time_until(page, page.locator("#cards .answer").last, "^Found: 1")  # its dead socket was replaced
    expect(page.locator("#unsaved")).to_be_hidden()
    assert fake_server.stream("door")["queries"][0]["max_fps"] == 2


def test_on_a_stalled_link_no_alert_is_said_to_go_on_now(page, link):
    badge = page.locator("#timeline .badge")
    page.goto(f"{link.url}/#alerts?stream=door&query=boxes")
    expect(badge).to_have_text("Now")
    link.is_stalled = True
    pass_time_until(page, badge, "No contact")
    pass_time_until(page, page.get_by_role("alert"), "The service does not answer")


def test_a_hung_service_is_named_and_the_webcam_goes_on_after_it(page, fake_server):
    page.clock.install()
    open_live(page, fake_server)
    with fake_server.hung():
        pass_time_until(page, page.locator("#model-notice:visible"), "does not answer")
        expect(page.locator("#answer")).to_contain_text("Was: level")
    expect(page.locator("#answer")).to_have_text(re.compile("^level"))
    expect(page.locator("#model-notice")).to_be_hidden()


def test_a_slow_answer_is_shown_with_its_age(page, fake_server):
    page.clock.install()
    with fake_server.put("door", queries=[PERSON | {"max_fps": 0.001}]), sending(fake_server, "door"):
        page.goto(f"{fake_server.url}/#camera/door")
        expect(page.locator("#answer")).to_have_text("Yes (90%)")
        pass_time_until(page, page.locator("#answer-age"), "s old")
        expect(page.locator("#chart-now")).to_contain_text(re.compile(r"^90%, .* s old"))


@pytest.mark.parametrize("view", ["cameras", "camera/door"])
def test_an_offline_cameras_last_answers_look_old(page, fake_server, view):
    answer = page.locator(".answer:visible")
    page.clock.install(time="2020-01-01")  # a wrong clock must not make a fresh answer old, or the reverse
    with fake_server.put("door", queries=[PERSON]):
        with sending(fake_server, "door"):
            page.goto(f"{fake_server.url}/#{view}")
            expect(answer).to_have_text("Yes (90%)")
        expect(answer).to_have_text("Was: Yes (90%)")
        expect(answer).to_have_css("font-style", "italic")
        expect(page.locator(".age:visible")).to_have_text(re.compile(r"^[1-9][\d.]* s old"))


@pytest.mark.parametrize("view", ["cameras", "camera/door"])
def test_a_slow_questions_answer_stays_past_when_its_camera_is_back(page, fake_server, view):
    """The page is kept from any newer answer, as if the model were slow."""

    def with_first_answer(stream):
        return stream | {"latest": first}

    def without_results(socket):
        socket.connect_to_server().on_message(lambda text: '"type":"result"' in text or socket.send(text))

    answer = page.locator(".answer:visible")
    with fake_server.put("door", queries=[PERSON | {"max_fps": 0.01}]):
        with sending(fake_server, "door"):
            first = until(page, lambda: fake_server.stream("door")["latest"])
            page.route_web_socket(re.compile("/ws"), without_results)
            edit_replies(page, "**/streams/door", with_first_answer)
            edit_replies(
                page, "**/streams", lambda all_: {"streams": [*map(with_first_answer, all_["streams"])]}
            )
            page.goto(f"{fake_server.url}/#{view}")
            expect(answer).to_have_text("Yes (90%)")
        expect(answer).to_have_text("Was: Yes (90%)")
        with sending(fake_server, "door"):
            expect(page.locator(".tile header .live, #overlay:visible")).to_have_count(1)
            assert answer.inner_text() == "Was: Yes (90%)"


def test_the_old_date_on_replies_after_a_hang_makes_no_answer_younger(page, fake_server):
    """A server writes its Date once a second, so its first replies after a hang have an old one."""
    script = """async (dates) => {
        const { compareClocks, sinceMs } = await import("./static/service/clock.js");
        return dates.map((date) => {
            compareClocks({ headers: new Headers({ date }) }, Date.now());
            return sinceMs(new Date(Date.now() - 48e3).toJSON()) / 1000;
        });
    }"""
    page.goto(f"{fake_server.url}/#alerts")
    expect(page.locator("#alerts-view")).to_be_visible()
    now = time.time()
    assert min(page.evaluate(script, [formatdate(now - ago, usegmt=True) for ago in (40, 40, 40)])) > 45
    set_back = page.evaluate(script, [formatdate(now - ago, usegmt=True) for ago in (3601, 3600)])
    assert set_back[-1] < -3500  # a clock that really is behind is still followed


def test_that_the_service_does_not_answer_is_said_only_while_it_does_not(page, fake_server):
    page.on("dialog", lambda dialog: dialog.accept())
    with fake_server.put("door"):
        page.goto(f"{fake_server.url}/#cameras")
        expect(remove := page.get_by_role("button", name="Remove door")).to_be_visible()
        page.context.set_offline(True)
        remove.click()
        expect(page.locator("#wall-error")).to_contain_text("The service does not answer")
        page.context.set_offline(False)
        expect(page.locator("#wall-error")).to_have_text("door may not have been removed.")
        expect(page.get_by_text("does not answer")).to_have_count(0)
