"""Which parts of a picture have changed. Free of torch, so that the service's change gate can ask too."""

import cv2
import numpy as np
from numpy.typing import NDArray

from engine.request import Pixels
from engine.tiling import shrink

CELLS = 4  # along a patch's side. Averaging a cell's pixels takes out most of a sensor's noise
_MEAN_LEVELS = 2.5  # over a patch: a change of light, or a faint edge that moves
_PEAK_LEVELS = 12  # in one cell: a small object


def thumbnail(pixels: Pixels, patches: int) -> Pixels:
    """[height, width, 3] -> [patches * CELLS, patches * CELLS, 3]"""
    return shrink(pixels, patches * CELLS, patches * CELLS)


def patch_changes(before: Pixels, now: Pixels) -> NDArray[np.float64]:
    """Two thumbnails -> [patches * patches]: each one's mean change in levels, or 0 if it is slight."""
    patches = len(now) // CELLS
    difference = cv2.absdiff(before, now).reshape(patches, CELLS, -1)
    peak = difference.max(1).reshape(patches * patches, -1).max(1)
    mean = difference.sum(1, np.uint16).reshape(patches * patches, -1).sum(1) / (CELLS * CELLS * 3)
    return np.where((peak > _PEAK_LEVELS) | (mean > _MEAN_LEVELS), mean, 0.0)
