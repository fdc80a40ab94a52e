from itertools import count

import numpy as np
import pytest

from engine import Box
from stream_service.sources.motion import MOST_POINTS, MotionMeter
from stream_service.tracking.tracker import MOST_TRACKS, Tracker
from tests.support.walkers import HEIGHT, WIDTH, box_at, scene


class Film:
    """Shows a tracker ten frames a second."""

    def __init__(self):
        self.tracker, self._meter, self.frame = Tracker(count(1)), MotionMeter(), -1

    def show(self, *corners):
        self.frame += 1
        self.tracker.move(self.frame, self.frame / 10, self._meter.measure(scene(*corners)))

    def detect(self, *corners, weak=(), frame=None):
        frame = self.frame if frame is None else frame
        boxes = [[box_at(*corner) for corner in each] for each in (corners, weak)]
        return self.tracker.correct(frame, frame / 10, *boxes)

    def wait_a_second(self, *corners):
        for _ in range(10):
            self.show(*corners)

    @property
    def corners(self):
        return {track: (box.x_min * WIDTH, box.y_min * HEIGHT) for track, box in self.tracker.boxes().items()}


def near(x, y):
    return pytest.approx((x, y), abs=3)


@pytest.mark.parametrize("seed", range(6))
def test_a_box_follows_its_object_between_detections(seed):
    film, (across, down) = Film(), np.random.default_rng(seed).integers(-3, 4, 2)
    film.show((90, 40))
    assert film.detect((90, 40)) == [1]
    for step in range(1, 11):
        film.show(corner := (90 + across * step, 40 + down * step))
        assert film.corners == {1: near(*corner)}
    assert film.detect(corner) == [1]


def test_a_late_detection_is_carried_forward_before_it_is_matched():
    film = Film()
    for step in range(11):
        film.show((20 + 4 * step, 40))
    assert film.detect((20, 40), frame=0) == [1] and film.corners == {1: near(60, 40)}
    for step in range(11, 21):
        film.show((20 + 4 * step, 40))
    assert film.detect((60, 40), frame=10) == [1] and film.corners == {1: near(100, 40)}


def test_two_who_pass_each_other_keep_their_ids():
    film = Film()
    for step in range(31):
        film.show(*(corners := [(30 + 4 * step, 36), (150 - 4 * step, 44)]))
        if step % 10 == 0:
            assert film.detect(*corners) == [1, 2]
    assert film.corners == {1: near(150, 36), 2: near(30, 44)}


def test_a_weak_box_continues_a_track_for_a_while_but_starts_none():
    film = Film()
    film.show((20, 40))
    film.detect(weak=[(20, 40)])
    assert film.corners == {}
    film.detect((20, 40))
    shown = []
    for _ in range(5):
        film.wait_a_second((20, 40))
        film.detect(weak=[(20, 40)])
        shown.append(list(film.corners))
    assert shown == [[1], [1], [1], [], []]


@pytest.mark.parametrize(("missed", "later_id"), [(1, 1), (2, 1), (3, 2)])
def test_a_track_that_is_not_confirmed_is_hidden_and_then_ends(missed, later_id):
    film = Film()
    film.show((20, 40))
    film.detect((20, 40))
    for _ in range(missed):
        film.wait_a_second()
        film.detect()
        assert film.corners == {}
    film.show((20, 40))
    assert film.detect((20, 40)) == [later_id]


def test_tracks_and_points_are_bounded():
    film, meter, rng = Film(), MotionMeter(), np.random.default_rng(0)
    film.show()
    assert film.detect(*[(x, 0) for x in range(MOST_TRACKS + 2)])[-3:] == [MOST_TRACKS, None, None]
    texture = rng.integers(0, 256, (180, 320, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    meter.measure(texture)
    pan = meter.measure(np.roll(texture, 8, 1))
    assert MOST_POINTS / 2 < len(pan.points) <= MOST_POINTS
    assert np.median(pan.shifts, 0) == pytest.approx((8 * pan.size[0] / 1280, 0), abs=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (48, 64)])
def test_any_size_and_a_change_of_size_can_be_measured(shape):
    meter, rng = MotionMeter(), np.random.default_rng(0)
    meter.measure(scene())
    assert len(meter.measure(rng.integers(0, 256, (*shape, 3), np.uint8)).points) == 0
    assert np.isfinite(meter.measure(rng.integers(0, 256, (*shape, 3), np.uint8)).shifts).all()


@pytest.mark.parametrize("is_detected", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_what_stands_still_stays_while_another_passes_in_front(seed, is_detected):
    rng, film = np.random.default_rng(seed), Film()
    speed, y, every = rng.integers(2, 6), rng.integers(38, 47), rng.choice([5, 10])
    walk = list(range(30, 151, speed))[:: rng.choice([1, -1])]
    for step, x in enumerate(walk):
        film.show((90, 40), (x, y))
        if step % every == 0:
            film.detect(*[(90, 40)] * (abs(x - 90) > 12), *[(x, y)] * is_detected)
        assert film.corners[1] == near(90, 40)
    assert film.detect((90, 40), *[(x, y)] * is_detected) == [1, 2][: 1 + is_detected]


def test_what_is_hidden_for_long_by_one_who_stops_in_front_keeps_its_id():
    film = Film()
    for step, x in enumerate([*range(40, 84, 4), *[84] * 60, *range(84, 150, 4)]):
        film.show((90, 40), (x, 44))
        if step % 5 == 0:
            film.detect(*[(90, 40)] * (abs(x - 90) > 12), (x, 44))
    assert film.corners == {1: near(90, 40), 2: near(148, 44)}


def test_what_has_long_stood_still_is_followed_when_it_sets_off():
    film = Film()
    for _ in range(3):
        film.wait_a_second((40, 40))
        film.detect((40, 40))
    for x in range(43, 80, 3):
        film.show((x, 40))
    assert film.corners == {1: near(79, 40)}


@pytest.mark.parametrize("gap", [20, 30, 40])
@pytest.mark.parametrize("speed", [4, 7])
def test_an_id_leaves_with_its_object_however_slow_the_detector(gap, speed):
    """One walks out on the right, and the next has come from below before the detector looks again."""
    film = Film()
    film.wait_a_second((150, 40))
    film.detect((150, 40))
    leaving, coming = (
        [(x, 40) for x in range(150, WIDTH + speed, speed)],
        [(150, y) for y in range(118, 60, -10)],
    )
    for corner in (leaving + coming + coming[-1:] * gap)[:gap]:
        film.show(corner)
    assert film.detect(corner) == [2] and film.tracker.ids == {2}


def test_a_late_detection_of_someone_who_has_left_since_starts_no_track():
    film = Film()
    for x in range(140, 230, 5):
        film.show((x, 40))
        if x == 145:
            film.detect((x, 40))
    assert film.detect((160, 40), frame=4) == [1] and film.tracker.ids == set()


def test_the_foot_of_someone_who_comes_from_below_does_not_rise_before_it_is_in_view():
    film = Film()
    film.show((90, 100))
    film.detect((90, 100))
    for y in range(98, 80, -2):
        film.show((90, y))
    assert film.tracker.boxes()[1].y_max == pytest.approx(1)


def test_a_wide_object_stays_while_a_narrow_one_slowly_passes_in_front():
    film, wide = Film(), Box(0.3, 0.35, 0.7, 0.65, 0.9)
    for step, x in enumerate(range(20, 160, 2)):
        film.show((x, 40))
        if step % 20 == 0:
            film.tracker.correct(film.frame, film.frame / 10, [wide], [])
        assert film.corners == {1: near(60, 42)}
