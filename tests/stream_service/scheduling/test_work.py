"""What an answer cost, and that answers which cost nothing shut no one out."""

from collections import Counter

import pytest

from engine import DetectorInfo, Picture
from engine.events import Reuse
from engine.process.arena import Arena, describe, view
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from tests.support.hand_driven import ask, frame, heard, prepared
from tests.support.pictures import encode, flat

ZERO = {"patches": 0, "tokens": 0}
PASS = Reuse(patches=1024, patches_encoded=40, tokens_prefilled=21)


def total(node, name):
    return (
        next(metric for metric in node.metrics.collect() if metric.name == f"vlmstream_{name}")
        .samples[0]
        .value
    )


async def test_a_pass_a_free_answer_and_a_repeat_each_say_what_they_cost(engine, streams, node, connect):
    streams.put("a", parse_stream({"change_gate": True, "queries": [ask("q")]}, Limits()))
    camera = connect("a")
    for index, level, reuse in [(0, 0, Reuse(patches=1024)), (1, 99, PASS), (2, 99, None)]:
        camera.push(frame(index, load=lambda level=level: flat(level)))
        await prepared()
        if reuse:
            engine.answer(reuse=reuse)
    costs = [(result["work"], result["reused"]) for result in heard(camera)]
    assert costs == [(ZERO, False), ({"patches": 40, "tokens": 21}, False), (ZERO, True)]
    assert (total(node, "results_free"), total(node, "tokens_prefilled")) == (1, 21)


async def test_a_detectors_answer_does_not_look_free(detector, node, connect):
    detector.info = DetectorInfo(
        model="d", device="cpu", dtype="float32", random_weights=False, min_score=0.1, classes=("cat",)
    )
    camera = connect("a")
    camera.set_queries([{"kind": "detect", "prompt": "cat"}])
    camera.push(frame(0))
    await prepared()
    detector.answer()
    assert [result["work"] for result in heard(camera)] == [None] and total(node, "results_free") == 0


async def test_free_answers_do_not_shut_out_a_camera_where_things_move(engine, connect):
    cameras, answers = [connect(name, name) for name in ("moving", "still", "stiller")], Counter()
    for turn in range(180):
        for camera in cameras:
            camera.push(frame(turn))
        await prepared()
        name, _ = next(iter(engine.running.values()))
        engine.answer(device_ms=200 if name == "moving" else 0)
        answers[name] += turn >= 120  # once the usual cost is known
    assert min(answers.values()) >= 18


@pytest.mark.parametrize("can_wait", [True, False])
async def test_only_a_frame_that_cannot_wait_is_live(engine, connect, can_wait):
    connect("a", "q").push_image(encode(flat(9)), can_wait=can_wait)
    await prepared()
    assert [picture.live for picture in engine.pictures[0]] == [not can_wait]


def test_shared_memory_carries_all_of_a_pictures_fields():
    arena = Arena(12)
    lease, picture = arena.lease(), Picture(flat(7, 2, 2), "key", None, "stream", True)
    lease.fill(picture)
    seen = view(describe(lease.buffer, picture))
    assert (seen.key, seen.stream, seen.live, seen.pixels.max()) == ("key", "stream", True, 7)
    arena.close()


async def test_tokens_are_asked_for_once_a_listener_for_them_has_joined(engine, streams, connect):
    camera = connect("a", "q")
    camera.push(frame(0))
    await prepared()
    assert not engine.with_tokens
    with streams.connect("a", tokens=True) as listener:
        camera.push(frame(1))
        for _ in range(2):
            engine.answer()
            await prepared()
        assert [token["frame"] for token in heard(listener, "token")] == [0, 1]


@pytest.mark.parametrize(("edges", "kept"), [([0.5], 0), ([0.3, 0.5, 1], 1)])
async def test_a_frame_is_converted_once_for_all_its_crops(engine, connect, edges, kept):
    camera, loads = connect("a"), []
    camera.set_queries([ask(f"q{n}", crop={"x_max": edge}) for n, edge in enumerate(edges)])
    camera.push(shown := frame(0, load=lambda: loads.append(1) or flat(9)))
    for _ in edges:
        await prepared()
        engine.answer()
    assert (len(heard(camera)), len(loads), len(shown.image._loaded)) == (len(edges), 1, kept)
