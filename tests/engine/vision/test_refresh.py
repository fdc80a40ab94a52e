"""Which patches of a stream's pictures are encoded."""

import numpy as np
import pytest

from engine.vision.cost import Pace
from engine.vision.exposure import corrected
from engine.vision.tracker import PatchTracker
from tests.support.oracle import noise

SCENE = np.kron(noise(0, 64) // 2 + 60, np.ones((8, 8, 1), np.uint8))


def refreshes(frames):
    tracker = PatchTracker(entries=1, step_tiles=1, patch=16, merge=4)
    return [tracker.take(tracker.select(("a", 0), frame))[1] for frame in frames]


def encoded(frames):
    return [set(np.flatnonzero(refresh.encoded).tolist()) for refresh in refreshes(frames)]


def counts(frames):
    return [len(patches) for patches in encoded(frames)]


def with_box(top, left, height, width, level=255, scene=SCENE):
    frame = scene.copy()
    frame[top : top + height, left : left + width] = level
    return frame


def noisy(frame, seed, levels=5):
    return (frame + np.random.default_rng(seed).normal(0, levels, frame.shape)).clip(0, 255).astype(np.uint8)


def test_noise_is_no_change():
    first, *rest = refreshes(noisy(SCENE, seed) for seed in range(12))
    assert first.encoded.all() and all(r.history.has_caught_up and not r.encoded.any() for r in rest)


@pytest.mark.parametrize("changed", [SCENE[::-1], SCENE + 60, SCENE // 2, np.roll(SCENE, 3, 1)])
def test_a_cut_a_light_switched_and_a_moving_camera_are_encoded_whole(changed):
    assert counts([SCENE, changed]) == [1024, 1024]


@pytest.mark.parametrize(("gain", "offset"), [(1, 10), (1.1, 0), (0.92, -3), ((1.06, 1, 0.94), 0)])
def test_a_shift_of_exposure_is_no_change_and_new_patches_are_brought_to_the_old_one(gain, offset):
    shifted = (SCENE * np.array(gain) + offset).round().astype(np.uint8)
    _, alone, beside_a_change = refreshes([SCENE, shifted, with_box(32, 32, 16, 16, scene=shifted)])
    assert not alone.encoded.any() and np.flatnonzero(beside_a_change.encoded).tolist() == [2 * 32 + 2]
    assert np.abs(corrected(shifted, beside_a_change.exposure) - SCENE.astype(int)).max() <= 2


def test_a_slow_change_of_light_adds_up():
    wholes = [level for level, count in enumerate(counts(SCENE + level for level in range(30))) if count]
    assert len(wholes) == 2 and 12 < wholes[1] < 24


def test_a_small_slow_object_is_followed():
    lefts = range(90, 130)
    frames = [with_box(100, left, 6, 6) for left in lefts]
    for left, patches in list(zip(lefts, encoded(frames), strict=True))[1:]:
        assert len(patches) <= 2 and patches & {6 * 32 + (left - 1) // 16, 6 * 32 + (left + 5) // 16}


def test_what_comes_in_is_refreshed_for_more_than_what_moves_and_neighbours_always_are():
    frames = [SCENE + with_box(400, 0, 96, 96, 10, np.zeros_like(SCENE))]  # it unsettles the scene
    frames += [with_box(128, left, 64, 32, 255, frames[0]) for left in (128, 144)]
    *_, came, moved = refreshes([SCENE, *frames])  # in both, eight patches change by as much
    assert came.encoded.sum() > moved.encoded.sum() + 16 and moved.encoded[7:13, 7:12].all()


@pytest.mark.parametrize("side", [16, 160], ids=["a minor change", "a major one"])
@pytest.mark.parametrize("levels", [0, 4], ids=["repeated", "noisy"])
def test_a_scene_that_comes_to_rest_is_encoded_whole_once_and_then_costs_nothing(side, levels):
    changed = with_box(64, 64, side, side)
    _, *after = refreshes([SCENE, *(noisy(changed, seed, levels) for seed in range(40))])
    (whole,) = [number for number, refresh in enumerate(after) if refresh.encoded.all()]
    assert [refresh.history.has_caught_up for refresh in after] == [number >= whole for number in range(40)]
    assert not any(refresh.encoded.any() for refresh in after[whole + 1 :])


def test_a_repeated_picture_is_made_exact_once_but_not_after_each_keyframe():
    keyframes = [noisy(SCENE, seed, 2) for seed in range(4)]
    sizes = counts([SCENE, *(frame for frame in keyframes for _ in range(30))])
    assert sorted(sizes)[-3:] == [0, 1024, 1024] and 1024 in sizes[1:31]


@pytest.mark.parametrize("period", [1, 10, 30])
def test_a_ticking_clock_costs_only_its_own_patches(period):
    def clock(tick):
        tens = with_box(0, 0, 16, 16, 255 * (tick // 5 % 2))
        return with_box(0, 16, 16, 32, 255 * (tick % 2), tens)

    ticks = [clock(0)] * 3 + [frame for frame in map(clock, range(1, 12)) for _ in range(period)]
    _, *after = refreshes(ticks)
    assert set().union(*(np.flatnonzero(refresh.encoded).tolist() for refresh in after)) == {0, 1, 2}
    assert all(refresh.history.has_caught_up for refresh in after[2 + 3 * period :])


def test_a_clock_does_not_keep_the_rest_from_settling():
    visited = with_box(200, 200, 160, 160)
    frames = [with_box(0, 0, 16, 32, 255 * (n % 2), visited if 5 < n < 9 else SCENE) for n in range(60)]
    sizes = counts(frames)
    assert sizes[-20:] == [2] * 20 and sizes[9:].count(1024) == 1


def test_a_picture_need_not_be_square():
    wide = SCENE[:256]
    _, refresh = refreshes([wide, with_box(16, 480, 16, 16, scene=wide)])
    assert refresh.encoded.shape == (16, 32) and np.argwhere(refresh.encoded).tolist() == [[1, 30]]


def in_a_hurry(frames, gap=0.05, is_assumed=False):
    """Returns the refreshes of frames that come far sooner than a whole encoding, of a second, would end."""
    tracker = PatchTracker(entries=1, step_tiles=1, patch=16, merge=4)
    return [
        tracker.take(tracker.select(("a", 0), frame, pace=Pace(number * gap, 1.0, is_assumed)))[1]
        for number, frame in enumerate(frames)
    ]


def test_with_time_to_spare_nothing_is_put_off():
    frames = [SCENE, *(with_box(64, left, 160, 160) for left in range(0, 200, 40)), *[SCENE] * 30]
    assert [set(np.flatnonzero(r.encoded).tolist()) for r in in_a_hurry(frames, gap=2)] == encoded(frames)
    assert Pace(1.0, np.inf).allowance(-np.inf) == np.inf  # nothing is measured, and the last had no moment


def test_in_a_hurry_what_comes_in_has_the_whole_tile_refreshed_over_a_few_frames():
    frames = [SCENE, *[with_box(64, 64, 128, 128)] * 4]
    _, *after = in_a_hurry(frames)
    assert counts(frames)[1] == 1024 and after[0].encoded[3:13, 3:13].all()
    assert max(r.encoded.mean() for r in after) < 0.55 and np.any([r.encoded for r in after], 0).all()


def test_in_a_hurry_something_large_that_is_gone_at_once_leaves_no_trace():
    assert in_a_hurry([with_box(64, 64, 160, 160), SCENE])[1].encoded.all()


def test_in_a_hurry_what_only_moves_costs_little_more_than_its_own_patches():
    frames = [with_box(64, left, 160, 96, scene=SCENE * 0 + 90) for left in range(0, 400, 48)]
    assert min(counts(frames)) == 1024 and max(r.encoded.sum() for r in in_a_hurry(frames)[1:]) < 160


@pytest.mark.parametrize("levels", [0, 4], ids=["repeated", "noisy"])
def test_in_a_hurry_a_scene_at_rest_is_encoded_part_by_part_and_then_costs_nothing(levels):
    _, *after = in_a_hurry([SCENE, *(noisy(with_box(64, 64, 128, 128), n, levels) for n in range(50))])
    last = [r.history.has_caught_up for r in after].index(True)
    assert [r.encoded.sum() for r in after[last - 7 : last + 1]] == [128] * 8
    assert np.any([r.encoded for r in after[last - 7 : last + 1]], 0).all()
    assert all(r.history.has_caught_up and not r.encoded.any() for r in after[last + 1 :])


@pytest.mark.parametrize(("stride", "is_video"), [(12, True), (100, False)])
def test_pictures_of_unknown_age_are_hurried_only_if_they_look_like_video(stride, is_video):
    frames = [with_box(64, stride * n, 400, 80, scene=SCENE * 0 + 90) for n in range(5)]
    assert min(counts(frames)) == 1024
    assert [r.encoded.all() for r in in_a_hurry(frames, is_assumed=True)[2:]] == [not is_video] * 3


def test_in_a_hurry_only_a_change_of_shade_may_wait():
    shade = np.kron(np.indices((32, 32)).sum(0) % 2 * 16 - 8, np.ones((16, 16), int))[..., None]
    _, *after = in_a_hurry([SCENE, *[(SCENE + shade).astype(np.uint8)] * 4])
    assert max(r.encoded.mean() for r in after) < 0.4 and np.any([r.encoded for r in after], 0).all()
    dark, another = SCENE // 8, SCENE[::-1] // 8  # they differ by no more levels
    assert in_a_hurry([dark, another])[1].encoded.all() and in_a_hurry([SCENE, SCENE // 2])[1].encoded.all()


def test_in_a_hurry_every_patch_that_shows_something_new_is_encoded_at_once():
    rng = np.random.default_rng(0)
    for _ in range(20):
        frames, changed = [SCENE], []
        for _ in range(6):
            changed.append(rng.random((32, 32)) < rng.uniform(0, 0.6))
            frames.append(frames[-1] ^ (changed[-1].repeat(16, 0).repeat(16, 1)[..., None] * np.uint8(64)))
        for refresh, patches in zip(in_a_hurry(frames, rng.uniform(0, 1))[1:], changed, strict=True):
            assert refresh.encoded[patches].all()
