"""Measures how a stream's picture moves from frame to frame, as sparse optical flow."""

import math
import threading
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from engine.request import Pixels
from engine.vision.tiling import shrink
from stream_service.sources.views import rotate_pixels

Floats = NDArray[np.float32]

MOST_POINTS = 400
ENOUGH = 270  # pixels along the shorter side, so a JPEG may be decoded smaller

_PIXELS = 130_000  # of the grey picture in which flow is measured: 480 by 270
_SPACING = 3  # between points, in those pixels, unless that would give over `MOST_POINTS`
_LEAST_CHANGE = 8  # grey levels; less is noise
_MOST_ERROR = 1.0  # pixels between a point and where the flow back puts it
_WINDOW, _LEVELS = (9, 9), 3
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)


class Motion(NamedTuple):
    """The points that moved between two frames, in pixels of a picture of `size`. All else stood still."""

    points: Floats  # [points, 2]: x and y in the earlier frame
    shifts: Floats  # [points, 2]
    size: tuple[int, int]  # width and height
    spacing: int = _SPACING  # each point stands for a square with this side


class MotionMeter:
    """Remembers one small grey frame, and measures the next against it. `measure` blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._previous: Pixels | None = None

    def measure(self, pixels: Pixels, rotate: int = 0) -> Motion:
        grey = rotate_pixels(_small_grey(pixels), rotate)
        with self._lock:
            previous, self._previous = self._previous, grey
        return _flow(grey if previous is None or previous.shape != grey.shape else previous, grey)


def _small_grey(pixels: Pixels) -> Pixels:
    scale = min(1.0, math.sqrt(_PIXELS / (pixels.shape[0] * pixels.shape[1])))
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    return shrink(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8), height, width)


def _flow(before: Pixels, after: Pixels) -> Motion:
    """Follows a grid of points, where the picture has changed. A still scene therefore costs little."""
    size = (after.shape[1], after.shape[0])
    changed = cv2.blur(cv2.absdiff(before, after), (3, 3)) >= _LEAST_CHANGE
    spacing = max(_SPACING, math.ceil(math.sqrt(np.count_nonzero(changed) / MOST_POINTS)))
    rows, columns = np.nonzero(changed[spacing // 2 :: spacing, spacing // 2 :: spacing])
    points = (np.stack([columns, rows], 1)[:MOST_POINTS] * spacing + spacing // 2).astype(np.float32)
    if not len(points):
        return Motion(points, points, size)
    ends, is_found = _follow(before, after, points)
    back, is_found_back = _follow(after, before, ends)
    is_good = is_found & is_found_back & (np.abs(back - points).max(1) <= _MOST_ERROR)
    return Motion(points[is_good], (ends - points)[is_good], size, spacing)


def _follow(before: Pixels, after: Pixels, points: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, points, np.empty_like(points), winSize=_WINDOW, maxLevel=_LEVELS, criteria=_STOP
    )
    return np.asarray(ends, np.float32), status.ravel() == 1
