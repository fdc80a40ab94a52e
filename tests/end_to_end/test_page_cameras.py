"""The camera form keeps a camera's address, login and name apart."""

import base64
import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.cameras import http_camera
from tests.support.page import PERSON, edit_replies, has_no_sideways_scroll, until
from tests.support.pictures import encode, flat
from tests.support.service import serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

JPEG = encode(flat(230), "JPEG")


@pytest.fixture
def seen():
    """What the cameras were asked: `(port, path, login)` for each request."""
    return []


@pytest.fixture
def cameras(seen):
    """Two cameras that ask for a login at /locked, and take any."""

    def respond(request):
        login = base64.b64decode(request.headers.get("Authorization", "Basic ")[6:]).decode()
        seen.append((request.server.server_port, request.path, login))
        return 401 if request.path == "/locked" and not login else ("image/jpeg", JPEG)

    with http_camera(respond) as first, http_camera(respond) as second:
        yield first, second


def submit(page, **fields):
    for label, text in fields.items():
        page.get_by_label(label, exact=True).fill(text)
    page.locator("#camera-save").click()


def named(server, name):
    (stream,) = [stream for stream in server.streams() if stream["name"] == name]
    return stream


def edit(page, name, **fields):
    expect(page.locator("#camera-form")).to_be_hidden()
    page.get_by_role("button", name=f"Edit {name}").click()
    submit(page, **fields)


def test_a_masked_value_is_never_stored_or_sent_to_a_new_host(page, fake_server, cameras, seen):
    first, second = cameras
    with fake_server.put("door", source=f"{first}/old?user=a&password=b"):
        page.goto(f"{fake_server.url}/#cameras/edit/door")
        expect(page.get_by_label("Address")).to_have_value(f"{first}/old?user=***&password=***")
        submit(page, Address=f"{first}/new?user=***&password=***")
        wait_for(lambda: "/new?user=a&password=b" in [path for _, path, _ in seen])
        edit(page, "door", Address=f"{second}/new?user=***&password=***")
        expect(page.locator("#camera-verdict")).to_contain_text("the real value in place of each ***")
        assert fake_server.stream("door")["source"].startswith(first)


def test_a_pasted_login_is_used_whole_asked_again_for_a_new_host_and_cleared(
    page, fake_server, cameras, seen
):
    def logins(camera, path):
        return {login for port, asked, login in seen if camera.endswith(f":{port}") and asked == path}

    first, second = cameras
    page.goto(f"{fake_server.url}/#cameras/new")
    page.get_by_label("Address").fill(first.replace("//", "//cam:p%40ss/w@") + "/locked")
    page.get_by_label("Name", exact=True).fill("Gate")
    submit(page)
    wait_for(lambda: "cam:p@ss/w" in logins(first, "/locked"))

    edit(page, "Gate", Address=f"{second}/locked")
    expect(page.locator("#camera-verdict")).to_contain_text("Type the password again")
    expect(page.get_by_label("Password")).to_be_focused()
    submit(page, Password="other")
    assert wait_for(lambda: logins(second, "/locked") - {""}) == {"cam:other"}

    expect(page.locator("#camera-form")).to_be_hidden()
    page.get_by_role("button", name="Edit Gate").click()
    page.get_by_label("Remove the stored login").check()
    submit(page)
    expect(page.locator("#camera-verdict")).to_contain_text("Offline")
    stream = named(fake_server, "Gate")
    assert (stream["username"], stream["has_password"], len(stream["queries"])) == (None, False, 1)


def test_a_name_is_kept_as_typed_and_a_double_click_adds_one_camera(page, fake_server):
    writes = []
    page.on("request", lambda request: request.method == "PUT" and writes.append(request))
    page.goto(f"{fake_server.url}/#cameras")
    for name in ("Straße Süd", "玄関"):
        page.get_by_role("button", name="Add a camera").click()
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Address").fill(" 127.0.0.1:9/stream1")
        page.evaluate("for (const _ of [1, 2]) document.querySelector('#camera-save').click()")
        expect(page.locator("#camera-verdict")).to_contain_text("Offline")
    assert named(fake_server, "Straße Süd")["id"].startswith("strasse-sud-") and len(writes) == 2
    second = named(fake_server, "玄関")
    assert second["source"] == "rtsp://127.0.0.1:9/stream1"

    added = PERSON | {"id": "added"}
    fake_server.http.put(f"/v1/streams/{second['id']}/queries/added", json=added).raise_for_status()
    page.get_by_label("Turn the picture").select_option("90")
    submit(page, Name="<i>裏口</i>")
    expect(page.locator(".tile h3")).to_have_text(["Straße Süd", "<i>裏口</i>"])
    stream = fake_server.stream(second["id"])
    assert (stream["rotate"], stream["queries"][-1]["id"]) == (90, "added")

    page.get_by_role("link", name="Edit its questions").click()
    expect(page.locator("#cards li")).to_have_count(2)
    expect(page.get_by_label("Source").locator(":checked")).to_have_text("<i>裏口</i>")


