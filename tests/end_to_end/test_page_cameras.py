"""The camera form keeps a camera's address, login and name apart."""

import base64
import json

import pytest
from playwright.sync_api import expect

from tests.support.cameras import http_camera
from tests.support.page import PERSON, until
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
        expect(page.locator("#camera-verdict")).to_contain_text("type the real value in place of each ***")
        assert fake_server.stream("door")["source"].startswith(first)


def test_a_pasted_login_is_used_whole_asked_again_for_a_new_host_and_cleared(
    page, fake_server, cameras, seen
):
    def logins(camera, path):
        return {login for port, asked, login in seen if camera.endswith(f":{port}") and asked == path}

    first, second = cameras
    page.goto(f"{fake_server.url}/#cameras/new")
    page.get_by_label("Username").fill("former")
    page.get_by_label("Address").fill(first.replace("//", "//cam:p%40ss/w@") + "/locked")
    page.get_by_label("Name", exact=True).fill("Gate")
    expect(page.get_by_label("Address")).to_have_value(f"{first}/locked")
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
    stream = fake_server.stream("gate")
    assert (stream["username"], stream["has_password"], len(stream["queries"])) == (None, False, 1)


def test_a_name_is_kept_as_typed_and_a_double_click_adds_one_camera(page, fake_server):
    def names():
        return {stream["id"]: stream["name"] for stream in fake_server.streams()}

    writes = []
    page.on("request", lambda request: request.method == "PUT" and writes.append(request))
    page.goto(f"{fake_server.url}/#cameras")
    for name in ("Straße Süd", "玄関"):
        page.get_by_role("button", name="Add a camera").click()
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Address").fill(" 127.0.0.1:9/stream1")
        page.evaluate("for (const _ of [1, 2]) document.querySelector('#camera-save').click()")
        expect(page.locator("#camera-verdict")).to_contain_text("Offline")
    assert names() == {"strasse-sud": "Straße Süd", "camera": "玄関"} and len(writes) == 2
    assert fake_server.stream("camera")["source"] == "rtsp://127.0.0.1:9/stream1"

    fake_server.http.put("/v1/streams/camera/queries/added", json=PERSON | {"id": "added"}).raise_for_status()
    page.get_by_label("Turn the picture").select_option("90")
    submit(page, Name="<i>裏口</i>")
    expect(page.locator(".tile h3")).to_have_text(["Straße Süd", "<i>裏口</i>"])
    stream = fake_server.stream("camera")
    assert (stream["rotate"], stream["queries"][-1]["id"]) == (90, "added")

    page.get_by_role("link", name="Edit its questions").click()
    expect(page.locator("#cards li")).to_have_count(2)
    expect(page.get_by_label("Source").locator(":checked")).to_have_text("<i>裏口</i>")


def test_trying_again_after_a_lost_reply_adds_no_second_camera(page, fake_server):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/streams/gate", lose_the_reply, times=1)
    page.goto(f"{fake_server.url}/#cameras/new")
    submit(page, Name="Gate", Address="127.0.0.1:9/live")
    expect(page.locator("#camera-verdict")).to_contain_text("may not be saved")
    submit(page)
    expect(page.locator("#camera-title")).to_have_text("Edit Gate")
    assert [stream["id"] for stream in fake_server.streams()] == ["gate"]


def test_a_camera_of_the_settings_file_warns_that_changes_do_not_last(page, tmp_path):
    settings = tmp_path / "settings.yaml"
    settings.write_text(json.dumps({"streams": {"yard": {"queries": [PERSON]}}}))
    warning = page.get_by_text("last only until the service restarts").locator("visible=true")
    with serving(tmp_path / "log", "--config", settings, fake=True) as server:
        page.goto(f"{server.url}/#cameras")
        page.get_by_role("button", name="Edit yard").click()
        expect(warning).to_have_count(1)
        page.get_by_role("link", name="Edit its questions").click()
        expect(page.locator("#origin-notice")).to_be_visible()

        asked = []
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        page.get_by_role("link", name="Cameras").click()
        page.get_by_role("button", name="Remove yard").click()
        assert "comes back when the service restarts" in until(page, lambda: asked)[0]
        assert server.stream("yard")["origin"] == "settings"
