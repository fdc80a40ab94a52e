"""Rotary positions of three parts, time, row and column, for the families whose pictures keep their plane."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from engine.loop.sequence import ImageSpan


def planar_positions(length: int, images: Iterable[ImageSpan]) -> tuple[NDArray[np.int64], int]:
    """Returns a prefix's positions, [length, 3], and how far those after it are behind their columns.

    Text has three equal parts. A picture's tokens share one time, to which each adds its row and its column.
    The text after it goes on from the largest, so a picture takes as many positions as its longer side.
    """
    positions, lag = np.arange(length).repeat(3).reshape(length, 3), 0
    for image in images:
        end, saved = image.position + image.length, image.length - max(image.tokens)
        positions[image.position : end] = (
            image.position - lag + np.indices((1, *image.tokens)).reshape(3, -1).T
        )
        positions[end:] -= saved
        lag += saved
    return positions, lag
