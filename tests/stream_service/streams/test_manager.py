"""The scheduler against an engine that answers when the test says so. No test here reads a clock."""

import gc
import weakref
from collections import Counter

import numpy as np
import pytest

from stream_service.errors import InputError
from stream_service.queries.stream_spec import StreamSpec
from tests.support.hand_driven import INFO, ask, frame, heard, prepared
from tests.support.pictures import QUARTERS, decode, encode, flat, looks_like


async def test_at_thirty_frames_an_answer_nothing_ages_and_nothing_piles_up(engine, connect):
    camera, alive, decoded = connect("a", "q"), weakref.WeakSet(), []
    for index in range(3000):
        picture = frame(index, load=lambda index=index: decoded.append(index) or flat(index % 256))
        alive.add(picture)
        camera.push(picture)
        if index and index % 30 == 0:
            engine.answer()
            (result,) = heard(camera)
            assert (result["frame"], result["value"]) == (index - 30, str((index - 30) % 256))
        await prepared()
    gc.collect()
    assert len(alive) == 2  # the one that runs and the one that waits
    assert decoded == list(range(0, 3000, 30))


async def test_queries_share_a_frame_and_a_slow_one_holds_no_other_back(engine, connect):
    engine.room = 9
    camera = connect("a", "slow", "quick")
    for index in range(3):
        camera.push(frame(index))
        await prepared()
        engine.answer("quick")
    engine.answer("slow")
    await prepared()
    assert engine.requests == [["slow", "quick"], ["quick"], ["quick"], ["slow"]]
    engine.answer("slow")
    await prepared()
    assert [(r["query"], r["frame"]) for r in heard(camera)][-2:] == [("slow", 0), ("slow", 2)]
    assert not engine.running  # no frame is answered twice


async def test_each_distinct_crop_is_cut_from_the_full_frame_and_encoded_once(engine, connect):
    camera, picture = connect("a"), np.hstack([flat(10, 40, 400), flat(20, 40, 399), flat(30, 40, 1)])
    right, sliver = {"x_min": 0.5}, {"x_min": 0.9999}
    camera.set_queries(
        [
            ask("whole"),
            ask("a", crop=right),
            ask("sliver", crop=sliver),
            ask("b", crop=right),
            ask("all", crop={}),
        ]
    )
    for index in range(5):  # a new frame is always waiting, and no crop may starve
        camera.push(frame(index, load=lambda: picture))
        await prepared()
        while engine.running:
            engine.answer()
    await prepared()
    assert engine.requests[:3] == [["whole", "all"], ["a", "b"], ["sliver"]] == engine.requests[3:6]
    assert {r["query"]: r["value"] for r in heard(camera)} == {
        "whole": "10",
        "all": "10",
        "a": "20",
        "b": "20",
        "sliver": "30",
    }


async def test_pictures_are_made_only_for_viewers_and_once_for_all(streams, connect):
    camera, loads = connect("a"), []
    for index in range(3):
        camera.push(frame(index, load=lambda index=index: loads.append(index) or QUARTERS))
    assert loads == []
    viewers = [streams.preview("a") for _ in range(3)]
    for viewer in viewers:
        status, tag, jpeg = [await anext(viewer) for _ in range(3)]
        assert (status["state"], tag["frame"]) == ("live", 2) and looks_like(decode(jpeg), QUARTERS)
    assert loads == [2]
    streams.remove("a")
    assert [[event["state"] async for event in viewer] for viewer in viewers] == [["ended"]] * 3


async def test_streams_share_the_device_by_time_and_a_latecomer_gets_no_more(engine, connect):
    costs, cameras, spent = {"cheap": 1, "dear": 5, "late": 2}, {}, Counter()
    for turn in range(400):
        for name in list(costs)[: 2 if turn < 100 else 3]:
            cameras[name] = cameras.get(name) or connect(name, name)
            cameras[name].push(frame(turn))
        await prepared()
        ((name, _),) = engine.running.values()
        engine.answer(device_ms=costs[name])
        spent[name] += costs[name] * (turn >= 100)
    assert max(spent.values()) - min(spent.values()) <= 10 < min(spent.values())


