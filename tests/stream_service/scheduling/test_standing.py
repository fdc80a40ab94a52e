"""A standing query that cannot be asked about a frame: it says why, and answers as soon as it can."""

import asyncio

import cv2
import pytest

from engine import Branch
from stream_service.errors import InputError
from stream_service.queries.spec import Query, StreamSpec
from stream_service.scheduling import dispatcher
from stream_service.sources.frame import LocalImage
from stream_service.streams.config import StreamConfig
from tests.support.hand_driven import ask, frame, prepared

COLOUR = Query(id="colour", kind="yes_no", prompt="What colour is the cat?")


def out_of_memory(*_):
    raise cv2.error("Failed to allocate 99 bytes")


async def play(engine, camera, *frames):
    """Pushes and answers each frame, and returns the results and errors."""
    for each in frames:
        camera.push(each)
        await settle()
        while engine.running:
            engine.answer(probability=0.9)
            await settle()
    return [event for event in camera.events.take_all() if event["type"] in ("result", "error")]


async def settle():
    """Like `prepared`, but a task's fault shows only in what the stream's users see."""
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)
    await prepared()


async def test_a_stored_query_that_is_refused_fails_alone_and_not_for_every_frame(engine, streams, connect):
    streams.restore("a", StreamConfig("api", queries=(COLOUR, Query(**ask("other")))))
    camera = connect("a")
    events = await play(engine, camera, *(frame(second, received=second) for second in range(7)))
    own = [(event["frame"], event.get("code")) for event in events if event["query"] == "colour"]
    assert own == [(0, "bad_query"), (5, "bad_query")] and engine.requests == [["other"]] * 7
    assert "yes or no" in streams.describe("a")["errors"]["colour"]["message"]
    await camera.settled()


async def test_a_window_waits_for_its_second_frame_also_after_an_outage(engine, connect):
    camera = connect("a", "q", frames=2, max_fps=0.5)
    results = await play(engine, camera, frame(0, received=0), frame(1, received=1))
    camera.push_outage("gone")
    results += await play(engine, camera, frame(2, received=9))
    await camera.settled()
    results += await play(engine, camera, frame(3, received=10))
    assert [result["frames"] for result in results] == [[0, 1], [2, 3]]


async def test_a_window_shorter_than_the_time_between_frames_has_the_last_one(engine, connect):
    camera = connect("a", "q", frames=3, span_s=1)
    results = await play(engine, camera, *(frame(index, received=10 * index) for index in range(4)))
    assert [result["frames"] for result in results] == [[0, 1], [1, 2], [2, 3]]


async def test_a_slow_question_is_asked_again_at_once_after_an_outage(engine, connect):
    camera = connect("a", "q", max_fps=0.01)
    results = await play(engine, camera, frame(0, received=0), frame(1, received=1))
    camera.push_outage("gone")
    results += await play(engine, camera, frame(2, received=2), frame(3, received=3))
    assert [result["frame"] for result in results] == [0, 2]


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("fault", ["decoding", "starting", "change gate"])
async def test_an_unexpected_fault_in_a_frame_is_reported_and_answers_go_on(
    engine, streams, connect, monkeypatch, fault, frames
):
    streams.put("a", StreamSpec(queries=[Query(**ask("q", frames=frames))], change_gate=True))
    camera, bad = connect("a"), frame(1, out_of_memory if fault == "decoding" else None, received=1)
    await play(engine, camera, frame(0, received=0))
    with monkeypatch.context() as patch:
        if fault == "starting":
            patch.setattr(bad.image, "tile", out_of_memory)
        if fault == "change gate":
            patch.setattr(dispatcher, "thumbnails", out_of_memory)
        (error,) = await play(engine, camera, bad)
    assert (error["code"], error["frame"]) == ("bad_frame", 1) and "Failed to allocate" in error["message"]
    later = await play(engine, camera, frame(2, received=2), frame(3, received=3))
    assert (later[-1]["type"], later[-1]["frame"]) == ("result", 3)
    assert all(len(pictures) == frames for pictures in engine.pictures)


async def test_an_unexpected_fault_in_a_calls_picture_is_an_error_with_its_cause(node):
    with node.scheduler.call() as call, pytest.raises(InputError, match="Failed to allocate"):
        await call.ask([LocalImage(out_of_memory)], Branch("What is it?"))
