"""The interface that cuts a picture into a model's tiles, and the resizing that all tilings share."""

import math
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from engine.request import Grid, Picture, Pixels
from engine.vision.letterbox import Letterbox

_LOBES = 3  # of Pillow's Lanczos
_HALVED_FROM = 3  # times the wanted size


class Tiling(Protocol):
    """Cuts pictures for one model. Ingest workers unpickle and run it, so it must need no torch."""

    @property
    def max_bytes(self) -> int:
        """The size of the largest pixels that `cut` returns."""

    @property
    def enough(self) -> float:
        """The pixels along a side beyond which more add nothing, so that a picture may be decoded smaller."""

    def cut(self, pixels: Pixels) -> Picture:
        """Returns the picture as the model takes it."""


@dataclass(frozen=True)
class NoTiling:
    """For a model whose own processor resizes. It only bounds what is sent to that."""

    longest_edge: int = 1536

    @property
    def max_bytes(self) -> int:
        return self.longest_edge**2 * 3

    @property
    def enough(self) -> float:
        return self.longest_edge

    def cut(self, pixels: Pixels) -> Picture:
        scale = min(1.0, self.longest_edge / max(pixels.shape[:2]))
        height, width = (max(round(size * scale), 1) for size in pixels.shape[:2])
        return Picture(resize(pixels, height, width, exact=False))


@dataclass(frozen=True)
class SquareTiling:
    """Stretches a picture to one square. A long one keeps its shape, at its size in a `Letterbox`."""

    side: int

    @property
    def max_bytes(self) -> int:
        return self.side**2 * 3

    @property
    def enough(self) -> float:
        return self.side

    def cut(self, pixels: Pixels) -> Picture:
        letterbox = Letterbox.fit(pixels, self.side)
        height, width = letterbox.size if letterbox else (self.side, self.side)
        return Picture(resize(pixels, height, width, exact=False))


def squares(whole: Pixels, grid: Grid, side: int, stride: int) -> list[Pixels]:
    """Returns a grid's tiles, row by row, as views of `whole`."""
    return [whole[row * stride :, column * stride :][:side, :side] for row, column in np.ndindex(*grid)]


def resize(pixels: Pixels, height: int, width: int, exact: bool) -> Pixels:
    """Returns the pixels at this size. With `exact` it uses Lanczos, as the models' own processors do."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if exact:
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))
    # Lanczos's filter at the source's own pixels, and then cubic interpolation. That gives nearly the same
    # pixels in a quarter of the time. A far larger picture is first halved, to keep the filter short.
    rows, columns = (
        size >> (size // (_HALVED_FROM * wanted)).bit_length()
        for size, wanted in zip(pixels.shape[:2], (height, width), strict=True)
    )
    near = shrink(pixels, rows, columns)
    smooth = cv2.sepFilter2D(near, -1, _low_pass(columns / width), _low_pass(rows / height))
    return np.asarray(cv2.resize(smooth, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)


def _low_pass(ratio: float) -> NDArray[np.float32]:
    """Returns the taps of the Lanczos filter that removes what a side this many times shorter cannot hold."""
    reach = math.ceil(_LOBES * ratio) - 1 if ratio > 1 else 0
    places = np.arange(-reach, reach + 1) / ratio
    taps = np.sinc(places) * np.sinc(places / _LOBES)
    return np.asarray(taps / taps.sum(), np.float32)


def shrink(pixels: Pixels, height: int, width: int) -> Pixels:
    """Returns the pixels at a smaller size. It shrinks by halves, so that every pixel counts."""
    while pixels.shape[:2] != (height, width):
        size = (max(pixels.shape[1] // 2, width), max(pixels.shape[0] // 2, height))
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), np.uint8)
    return pixels
