"""The page's main path in Firefox, which offers WebRTC no loopback address."""

import pytest

from tests.support.firefox import ENTER, firefox
from tests.support.page import PERSON, own_stream, prompts, sending

pytestmark = pytest.mark.peers


def test_from_the_webcam_to_an_alert_and_on_to_a_camera(fake_server, tmp_path):
    with firefox(tmp_path) as page:
        page.goto(fake_server.url)
        page.wait_for_text("#answer", r"^level \d+")
        page.click("#figures summary")
        page.wait_for_text("#transport", "^Sending by WebSocket")

        page.click("#add-question")
        page.type(f"Fox?{ENTER}")
        page.wait_for_text("#answer", r"^(Yes|No) \(\d+%\)")
        page.click("[name=threshold]")
        page.type("\ue011")  # Home, for a threshold that any answer meets
        page.click("[name=alert]")
        page.wait_for_text("#cards li:last-child", "Alert")

        stream = own_stream(fake_server)["id"]
        page.goto("about:blank")
        page.goto(fake_server.url)
        page.wait_for_text("#cards li:last-child .answer", "%")
        assert own_stream(fake_server)["id"] == stream
        assert prompts(own_stream(fake_server)) == ["What is in this image?", "Fox?"]

        page.click("[href='#alerts']")
        page.click("[name=search]")
        page.type("fox")
        page.wait_for_text("#timeline li", r"Webcam[\s\S]*Fox\?")

        with fake_server.put("door", name="Door", queries=[PERSON]), sending(fake_server, "door"):
            page.click("nav [href='#cameras']")
            page.wait_for_text(".tile", r"Door\s+Live[\s\S]*Yes \(90%\)")
            page.wait_until("document.querySelector('.tile canvas').width > 16")  # its preview is drawn
            page.click(".tile a")
            page.wait_for_text("#answer", r"^Yes \(90%\)")
