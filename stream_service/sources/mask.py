"""A privacy mask: polygons that are painted grey."""

import cv2
import numpy as np

from engine.request import Pixels

Polygon = tuple[tuple[float, float], ...]  # its corners, in fractions of the picture from its top left
Mask = tuple[Polygon, ...]

_GREY = (128, 128, 128)
_MARGIN = 3  # pixels around a polygon, since codecs share a colour among neighbouring pixels
_DIGITS = 9  # so that four quarter turns give the same numbers again


def painted(pixels: Pixels, mask: Mask) -> Pixels:
    """Returns a copy with the mask painted on it, or without a mask the pixels themselves."""
    if not mask:
        return pixels
    pixels = np.array(pixels, order="C")
    height, width = pixels.shape[:2]
    for polygon in mask:  # one at a time, or OpenCV would leave a hole where two overlap
        corners = np.rint(np.array(polygon) * (width, height) - 0.5).astype(np.int32)
        cv2.fillPoly(pixels, [corners], _GREY)
        cv2.polylines(pixels, [corners], isClosed=True, color=_GREY, thickness=2 * _MARGIN)
    return pixels


def as_mask(polygons: list[list[list[float]]]) -> Mask:
    """Returns a mask that was stored as JSON."""
    return tuple(tuple((x, y) for x, y in polygon) for polygon in polygons)


def as_lists(mask: Mask) -> list[list[list[float]]]:
    """Returns the mask as JSON has it."""
    return [[list(corner) for corner in polygon] for polygon in mask]


def turned(mask: Mask, degrees: int) -> Mask:
    """Returns the mask that hides the same things in a picture that is turned clockwise by right angles."""
    for _ in range(degrees % 360 // 90):
        mask = tuple(tuple((round(1 - y, _DIGITS), x) for x, y in polygon) for polygon in mask)
    return mask