def test_trying_again_after_a_lost_reply_adds_no_second_camera(page, fake_server):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/streams/gate-*", lose_the_reply, times=1)
    page.goto(f"{fake_server.url}/#cameras/new")
    submit(page, Name="Gate", Address="127.0.0.1:9/live")
    expect(page.locator("#camera-verdict")).to_contain_text("may not be saved")
    submit(page)
    expect(page.locator("#camera-title")).to_have_text("Edit Gate")
    assert [stream["name"] for stream in fake_server.streams()] == ["Gate"]


def test_a_camera_of_the_settings_file_says_how_long_changes_hold(page, tmp_path):
    settings = tmp_path / "settings.yaml"
    settings.write_text(json.dumps({"streams": {"yard": {"queries": [PERSON]}}}))
    warning = page.get_by_text("are stored, and hold until its entry in that file changes").locator(
        "visible=true"
    )
    with serving(tmp_path / "log", "--config", settings, fake=True) as server:
        page.goto(f"{server.url}/#cameras")
        page.get_by_role("button", name="Edit yard").click()
        expect(warning).to_have_count(1)
        page.get_by_role("link", name="Edit its questions").click()
        expect(page.locator("#origin-notice")).to_contain_text("Changes made here are stored")
        edit_replies(page, "**/streams/yard", lambda stream: stream | {"edited": True})
        expect(page.locator("#origin-notice")).to_contain_text("It has been changed here")

        asked = []
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        page.get_by_role("link", name="Cameras").click()
        page.get_by_role("button", name="Remove yard").click()
        assert "comes back when the service restarts" in until(page, lambda: asked)[0]
        assert server.stream("yard")["origin"] == "settings"


def test_an_address_that_can_be_read_in_two_ways_is_refused(page, fake_server):
    page.goto(f"{fake_server.url}/#cameras/new")
    submit(page, Name="Gate", Address=(typed := "rtsp://other:pa/ss@word@127.0.0.1:554/a@b"))
    expect(page.locator("#camera-verdict")).to_contain_text("can be read in two ways")
    expect(page.get_by_label("Address")).to_have_value(typed)
    assert fake_server.streams() == []


def test_a_new_camera_never_gets_the_id_of_a_removed_one(page, fake_server):
    ids = []
    page.goto(f"{fake_server.url}/#cameras")
    for name in ("玄関カメラ", "倉庫", "Gate", "Gate"):
        page.get_by_role("button", name="Add a camera").click()
        submit(page, Name=name, Address="127.0.0.1:9/live")
        expect(page.locator("#camera-title")).to_have_text(f"Edit {name}")
        ids.append(named(fake_server, name)["id"])
        fake_server.http.delete(f"/v1/streams/{ids[-1]}").raise_for_status()
    assert len(set(ids)) == 4


def test_two_tabs_edit_one_camera_and_both_changes_hold_or_there_is_a_notice(page, fake_server):
    old, new, newer, mine = (f"rtsp://127.0.0.1:9/{path}" for path in ("old", "new", "newer", "mine"))

    def saved_elsewhere(address):
        submit(other, Address=address)
        until(page, lambda: fake_server.stream("door")["source"] == address)

    with fake_server.put("door", source=old):
        for each in (page, other := page.context.new_page()):
            each.goto(f"{fake_server.url}/#cameras/edit/door")
        page.get_by_label("Address").press("x")
        saved_elsewhere(new)
        page.get_by_label("Address").press("Backspace")
        submit(page, Name="Door")
        until(page, lambda: fake_server.stream("door")["name"] == "Door")
        assert fake_server.stream("door")["source"] == new

        page.get_by_label("Address").fill(mine)
        saved_elsewhere(newer)
        submit(page)
        expect(page.locator("#camera-verdict")).to_contain_text(f"changed elsewhere meanwhile, to “{newer}”")
        assert fake_server.stream("door")["source"] == newer
        submit(page)
        until(page, lambda: fake_server.stream("door")["source"] == mine)
        assert len(fake_server.stream("door")["queries"]) == 1


