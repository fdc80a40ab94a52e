"""Cuts a picture into the squares that a model sees. Free of torch, so ingest can run it."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from PIL import Image

from engine.request import Grid, Picture, Pixels


class Tiling(Protocol):
    @property
    def max_bytes(self) -> int:
        """Of the pixels that `cut` returns."""

    @property
    def enough(self) -> float:
        """The pixels along a side beyond which more add nothing, so that a picture may be decoded smaller."""

    def cut(self, pixels: Pixels) -> Picture: ...


@dataclass(frozen=True)
class NoTiling:
    """For a detector, whose own processor resizes: this only bounds what is sent to it."""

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
    return [whole[row * stride :, column * stride :][:side, :side] for row, column in np.ndindex(*grid)]


def resize(pixels: Pixels, height: int, width: int, exact: bool) -> Pixels:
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
    """By halves, so that every pixel counts."""
    while pixels.shape[:2] != (height, width):
        size = (max(pixels.shape[1] // 2, width), max(pixels.shape[0] // 2, height))
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), np.uint8)
    return pixels
