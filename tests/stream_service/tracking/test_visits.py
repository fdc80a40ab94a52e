"""Visits and `dwell_s` on a node. A frame is a tenth of a second."""
# ruff: noqa: F401, F811 (the fixtures are imported)

import time

import pytest

from stream_service.alerts.message import alert_message
from stream_service.errors import InputError
from stream_service.queries.spec import Query
from stream_service.validation import validate
from tests.stream_service.scheduling.test_linked_queries import (
    FIGURES,
    MIDDLE,
    RIGHT_HALF,
    answer,
    camera,
    detector,
    frame,
    of,
    play,
)
from tests.support.hand_driven import heard, prepared
from tests.support.walkers import box_at

ONE, OTHER = (120, 10), (160, 70)


@pytest.fixture
def show(play):
    indices = iter(range(1000))

    async def show(frames, *corners):
        return [event for _ in range(frames) for event in await play(next(indices), *corners)]

    return show


def spans(events):
    return [(e["id"], e["entered_pts"], e["left_pts"], e["seconds"]) for e in of(events, "visit")]


def alerts(events):
    return [(e["object"]["id"], e["state"], e["pts"]) for e in of(events, "alert")]


async def test_each_object_that_stays_gets_one_alert_and_a_passer_by_gets_none(camera, show):
    camera.set_queries([FIGURES | {"alert": {"dwell_s": 1.5}}])
    events = await show(5, ONE) + await show(3, ONE, OTHER, (20, 40)) + await show(17, ONE, OTHER)
    assert alerts(events) == [(1, "started", 1.5), (2, "started", 2.0)]
    assert [box["dwell_s"] for box in of(events, "tracks")[-1]["value"]] == [2.4, 1.9]
    assert alert_message(of(events, "alert")[0], "Shop", None).body.startswith("figure: has stayed for 1.5 s")
    events = await show(30, OTHER)
    assert [each[:2] for each in alerts(events)] == [(1, "ended")]
    assert [each[:2] for each in spans(events)] == [(3, 0.5), (1, 0.0)]


async def test_while_unarmed_a_stay_waits_for_its_alert_and_a_crossing_gets_none(node, camera, play):
    async def walk(places):
        events = []
        for x, index in zip(places, indices, strict=False):
            events += await play(index, (x, 40), can_wait=False, received=start + index / 10)
        return events

    indices, start, arming = iter(range(100)), time.monotonic(), node.monitor.arming
    rules = {"stay": {"dwell_s": 0.1}, "gate": {"crossing": "any"}}
    for name, rule in rules.items():
        arming.set_mode("home")
        camera.set_queries([FIGURES | {"id": name, "line": MIDDLE, "alert": rule | {"modes": "away"}}])
        events = await walk(range(72, 112, 4))
        assert (len(of(events, "crossing")), of(events, "alert", name)) == (1, [])
        arming.set_mode("away")
        states = [event["state"] for event in of(await walk([112]), "alert", name)]
        assert states == (["started"] if name == "stay" else [])
    states = [event["state"] for event in of(await walk(range(112, 68, -4)), "alert", "gate")]
    assert states == ["started", "ended"]
    arming.close()


async def test_a_visit_outlasts_a_missed_detection_and_a_step_outside(camera, show):
    camera.set_queries([FIGURES | {"zone": RIGHT_HALF, "alert": {"dwell_s": 2, "clear_s": 1}}])
    inside, outside = (92, 40), (88, 40)
    events = await show(2, outside) + await show(4, inside) + await show(8, outside) + await show(2, inside)
    events += await show(7) + await show(2, inside)
    assert (spans(events), alerts(events)) == ([], [(1, "started", 2.3)])
    events = await show(11, outside)
    assert spans(events) == [(1, 0.2, 2.4, 2.2)] and [each[1] for each in alerts(events)] == ["ended"]


async def test_edits_of_the_rule_and_the_zone_keep_the_visit_and_its_alert(camera, show):
    camera.set_queries([FIGURES | {"track": True}])
    await show(6, ONE)
    camera.set_queries([FIGURES | {"alert": {"dwell_s": 0.5}}])
    assert alerts(await show(1, ONE)) == [(1, "started", 0.6)]
    camera.set_queries([FIGURES | {"zone": RIGHT_HALF, "alert": {"dwell_s": 60}}])
    events = await show(25, ONE)
    assert alerts(events) == spans(events) == []


async def test_a_live_visit_begins_in_the_frame_that_the_detector_answers_late(camera, detector):
    camera.set_queries([FIGURES | {"track": True}])
    for index in range(7):
        camera.push(frame(index, ONE, received=index / 10))
        await prepared()
        if index == 5:
            await answer(detector, boxes=(box_at(*ONE),))
    camera.push_outage("gone")
    assert spans(camera.events.take_all()) == [(1, 0.0, 0.6, 0.6)]


async def test_min_probability_holds_back_a_doubtful_object(camera, show):
    camera.set_queries([FIGURES | {"alert": {"dwell_s": 0.1, "min_probability": 0.95}}])
    assert alerts(await show(4, ONE)) == []


@pytest.mark.parametrize("cause", ["outage", "rewording", "removal", "stop"])
async def test_an_open_visit_ends_once_at_its_last_sight(camera, show, streams, cause):
    camera.set_queries([FIGURES | {"track": True}])
    assert spans(await show(4, ONE)) == []
    camera.push(frame(4, ONE))  # it is tracked only after the end
    {
        "outage": lambda: camera.push_outage("gone"),
        "rewording": lambda: camera.set_queries([FIGURES | {"track": True, "prompt": "car"}]),
        "removal": lambda: streams.remove("a"),
        "stop": streams.close,
    }[cause]()
    await prepared()
    streams.close()
    visits = [visit for visit in heard(camera, "visit") if visit["prompt"] == "figure"]
    assert spans(visits) == [(1, 0.0, 0.3, 0.3)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "yes_no", "alert": {"dwell_s": 5}}, "use for_s"),
        ({"track": False, "alert": {"dwell_s": 5}}, "needs tracking"),
        ({"alert": {"dwell_s": 0}}, "alert.dwell_s"),
        ({"alert": {"dwell_s": 5, "for_s": 1}}, "neither for_s nor crossing"),
        ({"line": MIDDLE, "alert": {"dwell_s": 5, "crossing": "in"}}, "neither for_s nor crossing"),
        ({"alert": {"dwell_s": 5, "equals": "no"}}, "neither equals nor min_count"),
    ],
)
def test_a_rule_that_cannot_dwell_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        validate(Query, FIGURES | fields, "bad_query")
