"""Fits a picture to Qwen3-VL's budget of image tokens, as one tile. This module imports no torch."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from engine.request import Grid, Picture, Pixels
from engine.vision.tiling import resize


@dataclass(frozen=True, kw_only=True)
class BudgetTiling:
    """Keeps a picture's shape, in whole image tokens, and no more of them than a square of `side` has."""

    side: int  # in pixels
    token_side: int  # in pixels
    least_pixels: int = 0  # with `exact`, a smaller picture is scaled up to these
    exact: bool = False

    @property
    def max_bytes(self) -> int:
        return self.side**2 * 3

    @property
    def enough(self) -> float:
        return math.inf if self.exact else self.side

    def cut(self, pixels: Pixels) -> Picture:
        height, width = (count * self.token_side for count in self.tokens(*pixels.shape[:2]))
        if self.exact:
            tile = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))
        else:
            tile = resize(pixels, height, width, exact=False)
        return Picture(tile[None], grid=Grid())

    def tokens(self, height: int, width: int) -> Grid:
        """Returns the rows and columns of image tokens for a picture of that many pixels.

        They go by its shape alone, so a stream keeps its grid, and with it all that is reused, when a sender
        lowers its resolution or a frame is decoded smaller. With `exact` they follow the model's processor.
        """
        most, (short, long) = (self.side // self.token_side) ** 2, sorted((height, width))
        if self.exact:
            across, along = self._own_counts(short, long)
        else:
            across = max(round(math.sqrt(most * short / long)), 1)
            along = round(across * long / short)
        along = min(along, most // across)
        return Grid(across, along) if height <= width else Grid(along, across)

    def _own_counts(self, short: int, long: int) -> list[int]:
        counts = [round(size / self.token_side) for size in (short, long)]
        area = math.prod(counts) * self.token_side**2
        if area > self.side**2:
            shrink = math.sqrt(short * long / self.side**2)
            counts = [math.floor(size / shrink / self.token_side) for size in (short, long)]
        elif area < self.least_pixels:
            grow = math.sqrt(self.least_pixels / (short * long))
            counts = [math.ceil(size * grow / self.token_side) for size in (short, long)]
        return [max(count, 1) for count in counts]
