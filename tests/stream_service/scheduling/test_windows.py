"""Questions about time: which frames they are shown, and under which names."""

import random
from itertools import pairwise

import pytest

from stream_service.scheduling.window import FrameTile, Window
from tests.support.hand_driven import ask, frame, heard, prepared


async def play(engine, camera, frames, *, answer_each=1, rate=10):
    for index in frames:
        camera.push(frame(index, received=index / rate))
        await prepared()
        while engine.running and index % answer_each == 0:
            engine.answer()


def test_frames_are_spread_over_the_span_at_any_rate():
    rng = random.Random(0)
    for _ in range(200):
        frames, span, rate = rng.randint(2, 16), rng.uniform(0.5, 20), rng.choice([0.5, 1, 7, 30])
        window, gap = Window(frames, span), span / (frames - 1)
        for serial in range(int(2 * span * rate) + 2):
            now = 1000 + (serial + rng.uniform(-0.1, 0.1)) / rate
            if window.wants(now):
                window.keep(FrameTile(serial, serial, now, None))
        ages = [now - shot.moment for shot in window.before(serial, now)]
        assert len(window._kept) <= 2 * frames + 1 and len(ages) < frames
        assert all(a > b for a, b in pairwise([max(span + gap / 3, 1.2 / rate), *ages, 0]))
        if gap * rate > 6:
            assert ages == pytest.approx([span - step * gap for step in range(frames - 1)], abs=gap / 2)


async def test_a_window_holds_frames_that_passed_while_the_engine_was_busy(engine, connect):
    camera = connect("a", "q", frames=3, span_s=2)
    await play(engine, camera, range(91), answer_each=30)
    assert [result["frames"] for result in heard(camera)][:3] == [[0, 1], [10, 20, 30], [40, 50, 60]]
    assert [int(picture.pixels.flat[0]) for picture in engine.pictures[1]] == [10, 20, 30]


async def test_a_frame_has_one_name_in_all_windows_and_none_elsewhere(engine, streams, connect):
    camera, plain = connect("a"), connect("plain", "q")
    windows = [ask("two", frames=2), ask("three", frames=3), ask("left", frames=2, crop={"x_max": 0.5})]
    camera.set_queries([*windows, ask("now")])
    engine.room = 9
    await play(engine, camera, range(6), rate=1)
    await prepared()
    names = {}
    for prompts, pictures in zip(engine.requests, engine.pictures, strict=True):
        for picture in pictures:
            names.setdefault((int(picture.pixels.flat[0]), "left" in prompts), set()).add(picture.key)
    assert [len(keys) for keys in names.values()] == [1] * 12 and len(
        set.union(*names.values()) - {None}
    ) == 12
    await play(engine, plain, [0])
    assert engine.pictures[-1][0].key is None
    streams.remove("a")
    await play(engine, connect("a", "two", frames=2), [0])
    assert engine.pictures[-1][0].key not in set.union(*names.values())


async def test_a_window_forgets_a_former_sender_and_passes_over_a_bad_frame(engine, streams, connect):
    viewer = connect("a", "q", frames=3)
    with streams.connect("a") as first:
        await play(engine, first, [0, 1], rate=1)
    second = connect("a")
    second.push(frame(2, load=lambda: int("bad"), received=2.0))
    await prepared()
    await play(engine, second, [3, 4], rate=1)
    assert [result["frames"] for result in heard(viewer)] == [[0, 1], [3, 4]]


async def test_a_window_shows_again_the_frames_that_the_engine_has_had_and_not_those_it_skipped(
    engine, connect
):
    camera = connect("a", "q", frames=4, span_s=3)
    await play(engine, camera, range(70), answer_each=3)
    shown = [[picture.key for picture in pictures] for pictures in engine.pictures]
    assert len(shown[-1]) == 4 and {key for keys in shown[-10:] for key in keys} <= {
        keys[-1] for keys in shown
    }
    assert [picture.moment for picture in engine.pictures[-1]] == [
        picture.pixels.flat[0] / 10 for picture in engine.pictures[-1]
    ]


@pytest.mark.parametrize(("every_s", "least_share"), [(0.1, 0.75), (0.45, 0.4), (1, 0)])
def test_the_earlier_frames_stay_the_same_for_several_requests(every_s, least_share):
    window, shown = Window(4, 3), []
    for serial in range(round(40 / every_s)):
        tile = FrameTile(serial, serial, 1000.03 + serial * every_s, None)
        if window.wants(tile.moment):
            window.keep(tile)
        shown.append(window.before(serial, tile.moment))
        window.take(tile)
        if serial * every_s > 5:
            assert [tile.moment - earlier.moment for earlier in shown[-1]] == pytest.approx([3, 2, 1], abs=1)
    assert sum(a == b for a, b in pairwise(shown)) >= least_share * len(shown)


@pytest.mark.parametrize(("answer_each", "moment"), [(1, None), (3, 0.9)])
async def test_a_pushed_frames_moment_counts_only_if_its_sender_did_not_wait(
    engine, connect, answer_each, moment
):
    await play(engine, connect("a", "q"), range(10), answer_each=answer_each)
    await prepared()
    assert engine.pictures[-1][0].moment == moment
