"""The detector's lane, and calls beside streams, against models that answer when the test says so."""

import pickle
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest

from engine import Box, Boxes, Branch, Cause, DetectorInfo
from stream_service.errors import BadQuery, InputError
from tests.support.hand_driven import INFO, ask, frame, heard, prepared

DETECTOR = DetectorInfo(
    model="d", device="cpu", dtype="float32", random_weights=False, min_score=0.1, classes=("cat",)
)
CAT = {"kind": "detect", "prompt": "cat", "crop": {"x_min": 0.5, "y_max": 0.5}}


async def test_the_detector_loads_on_first_use_and_holds_no_other_query_back(engine, detector, connect):
    camera = connect("a", "q")
    assert not detector.wanted
    camera.set_queries([ask("q"), CAT])
    for index in range(3):
        camera.push(frame(index))
        await prepared()
        engine.answer()
    assert detector.wanted and [result["frame"] for result in heard(camera)] == [0, 1, 2]
    detector.info = DETECTOR
    detector.on_output([])
    await prepared()
    detector.answer(boxes=(Box(0.2, 0.4, 0.6, 1.0, 0.5),))
    (result,) = heard(camera)
    box = {"label": "cat", "x_min": 0.6, "y_min": 0.2, "x_max": 0.8, "y_max": 0.5, "score": 0.5}
    assert (result["frame"], result["value"], engine.requests) == (2, [box], [["q"]] * 3)
    with pytest.raises(InputError, match="does not know 'dog'"):
        camera.set_queries([CAT | {"prompt": "dog"}])


@pytest.mark.parametrize("locates", [True, False])
@pytest.mark.parametrize("engine", [None], indirect=True)
async def test_a_search_waits_to_learn_whether_the_model_can_do_it(engine, detector, node, connect, locates):
    camera = connect("a")
    camera.set_queries([CAT])
    camera.push(frame(0))
    with node.scheduler.call() as call, pytest.raises(InputError, match="not ready"):
        await call.ask([], Branch("Hi"))
    assert not detector.wanted
    engine.info = replace(INFO, locates=locates)
    engine.on_output([])
    await prepared()
    assert (engine.requests, detector.wanted) == ([["cat"]] * locates, not locates)


async def test_a_detector_that_cannot_load_is_reported_but_not_at_every_frame(detector, node, connect):
    camera = connect("a")
    camera.set_queries([CAT])
    camera.push(frame(0, received=0.0))
    detector.failure = "no such model"
    detector.on_output([])
    for index in range(1, 70):
        camera.push(frame(index, received=index / 10))
    assert [(e["code"], e["frame"]) for e in heard(camera, "error")] == [
        ("model_failed", 0),
        ("model_failed", 50),
    ]
    with node.scheduler.call() as call, pytest.raises(InputError, match="no such model"):
        await call.ask([frame(0).image], Branch("cat", constraint=Boxes()))


@pytest.mark.parametrize("room", [1, 3])
async def test_many_calls_together_get_one_streams_share(engine, node, connect, room):
    engine.room, spent, costs = room, Counter(), {"a": 1, "b": 1, "call": 5}
    cameras = [connect(name, name) for name in "ab"]
    with ExitStack() as stack:
        for _ in range(32):
            await stack.enter_context(node.scheduler.call()).ask([frame(0).image], Branch("call"))
        with pytest.raises(InputError, match="max_calls"), node.scheduler.call():
            pass
        for turn in range(90):
            for camera in cameras:
                camera.push(frame(turn))
            await prepared()
            name, _ = next(iter(engine.running.values()))
            engine.answer(device_ms=costs[name])
            spent[name] += costs[name]
    assert min(spent.values()) >= 20
    assert room > 1 or max(spent.values()) - min(spent.values()) <= 6  # spare room goes to whoever can use it


async def test_a_call_that_is_left_is_cancelled_or_never_runs(engine, node):
    with node.scheduler.call() as running, node.scheduler.call() as waiting:
        for call, prompt in [(running, "first"), (waiting, "second")]:
            await call.ask([frame(0).image], Branch(prompt))
            await prepared()
    engine.answer()
    await prepared()
    assert (engine.requests, engine.cancelled) == ([["first"]], ["first"])


@pytest.mark.parametrize(
    ("cause", "code"),
    [(Cause.REQUEST, "bad_query"), (Cause.MODEL, "model_failed"), (Cause.ENGINE, "engine_failed")],
)
async def test_an_errors_code_follows_its_cause_and_its_type_survives_pickling(node, engine, cause, code):
    with node.scheduler.call() as call, pytest.raises(InputError) as raised:
        await call.ask([frame(0).image], Branch("call"))
        await prepared()
        engine.answer(error="it failed", cause=cause)
        while True:
            await call.next_event()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.code, isinstance(copy, BadQuery)) == (code, cause is Cause.REQUEST)
