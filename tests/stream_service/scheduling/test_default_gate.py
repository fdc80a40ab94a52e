"""The change gate is on by default for live frames that go to a remote model."""

import asyncio

import pytest

from engine.runners.remote.config import RemoteInfo
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from tests.support.hand_driven import INFO, ask, frame, heard, prepared
from tests.support.pictures import flat

REMOTE = RemoteInfo(model="m", tiling=INFO.tiling)


@pytest.mark.parametrize(
    ("engine", "chosen", "can_wait", "is_reused"),
    [
        (REMOTE, None, False, True),
        (REMOTE, None, True, False),
        (REMOTE, False, False, False),
        (REMOTE, True, True, True),
        (INFO, None, False, False),
    ],
    indirect=["engine"],
)
async def test_an_unchanged_frame_is_asked_about_or_not(
    engine, streams, connect, chosen, can_wait, is_reused
):
    streams.put("a", parse_stream({"change_gate": chosen, "queries": [ask("q")]}, Limits()))
    camera = connect("a")
    for index in range(2):
        camera.push(frame(index, load=lambda: flat(9), can_wait=can_wait))
        await prepared()
        if engine.running:
            engine.answer()
    assert [result["reused"] for result in heard(camera)] == [False, is_reused]
    assert len(engine.requests) == 2 - is_reused


@pytest.mark.parametrize("engine", [REMOTE], indirect=True)
async def test_a_flushed_frame_is_answered_by_the_model(engine, connect):
    camera = connect("a", "q")
    for index in range(3):
        camera.push(frame(index, load=lambda: flat(9)))
        preparing = asyncio.all_tasks() - {asyncio.current_task()}
        camera.flush()
        await asyncio.gather(*preparing)
        assert engine.running
        engine.answer()
        await prepared()
        assert [result["reused"] for result in heard(camera)] == [False]
