"""`track`, `zone`, `line`, `each` and `when` on a node, with models that answer when the test says so."""

import asyncio
import random
from dataclasses import replace

import cv2
import pytest

from engine import Box, DetectorInfo
from stream_service.errors import InputError
from stream_service.scheduling.objects import MOST_NEW
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.views import Crop, TileView
from stream_service.streams.listeners import Listeners, LocalListener
from tests.support.hand_driven import HandDrivenEngine, heard, node_over, prepared
from tests.support.walkers import box_at, scene

DETECTOR = DetectorInfo(
    model="d", device="cpu", dtype="float32", random_weights=False, min_score=0.1, classes=None
)
FIGURES = {"id": "figures", "kind": "detect", "prompt": "figure"}
THERE = {"id": "there", "kind": "yes_no", "prompt": "There?"}
DOING = {"id": "doing", "kind": "ask", "prompt": "Doing?", "when": "there"}
RED = {"id": "red", "kind": "yes_no", "prompt": "Is it red?", "each": "figures"}
MIDDLE, RIGHT_HALF = [[0.5, 1], [0.5, 0]], [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]


@pytest.fixture
def detector():
    return HandDrivenEngine(DETECTOR)


@pytest.fixture
async def camera(streams):
    with streams.connect("a", tracks=True) as connection:
        yield connection


def frame(index, *corners, **options):
    return Frame(index=index, image=LocalImage(lambda: scene(*corners)), pts=index / 10, **options)


async def answer(model, prompt=None, **found):
    model.answer(prompt, **found)
    await prepared()


@pytest.fixture
def play(camera, engine, detector):
    async def play(index, *corners, yes=(), **options):
        """Shows a recording's frame and answers all that is asked. `yes` has the yes/nos' answers in turn."""
        camera.push(frame(index, *corners, **{"can_wait": True} | options))
        await prepared()
        answers = iter(yes)
        while engine.running or detector.running:
            if detector.running:
                await answer(detector, boxes=tuple(box_at(*corner) for corner in corners))
            else:
                await answer(engine, probability=0.9 if next(answers, False) else 0.1)
        await camera.settled()
        return camera.events.take_all()

    return play


def of(events, kind, query=None):
    return [event for event in events if event["type"] == kind and query in (None, event["query"])]


def lefts(event):
    return {box["id"]: round(box["x_min"] * 50) * 4 for box in event["value"]}  # to the nearest step


