"""The interface that cuts a picture into a model's tiles, and the resizing that all tilings share."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from PIL import Image

from engine.request import Grid, Picture, Pixels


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
    """A detector's tiling. Its own processor resizes, so this only bounds what is sent to it."""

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


def squares(whole: Pixels, grid: Grid, side: int, stride: int) -> list[Pixels]:
    """Returns a grid's tiles, row by row, as views of `whole`."""
    return [whole[row * stride :, column * stride :][:side, :side] for row, column in np.ndindex(*grid)]


def resize(pixels: Pixels, height: int, width: int, exact: bool) -> Pixels:
    """Returns the pixels at this size. With `exact` it uses Lanczos, as the models' own processors do."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if exact:
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))
    # A side that must shrink goes to twice its size and is halved. That is nearer to Lanczos than area
    # averaging at an odd ratio, and faster.
    sizes = list(zip(pixels.shape[:2], (height, width), strict=True))
    rows, columns = (2 * wanted if size > wanted else wanted for size, wanted in sizes)
    near = shrink(pixels, min(len(pixels), 2 * rows), min(pixels.shape[1], 2 * columns))
    doubled = cv2.resize(near, (columns, rows), interpolation=cv2.INTER_CUBIC)
    return shrink(np.asarray(doubled, np.uint8), height, width)


def shrink(pixels: Pixels, height: int, width: int) -> Pixels:
    """Returns the pixels at a smaller size. It shrinks by halves, so that every pixel counts."""
    while pixels.shape[:2] != (height, width):
        size = (max(pixels.shape[1] // 2, width), max(pixels.shape[0] // 2, height))
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), np.uint8)
    return pixels
