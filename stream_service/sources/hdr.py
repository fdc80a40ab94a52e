"""Maps HDR video, as phones record it, to the ordinary range that models and viewers expect.

The curves are those of ITU-R BT.2100. FFmpeg can do this too, but takes seconds to build its table.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from engine.request import Pixels

TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)  # HLG and PQ

_WHITE_NITS = 203  # a white sheet of paper, by ITU-R BT.2408
_KNEE = 0.75  # light above this share of white is compressed, so that highlights keep some detail
_TABLE_SIDE = 52  # every fifth of the 256 levels
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT709_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
Colours = NDArray[np.floating]  # [..., 3]


def to_standard_range(pixels: Pixels, transfer: int) -> Pixels:
    """Returns BT.709 pixels for BT.2020 ones that are coded with one of `TRANSFERS`."""
    return np.asarray(Image.fromarray(pixels).filter(_table(transfer)))


@cache
def _table(transfer: int) -> ImageFilter.Color3DLUT:
    levels = np.linspace(0, 1, _TABLE_SIDE)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    signal = np.stack([red, green, blue], axis=-1)
    nits = _pq_nits(signal) if transfer == ColorTrc.SMPTE2084 else _hlg_nits(signal)
    light = (nits / _WHITE_NITS @ _BT709_FROM_BT2020.T).clip(0)
    light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh((light - _KNEE).clip(0) / (1 - _KNEE))
    return ImageFilter.Color3DLUT(_TABLE_SIDE, (light ** (1 / 2.4)).astype(np.float32))


def _hlg_nits(signal: Colours) -> Colours:
    """Returns the light that a display of 1,000 nits gives for an HLG signal."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.559911) / 0.178833) + 0.284669) / 12)
    return np.asarray(1000 * scene * (scene @ _LUMINANCE)[..., None] ** 0.2)


def _pq_nits(signal: Colours) -> Colours:
    root = signal ** (1 / 78.84375)
    share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return np.asarray(10_000 * share)
