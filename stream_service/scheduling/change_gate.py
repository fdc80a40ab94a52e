"""The change gate: an answer stands while its query's pictures look as they did when it was given."""

from collections.abc import Sequence
from typing import NamedTuple

from engine import Picture, Result
from engine.request import Pixels
from engine.vision.changes import patch_changes, thumbnail

LONGEST_S = 10.0
_PATCHES = 32  # along a side


def thumbnails(pictures: Sequence[Picture]) -> list[Pixels]:
    """One for each tile, so that the gate sees as finely as the model."""
    tiles = (tile for picture in pictures for tile in (picture.pixels if picture.grid else [picture.pixels]))
    return [thumbnail(tile, _PATCHES) for tile in tiles]


class Answered(NamedTuple):
    moment: float
    thumbnails: list[Pixels]
    result: Result

    def stands(self, moment: float, now: list[Pixels]) -> bool:
        """Against the answered frame and not the last one, so that a slow change adds up."""
        if not (0 <= moment - self.moment < LONGEST_S and len(now) == len(self.thumbnails)):
            return False
        return not any(patch_changes(*pair).any() for pair in zip(self.thumbnails, now, strict=True))
