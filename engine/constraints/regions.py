"""Reads boxes and points from a model that has a region head."""

from collections.abc import Collection
from typing import Any

from engine.constraints.base import Constraint, SampleOutput
from engine.constraints.masks import Mask, mask_of
from engine.events import Box, Point
from engine.models.base import RegionHead


def region_masks(head: RegionHead, end_tokens: Collection[int], vocab: int) -> list[Mask]:
    """Returns three masks: for an x or the end, for a y, and for a size."""
    allowed = [[head.coordinate_token, *end_tokens], [head.coordinate_token], [head.size_token]]
    return [mask_of(tokens, vocab) for tokens in allowed]


class RegionConstraint(Constraint):
    """Makes the model give an x, a y and, for a box, a size for each object, and collects their values."""

    spatial = True

    def __init__(self, masks: list[Mask], *, boxes: bool) -> None:
        self.tokens_each = 3 if boxes else 2
        self._masks = masks
        self._boxes = boxes
        self._values: list[SampleOutput] = []

    def mask(self) -> Mask:
        return self._masks[len(self._values) % self.tokens_each]

    def advance(self, token: int, sampled: SampleOutput) -> None:
        self._values.append(sampled)

    def findings(self) -> dict[str, Any]:
        objects = zip(*[iter(self._values)] * self.tokens_each, strict=False)  # whole ones only
        if self._boxes:
            return {"boxes": tuple(_box(x.first, y.first, size.first, size.second) for x, y, size in objects)}
        return {"points": tuple(Point(x.first, y.first) for x, y in objects)}


def _box(x: float, y: float, width: float, height: float) -> Box:
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2).clipped()
