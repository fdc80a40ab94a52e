"""The areas and overlaps of boxes."""

from engine.events import Box

SAME_OBJECT_OVERLAP = 0.4


def area(box: Box) -> float:
    return max(box.x_max - box.x_min, 0) * max(box.y_max - box.y_min, 0)


def intersection(a: Box, b: Box) -> Box:
    """Returns the part of `a` that lies in `b`, with the score of `a`. If there is none, its area is 0."""
    return Box(
        max(a.x_min, b.x_min), max(a.y_min, b.y_min), min(a.x_max, b.x_max), min(a.y_max, b.y_max), a.score
    )


def overlap(a: Box, b: Box) -> float:
    """Returns the intersection over the union."""
    shared = area(intersection(a, b))
    return shared and shared / (area(a) + area(b) - shared)


def score_of(box: Box) -> float:
    return box.score or 0.0