def test_the_certificate_check_is_chosen_for_a_secure_address_and_only_changes_are_sent(page, fake_server):
    def saved(choice):
        check.select_option(choice)
        with page.expect_request(lambda request: request.method == "PUT") as sent:
            submit(page)
        expect(page.locator("#camera-verdict")).to_contain_text("Offline")
        return sent.value.post_data_json

    check = page.get_by_label("Check its certificate")
    with fake_server.put("door", source="rtsps://127.0.0.1:9/live"):
        page.goto(f"{fake_server.url}/#cameras/edit/door")
        assert saved("Always") == {"verify_tls": True}
        page.reload()
        expect(check).to_have_value("true")
        assert saved("Unless it is on a private network") == {"verify_tls": None}
        page.get_by_label("Address").fill("rtsp://127.0.0.1:9/live")
        expect(check).to_be_hidden()


def test_a_long_name_takes_one_line_on_a_phone(page, fake_server):
    with fake_server.put("door", name="The door behind the old warehouse, by the bins " * 2):
        page.goto(f"{fake_server.url}/#cameras")
        expect(page.locator(".tile h3")).to_be_visible()
        assert has_no_sideways_scroll(page) and page.locator(".tile h3").bounding_box()["height"] < 30


def test_a_name_cannot_be_emptied(page, fake_server):
    with fake_server.put("camera-2", name="Door"):
        page.goto(f"{fake_server.url}/#cameras/edit/camera-2")
        submit(page, Name=" ")
        expect(page.locator("#camera-verdict")).to_have_text("Give the camera a name.")
        assert fake_server.stream("camera-2")["name"] == "Door"


def test_a_removed_camera_is_said_to_be_removed(page, fake_server):
    with fake_server.put("camera", name="Door"):
        (live := page.context.new_page()).goto(f"{fake_server.url}/#camera/camera")
        live.locator("#question").fill("Is it open?")
        page.goto(f"{fake_server.url}/#cameras/edit/camera")
        page.get_by_label("Name", exact=True).fill("Gate")
    expect(page.locator("#camera-verdict")).to_have_text("This camera has been removed.")
    expect(page.locator("#camera-save")).to_be_hidden()
    expect(live.locator("#camera-text")).to_have_text("This camera has been removed.")
    live.locator("#question").press("Enter")
    expect(live.locator("#unsaved")).to_have_text("Not saved: this camera has been removed")
    assert fake_server.streams() == []


def test_the_wall_shows_a_sockets_queries_and_why_a_stored_one_is_refused(page, fake_server):
    refusal = {"code": "bad_query", "message": "this is no yes/no question"}
    extra = {
        "socket_queries": [PERSON | {"id": "cat", "prompt": "Is there a cat?"}],
        "errors": {"q": refusal},
    }
    edit_replies(
        page, "**/v1/streams", lambda reply: {"streams": [each | extra for each in reply["streams"]]}
    )
    edit_replies(page, "**/v1/streams/door", lambda stream: stream | extra)
    with fake_server.put("door"):
        page.goto(f"{fake_server.url}/#cameras")
        expect(page.locator(".answers > li > .question")).to_have_text(["Is it?", "Is there a cat?"])
        expect(page.locator(".tile .answer").first).to_have_text("This is no yes/no question.")
        page.get_by_role("link", name="Open door").click()
        expect(page.locator("#cards .warning")).to_have_text(["This is no yes/no question."])


def test_the_wall_shows_each_cameras_answers_a_second(page, fake_server):
    def counted(stream):
        results = int(rates[stream["id"]] * time.monotonic())
        return stream | {"state": "live", "counters": stream["counters"] | {"results": results}}

    rates = {"busy": 40, "idle": 0}
    edit_replies(page, "**/v1/streams", lambda reply: {"streams": list(map(counted, reply["streams"]))})
    with fake_server.put("busy", queries=[PERSON]), fake_server.put("idle", queries=[PERSON]):
        page.goto(f"{fake_server.url}/#cameras")
        expect(page.locator(".rate")).to_have_text([re.compile(r"^[34]\d answers/s$"), "0.0 answers/s"])
