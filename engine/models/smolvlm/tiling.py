"""Cuts a picture into SmolVLM's tiles. This module imports no torch."""

import math
from dataclasses import dataclass

import numpy as np

from engine.request import Grid, Picture, Pixels
from engine.vision.tiling import resize, squares


@dataclass(frozen=True, kw_only=True)
class SmolTiling:
    """Scales a picture to `longest_edge` and then to whole tiles. The overview comes last."""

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
            pixels = resize(pixels, height, width, exact=True)
        grid = self._grid(height, width)
        if not self.detail or grid == (1, 1):
            return Picture(resize(pixels, side, side, self.exact)[None], grid=Grid())
        whole = resize(pixels, grid.rows * side, grid.columns * side, self.exact)
        overview = resize(whole, side, side, self.exact)
        return Picture(np.stack([*squares(whole, grid, side, side), overview]), grid=grid)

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
