"""A made-up scene in which textured figures walk, with a stand-in detector for it."""

import numpy as np

from engine import Box

HEIGHT, WIDTH = 120, 200
SIDES = (20, 40)  # a figure's width and height

_TEXTURE = np.random.default_rng(0).integers(0, 200, (10, 5), np.uint8).repeat(4, 0).repeat(4, 1)
_FLOOR = (
    np.random.default_rng(1)
    .integers(40, 90, (HEIGHT // 4, WIDTH // 4, 1), np.uint8)
    .repeat(4, 0)
    .repeat(4, 1)
)


def scene(*corners):
    """Returns the scene with a figure's top left at each x and y. They are red and green in turn."""
    pixels = _FLOOR.repeat(3, 2)
    for number, (x, y) in enumerate(corners):
        figure = pixels[y : y + SIDES[1], x : x + SIDES[0]]  # the right and lower edges may cut it off
        figure[:] = np.roll(_TEXTURE, 4 * number, 0)[: figure.shape[0], : figure.shape[1], None]
        figure[..., number % 2] = 255
    return pixels


def box_at(x, y, score=0.9):
    return Box(x / WIDTH, y / HEIGHT, (x + SIDES[0]) / WIDTH, (y + SIDES[1]) / HEIGHT, score).clipped()


def find_figures(pixels):
    """Returns a box around the red figure and one around the green, in a picture of any size."""
    boxes = []
    for channel in (0, 1):
        is_figure = (pixels[..., channel] > 170) & (pixels[..., channel].astype(int) - pixels[..., 2] > 35)
        rows, columns = (np.nonzero(is_figure.mean(axis) > 0.03)[0] for axis in (1, 0))
        if len(rows) and len(columns):
            edges = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) / (pixels.shape[1::-1] * 2)
            boxes.append(Box(*edges.tolist(), 0.9))
    return tuple(boxes)


def to_and_fro(step=4):
    """Returns the frames in which one figure walks rightwards across the middle, and back."""
    places = list(range(40, 141, step))
    return [scene((x, 40)) for x in places + places[-2:0:-1]]
