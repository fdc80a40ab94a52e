import random

import cv2
import numpy as np
import pytest

from engine import Box
from engine.vision.letterbox import Letterbox
from engine.vision.tiling import SquareTiling

SIDE = 256


def white_boxes(square):
    """A faultless detector of white rectangles."""
    _, _, stats, _ = cv2.connectedComponentsWithStats((square[..., 0] > 160).view(np.uint8))
    return [Box(*np.array([x, y, x + w, y + h]) / SIDE, random.random()) for x, y, w, h, _ in stats[1:]]


def test_each_object_comes_back_once_and_in_its_place_even_across_strips():
    random.seed(0)
    for _ in range(150):
        length, is_tall = round(40 * 2.1 * 15 ** random.random()), random.random() < 0.5
        pixels, expected = np.zeros((40, length, 3), np.uint8), []
        edges = sorted(random.sample(range(0, length, 20), 4))
        for left, right in (edges[:2], edges[2:]):
            pixels[8:32, left:right] = 255
            along = (left / length, right / length)
            expected.append((0.2, along[0], 0.8, along[1]) if is_tall else (along[0], 0.2, along[1], 0.8))
        pixels = np.ascontiguousarray(pixels.swapaxes(0, 1)) if is_tall else pixels
        letterbox = Letterbox.fit(pixels, SIDE)
        square = letterbox.draw(cv2.resize(pixels, letterbox.size[::-1], interpolation=cv2.INTER_NEAREST))
        found = letterbox.in_picture(white_boxes(square))
        assert [box.score for box in found] == sorted((box.score for box in found), reverse=True)
        in_order = sorted((box[:4] for box in found), key=lambda box: box[is_tall])
        slack = np.array([0.03, 2 / length] * 2 if is_tall else [2 / length, 0.03] * 2)
        assert len(found) == 2 and (np.abs(np.subtract(in_order, expected)) <= slack).all()


def test_a_cut_picture_fits_its_buffer_and_keeps_its_layout():
    rng, tiling = random.Random(0), SquareTiling(SIDE)
    for _ in range(200):
        pixels = np.zeros((*(round(900 ** rng.random()) for _ in range(2)), 3), np.uint8)
        cut = tiling.cut(pixels).pixels
        assert cut.size <= tiling.max_bytes and Letterbox.fit(cut, SIDE) == Letterbox.fit(pixels, SIDE)


@pytest.mark.parametrize("shape", [(480, 640), (720, 1280), (1280, 720), (216, 410)], ids=str)
def test_ordinary_shapes_fill_the_square(shape):
    assert SquareTiling(SIDE).cut(np.zeros((*shape, 3), np.uint8)).pixels.shape == (SIDE, SIDE, 3)


def test_a_box_of_the_padding_or_of_the_whole_square_is_dropped():
    letterbox = Letterbox.fit(np.zeros((10, 40, 3), np.uint8), SIDE)
    boxes = [Box(0, 0, 1, 1, 0.9), Box(0, 0.25, 1, 1, 0.8), Box(0.5, 0, 0.75, 0.3, 0.7)]
    assert letterbox.in_picture(boxes) == [Box(0.5, 0, 0.75, 1, 0.7)]
