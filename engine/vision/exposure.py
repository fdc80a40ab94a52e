"""Undoes a camera's small shifts of exposure and white balance, so that they do not count as change."""

import cv2
import numpy as np

from engine.request import Pixels
from engine.vision.changes import CELLS

# A level may shift by this share of itself and this many levels more. A larger shift is a change of light.
_MOST_SHARE, _MOST_LEVELS = 0.125, 6
_LEAST_CONTRAST = 32  # levels between dark and light. In a flatter scene their slope would be noise
_LEVELS, _CHANNELS = np.arange(256)[:, None], np.arange(3)


def exposure_table(before: Pixels, now: Pixels) -> Pixels | None:
    """Returns the table, [256, 1, 3], that brings one thumbnail's levels to those of an earlier one.

    It is None if the light has really changed. The table is a line through the median shifts of the dark and
    the light half of the picture, so an object that covers less than a quarter of it does not disturb it.
    """
    old, new = (pixels[1::CELLS, 1::CELLS].reshape(-1, 3).astype(np.int16) for pixels in (before, now))
    half, by_light = (len(old) + 1) // 2, old.argsort(0, kind="stable")
    halves = np.stack([by_light[:half], by_light[-half:]])  # [dark or light, half, 3]
    levels = old[halves[:, half // 2], _CHANNELS]  # [dark or light, 3], as is the next
    shifts = np.sort((old - new)[halves, _CHANNELS], 1)[:, half // 2]
    if (np.abs(shifts) > _MOST_SHARE * levels + _MOST_LEVELS).any():
        return None
    dark, light = levels - shifts
    slope = (shifts[1] - shifts[0]) / np.maximum(light - dark, _LEAST_CONTRAST)
    table: Pixels = np.rint(_LEVELS + shifts[0] + (_LEVELS - dark) * slope).clip(0, 255).astype(np.uint8)
    return table[:, None]


def corrected(pixels: Pixels, table: Pixels | None) -> Pixels:
    """Returns the pixels with their levels looked up in an exposure table, if there is one."""
    return pixels if table is None else np.asarray(cv2.LUT(pixels, table), np.uint8)
