"""Cuts a picture into Moondream's tiles. This module imports no torch."""

import math
from dataclasses import dataclass

import numpy as np

from engine.request import Grid, Picture, Pixels
from engine.vision.tiling import resize, squares


@dataclass(frozen=True, kw_only=True)
class OverlapTiling:
    """Gives the overview first, and then tiles of detail that overlap by two margins."""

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
        overview = resize(pixels, self.side, self.side, self.exact)
        grid = self.grid(*pixels.shape[:2])
        if not self.detail or grid == (1, 1):  # the one tile of detail would be the overview again
            return Picture(overview[None], grid=Grid())
        stride = self.side - 2 * self.margin
        height, width = (count * stride + 2 * self.margin for count in grid)
        details = squares(resize(pixels, height, width, self.exact), grid, self.side, stride)
        return Picture(np.stack([overview, *details]), grid=grid)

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
