"""The change gate: an answer is repeated while its query's images look as they did at the time."""

from collections.abc import Sequence
from typing import NamedTuple

from engine import Picture, Result
from engine.request import Pixels
from engine.vision.changes import patch_changes, thumbnail

LONGEST_S = 10.0
_PATCHES = 32  # along a side


def thumbnails(images: Sequence[Picture]) -> list[Pixels]:
    """Returns a thumbnail of each tile, so that the gate sees as finely as the model."""
    tiles = (tile for image in images for tile in (image.pixels if image.grid else [image.pixels]))
    return [thumbnail(tile, _PATCHES) for tile in tiles]


class GatedAnswer(NamedTuple):
    """An answer, with thumbnails of the images that it was given for."""

    moment: float
    thumbnails: list[Pixels]
    result: Result

    def stands(self, moment: float, now: list[Pixels]) -> bool:
        """Whether these images look like the answered ones. A slow change adds up against those."""
        if not (0 <= moment - self.moment < LONGEST_S and len(now) == len(self.thumbnails)):
            return False
        return not any(patch_changes(*pair).any() for pair in zip(self.thumbnails, now, strict=True))
