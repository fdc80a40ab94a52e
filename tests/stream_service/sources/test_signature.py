"""What counts as news on a restless camera, and what does not."""

import cv2
import numpy as np
import pytest

from stream_service.soak.footage import JPEG
from stream_service.soak.scene import Scene, garden, paste
from stream_service.soak.visitors import drawn_visitors
from stream_service.sources.signature import SignatureMeter
from stream_service.sources.views import Crop, SignatureView
from tests.support.pictures import flat

SIZE, WHOLE = (320, 180), SignatureView(Crop(), 0)
GARDEN = garden(SIZE)


def signatures(images, view=WHOLE):
    meter = SignatureMeter()
    return [meter.measure(view, lambda _, image=image: image) for image in images]


def visited(image, height, left=220):
    figure = cv2.resize(drawn_visitors()[2], (height * 2 // 5, height), interpolation=cv2.INTER_AREA)
    paste(image := image.copy(), figure, left, 170 - height)
    return image


@pytest.mark.parametrize("motion", ["foliage", "rain", "exposure"])
def test_a_restless_scene_is_usual_and_someone_a_tenth_of_it_high_is_news(motion):
    scene = Scene([JPEG.make(GARDEN)], SIZE, 200, 10)
    images = [scene.draw(position, motion, None) for position in range(80)]
    *before, visit, after = signatures([*images[:-2], visited(images[-2], 18), images[-1]])
    assert sum(not signature.is_usual for signature in before[30:]) <= 2
    assert visit.adds_to(before[-1]) and visit.adds_to(after) and after.is_usual


def test_walking_is_no_news_and_a_second_walker_is():
    walk = [visited(GARDEN, 40, left) for left in range(20, 100, 2)]
    *_, earlier, now, second = signatures([GARDEN] * 12 + walk + [visited(walk[-1], 40)])
    assert not (now.is_usual or now.adds_to(earlier) or earlier.adds_to(now))
    assert second.adds_to(now)


def test_someone_who_stays_becomes_usual_and_is_then_seen_to_leave():
    *_, stayed, left = signatures([GARDEN] * 12 + [visited(GARDEN, 60)] * 40 + [GARDEN])
    assert stayed.is_usual and left.adds_to(stayed)


def test_a_light_that_is_switched_is_news_until_it_flickers():
    found = signatures([GARDEN] * 12 + [GARDEN // 2, GARDEN] * 30)
    assert found[12].adds_to(found[11]) and all(signature.is_usual for signature in found[-10:])


@pytest.mark.parametrize(("rotate", "is_news"), [(0, False), (180, True)])
def test_only_the_crop_counts(rotate, is_news):
    *_, before, now = signatures(
        [GARDEN] * 12 + [visited(GARDEN, 60)], SignatureView(Crop(x_max=0.5), 0, rotate)
    )
    assert now.adds_to(before) == is_news


def test_frames_of_any_shape_may_follow_each_other():
    shapes = [(1, 1), (1, 5000), (5000, 1), (2, 3), (48, 64)]
    found = signatures(flat(90, *shape) for shape in shapes for _ in range(12))
    assert all(np.isfinite(each.places).all() and not each.adds_to(found[0]) for each in found)
