"""Cuts a picture into the squares that a model sees. Free of torch, so ingest can run it."""

import math
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from engine.request import Grid, Picture, Pixels


class Tiling(Protocol):
    @property
    def max_bytes(self) -> int:
        """Of the pixels that `cut` returns."""

    @property
    def enough(self) -> float:
        """The pixels along a side beyond which more add nothing, so that a picture may be decoded smaller."""

    def cut(self, pixels: Pixels) -> Picture: ...


def check_pixels(pixels: object) -> Pixels:
    if not isinstance(pixels, np.ndarray):
        raise ValueError(f"a picture must be a NumPy array, not {type(pixels).__name__}")
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise ValueError(
            f"a picture must be uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    return pixels


@dataclass(frozen=True, kw_only=True)
class SmolTiling:
    """SmolVLM's: the picture is scaled to `longest_edge` and to whole tiles. The overview comes last."""

    side: int = 512
    longest_edge: int = 2048
    exact: bool = False
    detail: bool = False

    @property
    def max_bytes(self) -> int:
        return (1 + self.detail * math.ceil(self.longest_edge / self.side) ** 2) * self.side**2 * 3

    @property
    def enough(self) -> float:
        return math.inf if self.exact else self.longest_edge if self.detail else self.side

    def cut(self, pixels: Pixels) -> Picture:
        side = self.side
        if pixels.shape[:2] == (side, side) and not self.detail:
            return Picture(pixels[None], grid=Grid())
        height, width = self._first_size(*pixels.shape[:2])
        if self.exact:
            pixels = _resize(pixels, height, width, exact=True)
        grid = self._grid(height, width)
        if not self.detail or grid == (1, 1):
            return Picture(_resize(pixels, side, side, self.exact)[None], grid=Grid())
        whole = _resize(pixels, grid.rows * side, grid.columns * side, self.exact)
        overview = _resize(whole, side, side, self.exact)
        return Picture(np.stack([*_squares(whole, grid, side, side), overview]), grid=grid)

    def _first_size(self, height: int, width: int) -> tuple[int, int]:
        edge, aspect = self.longest_edge, width / height
        other = int(edge / aspect if width >= height else edge * aspect)
        other = max(other + other % 2, 1)
        return (other, edge) if width >= height else (edge, other)

    def _grid(self, height: int, width: int) -> Grid:
        along, aspect = math.ceil(max(height, width) / self.side), width / height
        other = int(along * self.side / aspect if width >= height else along * self.side * aspect)
        across = max(math.ceil(other / self.side), 1)
        return Grid(across, along) if width >= height else Grid(along, across)


@dataclass(frozen=True, kw_only=True)
class OverlapTiling:
    """Moondream's: the overview comes first, and then tiles that overlap by two margins."""

    side: int
    margin: int
    max_tiles: int
    exact: bool = False
    detail: bool = False

    @property
    def max_bytes(self) -> int:
        return (1 + self.detail * self.max_tiles) * self.side**2 * 3

    @property
    def enough(self) -> float:
        return math.inf if self.exact or self.detail else self.side  # its grid goes by the full size

    def cut(self, pixels: Pixels) -> Picture:
        overview = _resize(pixels, self.side, self.side, self.exact)
        grid = self.grid(*pixels.shape[:2])
        if not self.detail or grid == (1, 1):  # the one tile of detail would be the overview again
            return Picture(overview[None], grid=Grid())
        stride = self.side - 2 * self.margin
        height, width = (count * stride + 2 * self.margin for count in grid)
        squares = _squares(_resize(pixels, height, width, self.exact), grid, self.side, stride)
        return Picture(np.stack([overview, *squares]), grid=grid)

    def grid(self, height: int, width: int) -> Grid:
        if min(height, width) <= self.side:
            return Grid(1, 1)
        most, stride = self.max_tiles, self.side - 2 * self.margin
        height, width = height - 2 * self.margin, width - 2 * self.margin
        rows, columns = math.ceil(height / stride), math.ceil(width / stride)
        if rows * columns > most:
            shrink = math.sqrt(most / (rows * columns))
            rows, columns = int(rows * shrink), int(columns * shrink)
        else:
            rows = max(rows, int(math.sqrt(most * height / width)))
            columns = max(columns, int(math.sqrt(most * width / height)))
            if rows * columns > most:
                rows, columns = (rows, most // rows) if columns > rows else (most // columns, columns)
        # The published rule has no upper bound, and gives a long strip more tiles than a step holds.
        return Grid(*(min(max(count, 1), most) for count in (rows, columns)))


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
        return Picture(_resize(pixels, height, width, exact=False))


def _squares(whole: Pixels, grid: Grid, side: int, stride: int) -> list[Pixels]:
    return [whole[row * stride :, column * stride :][:side, :side] for row, column in np.ndindex(*grid)]


def _resize(pixels: Pixels, height: int, width: int, exact: bool) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    if exact:
        from PIL import Image  # only exact resizing needs Pillow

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
