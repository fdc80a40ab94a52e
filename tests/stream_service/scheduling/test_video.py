"""What the scheduler makes of knowing that frames are video: the change gate, drafts and names for reuse."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from engine.models.smolvlm.tiling import SmolTiling
from stream_service.limits import Limits
from stream_service.queries.spec import parse_stream
from stream_service.sources import images
from tests.support.hand_driven import INFO, ask, frame, heard, prepared
from tests.support.pictures import encode, flat

ROOM = flat(100, 720, 1280)
pytestmark = pytest.mark.parametrize("engine", [replace(INFO, tiling=SmolTiling())], indirect=True)


@pytest.fixture
def gated(engine, streams, connect):
    async def play(pictures, *, rate=10, gate=True, **options):
        """The frames that the model answered."""
        streams.put("a", parse_stream({"change_gate": gate, "queries": [ask("q", **options)]}, Limits()))
        camera = connect("a")
        for index, picture in enumerate(pictures):
            camera.push(frame(index, load=lambda picture=picture: picture, received=index / rate))
            await prepared()
            if engine.running:
                engine.answer()
        results = heard(camera)
        assert [result["frame"] for result in results] == list(range("frames" in options, index + 1))
        asked = [result["frame"] for result in results if not result["reused"]]
        assert (
            len(asked)
            == len(engine.requests)
            == len(results) - streams.describe("a")["counters"]["results_reused"]
        )
        return asked

    return play


def with_object(left):
    picture = ROOM.copy()
    picture[300:312, left : left + 12] = 30
    return picture


async def test_a_still_and_noisy_scene_is_answered_every_ten_seconds(gated):
    rng = np.random.default_rng(0)
    noisy = [(ROOM + rng.normal(0, 5, ROOM.shape)).astype(np.uint8) for _ in range(3)]
    assert await gated([noisy[index % 3] for index in range(22)], rate=1) == [0, 10, 20]


async def test_without_the_gate_every_frame_is_answered(gated):
    assert await gated([ROOM] * 3, gate=False) == [0, 1, 2]


async def test_a_small_object_opens_the_gate_as_it_comes_and_as_it_creeps(gated):
    asked = await gated([ROOM, ROOM, *(with_object(600 + step // 2) for step in range(30))])
    assert asked[:2] == [0, 2] and 3 < len(asked) < 12


async def test_a_slow_change_of_light_opens_the_gate(gated):
    assert await gated(ROOM + level for level in range(11)) == [0, 3, 6, 9]


async def test_a_change_outside_the_crop_does_not(gated):
    assert await gated([ROOM, with_object(900), with_object(100)], crop={"x_max": 0.5}) == [0, 2]


async def test_a_window_is_asked_again_until_the_change_has_left_it(gated):
    assert await gated([ROOM] * 3 + [with_object(9)] * 4, rate=1, frames=2) == [1, 3, 4]


async def test_a_querys_last_answer_is_its_next_draft(engine, connect):
    camera = connect("a", "q", "r")
    for index in range(2):
        camera.push(frame(index))
        await prepared()
        engine.answer("q", tokens=(1, 2))
        engine.answer("r", tokens=(3,))
    assert engine.drafts == [(), (), (1, 2), (3,)]


async def test_no_two_cameras_crops_or_senders_share_a_name_and_none_is_left_behind(engine, streams):
    async def send(stream, **options):
        with streams.connect(stream) as sender:
            sender.set_queries([ask("q", **options)])
            for index in range(2):
                sender.push(frame(index))
                await prepared()
                engine.answer()

    streams.put("kept", parse_stream({}, Limits()))
    for stream, options in [
        ("a", {}),
        ("a", {}),
        ("kept", {}),
        ("kept", {}),
        ("kept", {"crop": {"x_max": 0.5}}),
    ]:
        await send(stream, **options)
    streams.remove("kept")
    names = [picture.stream for (picture,) in engine.pictures]
    assert names[::2] == names[1::2] == engine.forgotten and len(set(names)) == 5


async def test_an_image_that_is_sent_again_and_again_is_decoded_twice(engine, connect):
    camera, levels = connect("a", "q"), [10, 10, 10, 10, 20]
    with patch("stream_service.sources.images._decode", wraps=images._decode) as decode:
        for level in levels:
            camera.push_image(encode(flat(level)))
            await prepared()
            engine.answer()
    assert [pictures[0].pixels.flat[0] for pictures in engine.pictures] == levels and decode.call_count == 3
