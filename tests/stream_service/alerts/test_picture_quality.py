import cv2
import numpy as np
import pytest

from stream_service.alerts.picture_quality import Candidate, best_candidate
from stream_service.sources.views import Crop
from tests.support.pictures import encode, flat
from tests.support.walkers import box_at, scene


def jpeg(pixels):
    return encode(pixels, "JPEG", quality=95)


def seen(*corners, has_box=False, certainty=0.9, change=lambda pixels: pixels):
    places = [box_at(*corners[0])._asdict()] * has_box
    return Candidate(jpeg(change(scene(*corners))), places, certainty)


def best(*candidates, before=None, crop=None):
    return best_candidate(candidates, [jpeg(each) for each in before or [scene()]], crop or Crop())


@pytest.mark.parametrize("has_box", [False, True])
@pytest.mark.parametrize("way", [[(90, 110), (90, 95), (90, 60)], [(195, 40), (186, 40), (150, 40)]])
def test_a_whole_thing_beats_a_surer_part_and_a_larger_part_beats_a_smaller(way, has_box):
    sliver, half, whole = (
        seen(corner, has_box=has_box, certainty=certainty)
        for corner, certainty in zip(way, (0.99, 0.9, 0.6), strict=True)
    )
    assert best(sliver, whole, half) == 1
    assert best(sliver, half) == 1 and best(half, sliver) == 0


@pytest.mark.parametrize("has_box", [False, True])
def test_of_whole_things_the_sharper_and_the_surer_win(has_box):
    plain = seen((90, 40), has_box=has_box)
    assert best(seen((90, 40), has_box=has_box, change=lambda p: cv2.blur(p, (7, 1))), plain) == 1
    assert best(seen((90, 40), has_box=has_box, certainty=0.6), plain) == 1


def test_the_exposure_and_what_an_earlier_frame_showed_are_no_change():
    def brighter(pixels):
        return cv2.convertScaleAbs(pixels, alpha=1.6)

    half, whole = seen((90, 95)), seen((90, 60), certainty=0.6, change=brighter)
    assert best(half, whole) == 1
    assert best(half, whole, before=[scene(), scene((90, 95), (40, 90), (140, 90))]) == 1


def test_without_a_box_or_a_background_a_later_frame_wins_unless_it_is_blurred():
    early, late = seen((90, 100), certainty=0.95), seen((90, 60))
    blurred = seen((90, 60), change=lambda pixels: cv2.blur(pixels, (7, 7)))
    assert best_candidate([early, late, blurred], [], Crop()) == 1


def test_only_what_changes_in_the_crop_is_judged():
    passer_by_is_cut, visitor_is_cut = seen((30, 40), (150, 100)), seen((30, 90), (150, 40))
    assert best(visitor_is_cut, passer_by_is_cut, crop=Crop(x_max=0.5)) == 1
    assert best(passer_by_is_cut, visitor_is_cut, crop=Crop(x_min=0.5)) == 1


def test_any_sizes_and_boxes_give_a_choice():
    rng = np.random.default_rng(0)

    def image():
        return jpeg(flat(rng.integers(256), *rng.choice([1, 2, 30, 900], 2)))

    def place():
        (x_min, x_max), (y_min, y_max) = np.sort(rng.choice([-0.1, 0, 0.5, 0.501, 1, 1.1], (2, 2))).tolist()
        box = {"x_min": x_min, "y_min": y_min, "x_max": x_max, "y_max": y_max}
        return box if rng.random() < 0.8 else {"x": x_min, "y": y_min}

    with np.errstate(all="raise"):
        for _ in range(40):
            candidates = [Candidate(image(), [place() for _ in range(number)], None) for number in range(3)]
            assert 0 <= best_candidate(candidates, [image() for _ in range(rng.integers(3))], Crop()) < 3
