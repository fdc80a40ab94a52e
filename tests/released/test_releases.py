"""The data folder that an earlier release wrote opens whole."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.released import home
from tests.stream_service.api.test_examples import ask, yard
from tests.support.receivers import webhook_receiver
from tests.support.service import next_event
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/contents.json"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request, tiny_model, tiny_detector, tmp_path_factory):
    """Today's service on a copy of the release's data folder, and what it gave at its start."""
    folder = tmp_path_factory.mktemp("release")
    data = shutil.copytree(request.param / "data", folder / "data")
    contents = json.loads((request.param / "contents.json").read_text())
    with (
        webhook_receiver(home.WEBHOOK_PORT) as calls,
        home.running(folder, data, tiny_model, tiny_detector) as server,
    ):
        yield SimpleNamespace(
            folder=request.param, contents=contents, server=server, calls=calls, stored=home.stored(server)
        )


def without_additions(present, released):
    if isinstance(present, dict) and isinstance(released, dict):
        return {key: without_additions(present[key], released[key]) for key in present if key in released}
    if isinstance(present, list) and isinstance(released, list) and len(present) == len(released):
        return list(map(without_additions, present, released))
    return present


@pytest.mark.parametrize("part", ["streams", "alerts"])
def test_what_was_stored_comes_back(release, part):
    # Those releases wrote `change_gate: false` for a stream that had not set it.
    expected = [
        each | {"change_gate": None} if each.get("change_gate") is False else each
        for each in release.contents[part]
    ]
    assert without_additions(release.stored[part], expected) == expected


def test_the_key_and_the_signed_links_still_open(release):
    assert (key := (release.folder / "data/lan/api-key").read_text().strip())
    assert release.server.http.get("/v1/alerts", headers={"Authorization": f"Bearer {key}"}).is_success
    for alert in release.contents["alerts"]:
        link = httpx.URL(alert["snapshot"]).raw_path.decode()
        picture = release.server.http.get(link, headers={"Authorization": ""}).content
        assert picture == (release.folder / f"data/snapshots/{alert['id']}.jpg").read_bytes()


def test_the_webhook_gets_what_it_was_owed(release):
    owed = release.contents["owed"]
    wait_for(lambda: len(release.calls) >= len(owed))
    assert without_additions([call.event for call in release.calls[: len(owed)]], owed) == owed


def test_the_camera_logs_in_and_its_open_alert_ends_under_the_same_id(release):
    (alert,) = [alert for alert in release.contents["alerts"] if alert["state"] == "started"]
    camera = wait_for(lambda: (found := release.server.stream("door"))["state"] != "connecting" and found)
    assert camera["state"] == "live", camera["reason"]
    with release.server.socket("door") as socket:
        release.server.http.put("/v1/streams/door", json={"queries": []})
        end = next_event(socket, "alert")
    assert (end["id"], end["state"]) == (alert["id"], "ended")


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True, ids=lambda folder: folder.name)
def test_the_history_is_whole_and_examples_of_an_earlier_wording_still_teach(release):
    held = release.contents["results"]
    listed = release.server.http.get("/v1/streams/yard/results?order=oldest").json()["results"]
    assert listed[: len(held)] == [row | {"prompt": None} for row in held]
    with release.server.socket("yard") as socket:
        results = [ask(socket, yard(state)) for state in (1, 0)]
    assert [(result["taught"], result["value"]) for result in results] == [(True, True), (True, False)]