@pytest.mark.parametrize(
    ("max_fps", "answers"), [(0.5, 5), (5, 50), (12, 120), (15, 150), (25, 250), (30, 300), (99, 300)]
)
async def test_max_fps_holds_under_jitter(engine, connect, max_fps, answers):
    camera = connect("a", "q", max_fps=max_fps)
    for index in range(300):
        camera.push(frame(index, received=index / 30 + 0.002 * (-1) ** index))
        await prepared()
        if engine.running:
            engine.answer()
    assert len(engine.requests) == answers


async def test_new_queries_cancel_only_those_that_changed(engine, streams, connect):
    camera = connect("a", "kept", "edited", "dropped")
    camera.push(frame(7))
    await prepared()
    with pytest.raises(InputError):
        camera.set_queries([{"kind": "nonsense"}])
    assert engine.cancelled == []
    camera.set_queries([ask("kept"), ask("new words", id="edited")])
    assert engine.cancelled == ["edited", "dropped"]
    for _ in range(4):
        engine.answer()
        await prepared()
    assert [(r["query"], r["prompt"]) for r in heard(camera)] == [("kept", "kept"), ("edited", "new words")]
    assert list(streams.describe("a")["latest"]) == ["kept", "edited"]


async def test_a_query_dropped_while_its_frame_is_prepared_never_runs(engine, connect):
    camera = connect("a", "q")
    camera.push(frame(0))
    camera.set_queries([ask("other")])
    await prepared()
    assert engine.requests == [["other"]]


async def test_bad_frames_are_counted_and_cost_no_good_one(engine, streams, connect):
    camera = connect("a", "q", "r", max_fps=0.001)
    for data in (b"junk", encode(QUARTERS, "JPEG")[:-99]):
        camera.push_image(data)
        await prepared()
    assert [(e["code"], e["frame"]) for e in heard(camera, "error")] == [("bad_frame", 0), ("bad_frame", 1)]
    for data in (encode(flat(9)), b"junk"):
        camera.push_image(data)
    await prepared()
    engine.answer()
    assert [(r["frame"], r["value"]) for r in heard(camera)] == [(2, "9")]
    counters = {"frames_received": 4, "frames_skipped": 0, "frames_bad": 3, "results": 1}
    counters["results_reused"] = 0
    assert streams.describe("a")["counters"] == counters


async def test_one_sender_at_a_time_and_each_hears_only_of_its_own_frames(engine, streams, connect):
    viewer, second = connect("a", "q"), connect("a")
    with streams.connect("a") as first:
        first.push(frame(5))
        second.push(frame(0))
        await prepared()
    assert [event["code"] for event in heard(second, "error")] == ["sender_busy"]
    second.push(frame(1))
    for _ in range(2):
        engine.answer()
        await prepared()
    assert [result["frame"] for result in heard(second)] == [1]
    news = [event.get("state", event.get("frame")) for event in viewer.events.take_all()]
    assert news == ["connecting", "live", "offline", "live", 5, 1]


async def test_a_departed_senders_picture_is_not_given_to_new_queries(engine, streams, connect):
    viewer = connect("a")
    with streams.connect("a") as sender:
        sender.push(frame(0))
    viewer.set_queries([ask("q")])
    await prepared()
    assert engine.requests == []


async def test_how_streams_end(engine, streams, connect):
    streams.put("kept", StreamSpec())
    with streams.connect("kept"), streams.connect("passing") as camera:
        camera.set_queries([ask("q")])
        camera.push(frame(0))
        await prepared()
    assert [stream["id"] for stream in streams.describe_all()] == ["kept"] and engine.cancelled == ["q"]
    viewer = connect("kept")
    streams.remove("kept")
    assert [event["state"] async for event in viewer.events] == ["connecting", "ended"]
    for number in range(8):
        streams.put(f"s{number}", StreamSpec())
    with pytest.raises(InputError, match="max_streams"):
        connect("ninth")


async def test_a_frame_waits_for_an_engine_that_restarts(engine, connect):
    camera = connect("a", "q")
    camera.push(frame(0))
    await prepared()
    engine.info = None
    engine.answer(error="it crashed")
    camera.push(frame(1))
    assert [(e["code"], e["query"], e["frame"]) for e in heard(camera, "error")] == [
        ("engine_failed", "q", 0)
    ]
    for info in (INFO, None, INFO):  # it goes away again while the frame is prepared
        engine.info = info
        engine.on_output([])
        if info is None:
            await prepared()
    await prepared()
    engine.answer()
    assert [result["frame"] for result in heard(camera)] == [1]
