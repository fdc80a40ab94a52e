"""Fits a long picture into a detector's square without stretching it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from engine.events import Box
from engine.request import Pixels
from engine.vision.boxes import SAME_OBJECT_OVERLAP, area, intersection, overlap, score_of

# These are ratios of a picture's long side to its short one.
_MOST_STRETCHED_RATIO = 2.0  # stretched further, objects are too thin to be found
_MOST_UNFOLDED_RATIO = 5.0  # in a longer strip, they are too small
_MOST_STRIPS = 8
_PADDING_LEVEL = 128
_LEAST_IN_STRIP = 0.6  # of a box's area. Any other box is of the padding, or of several strips


class Strip(NamedTuple):
    """A part of a long picture, in pixels."""

    start: int  # along the picture
    length: int
    offset: int  # across the square


@dataclass(frozen=True)
class Letterbox:
    """A long picture's place in a square, which is padded with grey.

    A very long picture is folded into strips that lie side by side, like lines of text. They overlap by at
    least their thickness, so an object that is no longer than that is whole in one of them.
    """

    side: int
    length: int
    thickness: int
    is_tall: bool
    strips: tuple[Strip, ...]

    @classmethod
    def fit(cls, pixels: Pixels, side: int, *, stretches: bool = True) -> Self | None:
        """Returns the layout that shows a picture largest, or None if the detector can take it as it is.

        `stretches` says that the detector would stretch the picture to its own shape.
        """
        height, width = pixels.shape[:2]
        short, long = sorted((height, width))
        is_folded = long > _MOST_UNFOLDED_RATIO * short
        if not (is_folded or (stretches and long > _MOST_STRETCHED_RATIO * short)):
            return None

        def thickness_in(count: int) -> int:
            return min(side // count, side * count * short // (long + (count - 1) * short))

        count = max(range(_MOST_STRIPS, 0, -1), key=thickness_in) if is_folded else 1
        thickness = max(thickness_in(count), 1)
        # Rounding up gives a picture that already has this size the same layout again.
        length = min(math.ceil(thickness * long / short), count * (side - thickness) + thickness)
        shown = min(length, side)
        starts = np.linspace(0, length - shown, count).round().astype(int).tolist()
        strips = tuple(Strip(start, shown, row * (side // count)) for row, start in enumerate(starts))
        return cls(side, length, thickness, height > width, strips)

    @property
    def size(self) -> tuple[int, int]:
        """The picture's height and width in the square."""
        return (self.length, self.thickness) if self.is_tall else (self.thickness, self.length)

    @property
    def strip_area(self) -> float:
        """The share of the square that one strip covers."""
        return self.strips[0].length * self.thickness / self.side**2

    def draw(self, pixels: Pixels) -> Pixels:
        """Returns the square, given the picture at `size`."""
        square = np.full((self.side, self.side, 3), _PADDING_LEVEL, np.uint8)
        source, target = (each.swapaxes(0, 1) if self.is_tall else each for each in (pixels, square))
        for start, length, offset in self.strips:
            target[offset : offset + self.thickness, :length] = source[:, start : start + length]
        return square

    def in_picture(self, boxes: list[Box]) -> list[Box]:
        """Converts boxes from the square to the picture, with one for each object, the best first."""
        lying = [self._turned(box) for box in boxes]
        found: list[Box] = []
        last_end = 0.0
        for strip in self.strips:
            shared = Box(strip.start / self.length, 0, last_end, 1)
            found = _joined(found, self._in_strip(lying, strip), shared)
            last_end = (strip.start + strip.length) / self.length
        return sorted(map(self._turned, found), key=score_of, reverse=True)

    def _turned(self, box: Box) -> Box:
        """Swaps a tall picture's axes, so that x runs along the strips."""
        return Box(box.y_min, box.x_min, box.y_max, box.x_max, box.score) if self.is_tall else box

    def _in_strip(self, boxes: list[Box], strip: Strip) -> list[Box]:
        """Returns the boxes that are of a strip, in fractions of the whole picture."""
        side, (start, length, offset) = self.side, strip
        place = Box(0, offset / side, length / side, (offset + self.thickness) / side)
        return [
            Box(
                (start + part.x_min * side) / self.length,
                (part.y_min * side - offset) / self.thickness,
                (start + part.x_max * side) / self.length,
                (part.y_max * side - offset) / self.thickness,
                box.score,
            ).clipped()
            for box in boxes
            if area(part := intersection(box, place)) > _LEAST_IN_STRIP * area(box)
        ]


def _joined(earlier: list[Box], later: list[Box], shared: Box) -> list[Box]:
    """Returns two strips' boxes together. Two that agree in the part that both strips show become one."""
    joined, unmatched = [], list(later)
    for box in earlier:
        overlaps = [overlap(intersection(box, shared), intersection(other, shared)) for other in unmatched]
        if max(overlaps, default=0) < SAME_OBJECT_OVERLAP:
            joined.append(box)
            continue
        twin = unmatched.pop(overlaps.index(max(overlaps)))
        best = max(box, twin, key=score_of)
        first = box if box.x_min < shared.x_min else best
        last = twin if twin.x_max > shared.x_max else best
        joined.append(best._replace(x_min=first.x_min, x_max=last.x_max))
    return joined + unmatched