async def test_each_frame_of_a_recording_gets_tracks_after_its_own_detection(camera, play):
    camera.set_queries([FIGURES | {"track": True, "max_fps": 2}])
    events = [event for step in range(7) for event in await play(step, (20 + 4 * step, 40))]
    tracks = of(events, "tracks")
    assert [lefts(event) for event in tracks] == [{1: 20 + 4 * step} for step in range(7)]
    assert [(e["frame"], e["detected_frame"]) for e in tracks] == [(step, step // 5 * 5) for step in range(7)]
    assert [lefts(event) for event in of(events, "result")] == [{1: 20}, {1: 40}]


async def test_live_tracks_do_not_wait_for_the_detector_and_go_only_to_those_who_ask(
    camera, connect, detector, streams
):
    camera.set_queries([FIGURES | {"track": True}])
    other = connect("a")
    for step in range(7):
        camera.push(frame(step, (20 + 4 * step, 40), received=step / 10))
        await prepared()
        if step == 5:
            assert [(e["frame"], e["value"], e["detected_frame"]) for e in heard(camera, "tracks")] == [
                (5, [], None)
            ]
            await answer(detector, boxes=(box_at(20, 40),))
    (tracks,) = heard(camera, "tracks")
    assert (lefts(tracks), tracks["detected_frame"]) == ({1: 44}, 0)
    assert heard(other, "tracks") == [] and streams.describe("a")["counters"]["results"] == 1


async def test_under_overload_frames_are_skipped_and_none_queue(camera):
    camera.set_queries([FIGURES | {"track": True}])
    loaded = []
    for index in range(50):
        camera.push(
            replace(frame(index), image=LocalImage(lambda index=index: loaded.append(index) or scene()))
        )
    await prepared()
    assert set(loaded) == {0, 49}  # the detector's, and the newest


async def test_a_stream_that_tracks_nothing_measures_nothing(camera, play, detector, monkeypatch):
    monkeypatch.delattr(LocalImage, "motion")
    camera.set_queries([FIGURES])
    events = await play(0, (20, 40))
    assert of(events, "tracks") == [] and "id" not in of(events, "result")[0]["value"][0]
    assert not detector.constraints[0].weak


@pytest.mark.parametrize("fault", ["outage", "detector"])
async def test_tracks_end_after_a_fault_and_ids_are_not_used_again(camera, play, detector, fault):
    camera.set_queries([FIGURES | {"track": True}])
    await play(0, (20, 40))
    if fault == "outage":
        camera.push_outage("gone")
    else:
        camera.push(frame(1, (20, 40), can_wait=True))
        await prepared()
        await answer(detector, error="it broke")
        assert heard(camera, "tracks")[0]["value"] == []
    assert lefts(of(await play(2, (20, 40)), "tracks")[0]) == {2: 20}


async def test_a_zone_filters_results_and_tracks_before_max_objects(camera, play):
    camera.set_queries([FIGURES | {"track": True, "zone": RIGHT_HALF, "max_objects": 1, "alert": {}}])
    assert of(await play(0, (20, 40)), "alert") == []
    events = await play(1, (20, 40), (160, 40))
    assert [lefts(of(events, kind)[0]) for kind in ("result", "tracks")] == [{2: 160}] * 2
    assert of(events, "result")[0]["finish"] == "stop" and len(of(events, "alert")) == 1


async def test_a_crop_keeps_boxes_in_fractions_of_the_whole_frame(camera, detector):
    camera.set_queries([FIGURES | {"track": True, "crop": {"x_min": 0.5}}])
    camera.push(frame(0, can_wait=True))
    await prepared()
    await answer(detector, boxes=(Box(0.2, 0.2, 0.4, 0.6, 0.9),))
    assert lefts(heard(camera, "tracks")[0]) == {1: 120}


async def test_crossings_are_counted_and_each_wanted_one_is_an_alert(camera, play, streams):
    async def walk(places):
        return [event for x in places for event in await play(next(indices), (x, 40))]

    indices, counting = iter(range(100)), FIGURES | {"line": MIDDLE, "max_fps": 2}
    camera.set_queries([counting | {"alert": {"crossing": "out"}}])
    events = await walk([*range(72, 112, 4), *range(112, 68, -4)])
    first, second = of(events, "crossing")
    assert [(e["id"], e["direction"], e["counts"]) for e in (first, second)] == [
        (1, "in", {"in": 1, "out": 0}),
        (1, "out", {"in": 1, "out": 1}),
    ]
    alerts = [(e["state"], e["frame"], e["direction"], e["object"]["id"]) for e in of(events, "alert")]
    assert alerts == [(state, second["frame"], "out", 1) for state in ("started", "ended")]
    assert of(events, "tracks")[-1]["counts"] == second["counts"]

    camera.set_queries([counting | {"zone": RIGHT_HALF}])
    assert streams.describe("a")["counts"] == {"figures": {"in": 1, "out": 1}}
    camera.set_queries([counting | {"line": MIDDLE[::-1]}])
    (crossing,) = of(await walk(range(72, 112, 4)), "crossing")
    assert (crossing["id"], crossing["counts"]) == (1, {"in": 0, "out": 1})
    camera.set_queries([counting | {"line": MIDDLE[::-1], "prompt": "car"}])
    assert streams.describe("a")["counts"] == {"figures": {"in": 0, "out": 0}}


@pytest.mark.parametrize("hook", ["on_skip", "on_sighting", "on_crossing"])
async def test_a_listener_that_raises_costs_no_track_and_no_count(engine, detector, caplog, hook):
    broken = type("Broken", (LocalListener,), {hook: lambda *_: 1 / 0})()
    streams = node_over(engine, detector, None, None, Listeners(broken)).streams
    with streams.connect("a") as camera:
        camera.set_queries([FIGURES | {"line": MIDDLE}, THERE | {"when": "figures"}])
        for index, corners in enumerate([[], [(80, 40)], [(100, 40)]]):
            camera.push(frame(index, *corners, can_wait=True))
            await prepared()
            await answer(detector, boxes=tuple(box_at(*corner) for corner in corners))
            if corners:  # a recording's tracks wait for its frame's answers
                await answer(engine, probability=0.9)
        assert streams.describe("a")["counts"] == {"figures": {"in": 1, "out": 0}}
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError]


@pytest.mark.parametrize("can_wait", [True, False])
async def test_when_asks_only_while_the_other_says_yes(camera, play, engine, streams, can_wait):
    camera.set_queries([DOING, THERE])
    said = []
    for index, is_yes in enumerate([False, False, True, True, False, False]):
        results = of(await play(index, yes=[is_yes], can_wait=can_wait), "result", "doing")
        said += [(event["frame"], event["finish"], event["value"] is None) for event in results]
    assert said == [(0, "skipped", True), (2, "stop", False), (3, "stop", False), (4, "skipped", True)]
    assert sum("Doing?" in request for request in engine.requests) == 2
    assert streams.describe("a")["counters"]["results"] == 8


async def test_when_waits_after_an_outage_and_is_not_starved_by_a_busy_camera(camera, engine):
    camera.set_queries([THERE, DOING])
    for index in range(12):
        camera.push(frame(index))
        await prepared()
        camera.push(frame(index))  # always newer than the one that is being answered
        await answer(engine, probability=0.9)
    assert sum("Doing?" in request for request in engine.requests) >= 5
    while engine.running:
        await answer(engine, probability=0.9)
    camera.push_outage("gone")
    engine.room = 2
    camera.push(frame(20))
    await prepared()
    assert [prompt for prompt, _ in engine.running.values()] == ["There? Answer yes or no."]


async def test_skipping_ends_an_alert_even_under_equals_false_and_passes_down_a_chain(camera, play):
    bare = {"id": "bare", "kind": "yes_no", "prompt": "Hat?", "when": "there"}
    camera.set_queries([THERE, bare | {"alert": {"equals": False, "clear_s": 0.2}}, DOING | {"when": "bare"}])
    await play(0, yes=[True, True])
    events = await play(1, yes=[True, False])
    for index in range(2, 6):
        events += await play(index, yes=[False])
    assert [(event["state"], event["frame"]) for event in of(events, "alert")] == [
        ("started", 1),
        ("ended", 4),
    ]
    skipped = [
        (event["query"], event["frame"]) for event in of(events, "result") if event["finish"] == "skipped"
    ]
    assert skipped == [("doing", 1), ("bare", 2)]


async def test_a_query_that_is_added_behind_a_no_is_skipped_at_once(camera, play, caplog):
    camera.set_queries([THERE, DOING])
    await play(0, yes=[False])
    camera.set_queries([THERE, DOING, DOING | {"id": "more", "alert": {"equals": "x"}}])
    assert [(event["query"], event["finish"]) for event in heard(camera)] == [("more", "skipped")]
    assert not caplog.records


async def test_a_query_that_another_names_cannot_be_deleted(camera, streams):
    camera.set_queries([THERE, DOING])
    with pytest.raises(InputError, match="'doing' names 'there'"):
        streams.set_query("a", "there", None)
    assert len(streams.describe("a")["queries"]) == 2


async def test_each_asks_new_objects_first_and_then_one_a_frame_in_turn(camera, play, engine):
    camera.set_queries([FIGURES, RED])
    corners, asked = [(x, 40) for x in range(0, 25 * (MOST_NEW + 2), 25)], []
    for index in range(5):
        (result,) = of(await play(index, *corners), "result", "red")
        asked.append([found["id"] for found in result["value"] if found["frame"] == index])
        if index == 0:
            box = dict(zip(("x_min", "y_min", "x_max", "y_max"), box_at(*corners[-1]), strict=False))
            assert result["value"][-1] == pytest.approx(
                box | {"id": 6, "value": None, "probability": None, "frame": None}, abs=1e-4
            )
    assert asked == [[1, 2, 3, 4], [5, 6], [1], [2], [3]] and len(engine.requests) == 9
    reds, greens = (engine.pictures[number][0].pixels.mean((0, 1, 2)).argmax() for number in (0, 1))
    assert (reds, greens) == (0, 1)  # each got its own crop


async def test_each_object_has_its_own_alert_which_ends_with_its_track(camera, play, streams):
    camera.set_queries([FIGURES, RED | {"alert": {"clear_s": 1000}}])
    events = await play(0, (20, 40), (80, 40), (140, 40), yes=[True, False, True])
    assert [(e["object"]["id"], e["value"], e["probability"]) for e in of(events, "alert")] == [
        (1, True, 0.9),
        (3, True, 0.9),
    ]
    events = await play(30, (140, 40))
    assert [(e["state"], e["object"]["id"]) for e in of(events, "alert")] == [("ended", 1)]
    assert streams.describe("a")["alerting"] == ["red"]
    events = await play(60)
    assert of(events, "result", "red")[0]["value"] == [] and streams.describe("a")["alerting"] == []


@pytest.mark.parametrize("way", [1, -1], ids=["leaving", "entering"])
async def test_a_sliver_of_an_object_gets_no_answer_and_raises_no_alert(camera, play, way):
    camera.set_queries([FIGURES, RED | {"alert": {"equals": False}}])
    events, walk = [], range(170, 198, 3)[::way]
    await play(1)
    for index, x in enumerate(walk, 2):
        events += await play(index, (x, 40), yes=[x < 190])  # the model fails on less than half of it
    assert of(events, "alert") == [] and len(of(events, "result", "red")) >= len(walk)
    assert [found["value"] for found in of(events, "result", "red")[-1]["value"]] == [True]


async def test_someone_whom_the_frame_cuts_off_is_asked_about_and_counted(camera, play):
    zone = [[0.05, 0.05], [0.95, 0.05], [0.95, 0.95], [0.05, 0.95]]
    camera.set_queries([FIGURES | {"zone": zone, "line": [[0.5, 0.9], [0.5, 0.1]]}, RED])
    events = [event for index in range(10) for event in await play(index, (72 + 4 * index, 84))]
    assert [event["direction"] for event in of(events, "crossing")] == ["in"]
    assert [event["value"][0]["frame"] for event in of(events, "result", "red")] == list(range(10))
    assert of(events, "tracks")[-1]["value"][0]["anchor"] == pytest.approx([0.59, 0.9], abs=0.015)


@pytest.mark.parametrize("seed", range(40))
async def test_any_order_of_frames_edits_and_faults_settles(camera, engine, detector, seed, caplog):
    rng, engine.room = random.Random(seed), 1 + seed % 3
    rule = {"alert": {"clear_s": 0}}
    lists = [
        [FIGURES | {"when": "there", "line": MIDDLE, "alert": {"crossing": "any"}}, THERE, RED | rule],
        [FIGURES | {"zone": RIGHT_HALF} | rule, RED | rule, DOING | {"when": "red"}],
        [FIGURES | {"track": True, "max_fps": 3}, THERE | {"when": "figures"} | rule, DOING],
        [FIGURES, RED | {"when": "there"} | rule, THERE],
        [THERE],
    ]

    def answer_one():
        model = rng.choice([model for model in (engine, detector) if model.running])
        boxes = tuple(box_at(x, 40) for x in (20, 120) if rng.random() < 0.8 and model is detector)
        model.answer(boxes=boxes, probability=rng.random(), error="no" if rng.random() < 0.1 else None)

    camera.set_queries(rng.choice(lists))
    for index in range(60):
        chance = rng.random()
        if chance < 0.1:
            camera.set_queries(rng.choice(lists))
        elif chance < 0.13:
            camera.push_outage("gone")
        elif chance < 0.5 or not (engine.running or detector.running):
            camera.push(frame(index, (20, 40), (120, 40), can_wait=seed % 2 == 0))
        else:
            answer_one()
        await (prepared() if rng.random() < 0.6 else asyncio.sleep(0))
    await prepared()
    while engine.running or detector.running:
        answer_one()
        await prepared()
    async with asyncio.timeout(5):
        await camera.settled()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_models_give_way_only_to_live_tracks(camera, play, engine, detector):
    for index, (track, can_wait) in enumerate([(False, False), (True, True), (True, False)]):
        await play(2 * index, can_wait=can_wait)
        camera.set_queries([FIGURES | {"track": track}])
        await play(2 * index + 1, (20, 40), can_wait=can_wait)
        assert engine.has_given_way == detector.has_given_way == (track and not can_wait)


async def test_an_unexpected_fault_in_an_objects_crop_is_reported_and_rounds_go_on(camera, play, monkeypatch):
    def out_of_memory(*_):
        raise cv2.error("Failed to allocate 99 bytes")

    def make(view, pixels, whole=TileView.make):
        return whole(view, pixels) if view.crop == Crop() else out_of_memory()

    camera.set_queries([FIGURES, RED])
    with monkeypatch.context() as patch:
        patch.setattr(TileView, "make", make)
        events = await play(0, (20, 20))
    assert ["Failed to allocate" in event["message"] for event in events if event["type"] == "error"] == [
        True
    ]
    assert "red" in [event["query"] for event in await play(1, (20, 20)) if event["type"] == "result"]
