"""Firefox with its test camera, driven by WebDriver BiDi."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest
from websockets.sync.client import connect

from tests.support.waiting import PATIENCE_S, wait_for

# Remote control turns off updates and telemetry. The tests' network namespace leaves only loopback anyway.
_PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "media.navigator.video.default_fps": 5,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "layout.frame_rate": 10,
}
# Firefox's own reports, and no faults of the page: it has no ICE on loopback, and it complains when a view
# is left while its socket is still opening.
_NETWORK_NOTICE = re.compile("ICE failed|establish a connection to the server at ws:|was interrupted while")
ENTER = "\ue007"


class Firefox:
    def __init__(self, socket):
        self._socket, self._numbers = socket, count()
        self.faults = []  # the page's uncaught errors
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._tab = self._call("browsingContext.getTree")["contexts"][0]["context"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def wait_for_text(self, selector, pattern):
        script = f"document.querySelector({json.dumps(selector)})?.innerText ?? ''"
        wait_for(lambda: re.search(pattern, self._evaluate(script)["value"]))

    def wait_until(self, condition):
        wait_for(lambda: self._evaluate(f"Boolean({condition})")["value"])

    def click(self, selector):
        script = f"""[...document.querySelectorAll({json.dumps(selector)})]
            .find((each) => each.checkVisibility() && !each.scrollIntoView({{block: "center"}}))"""
        origin = {
            "type": "element",
            "element": {"sharedId": wait_for(lambda: self._evaluate(script).get("sharedId"))},
        }
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act("pointer", [move, *({"type": step, "button": 0} for step in ("pointerDown", "pointerUp"))])

    def type(self, text):
        self._act("key", [{"type": step, "value": key} for key in text for step in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._call("input.performActions", context=self._tab, actions=[source])

    def _evaluate(self, script):
        target = {"context": self._tab}
        return self._call("script.evaluate", expression=script, target=target, awaitPromise=False)["result"]

    def _call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(PATIENCE_S))).get("id") != number:
            if reply["params"]["type"] == "javascript" and reply["params"]["level"] == "error":
                self.faults.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]


@contextmanager
def firefox(folder):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("needs Firefox: apt-get install firefox-esr")
    (profile := folder / "firefox").mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0", "about:blank"]
    with (log := folder / "firefox.log").open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env={"HOME": str(folder)})
    try:
        address = wait_for(lambda: re.search(r"BiDi listening on (ws://\S+)\n", log.read_text()))[1]
        with connect(f"{address}/session", proxy=None, open_timeout=PATIENCE_S, ping_interval=None) as socket:
            yield (browser := Firefox(socket))
    finally:
        process.terminate()
        process.wait(PATIENCE_S)
    assert not [fault for fault in browser.faults if not _NETWORK_NOTICE.search(fault)], browser.faults
