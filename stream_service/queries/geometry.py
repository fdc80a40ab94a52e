"""Zones and lines: checking them as users write them, and judging positions against a zone."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Literal

Anchor = Literal["bottom", "center"]
Position = tuple[float, float]  # x and y, in fractions of the frame from its top left
Line = Sequence[Position]  # its start and its end
Zone = Sequence[Position]  # its corners, in order

MOST_CORNERS = 64
AT_EDGE = 0.025  # a box that ends this near the image's edge is taken to be cut off by it
_SHORTEST_LINE, _SMALLEST_AREA = 1e-3, 1e-6
_JUST_INSIDE = 1e-6


def check_line(line: Line) -> None:
    """Raises ValueError unless these are the two ends of a line."""
    if len(line) != 2:
        raise ValueError(f"a line is two points, as [[0, 0.5], [1, 0.5]], and this has {len(line)}")
    _check_fractions(line)
    if math.dist(*line) < _SHORTEST_LINE:
        raise ValueError("the line has no length: its two points must differ")


def check_zone(zone: Zone, noun: str = "zone") -> None:
    """Raises ValueError unless these are the corners of a polygon. The first may be repeated at the end."""
    _check_fractions(zone)
    corners = [corner for corner, following in _sides(zone) if corner != following]
    if len(corners) < 3:
        hint = "; for a rectangle, give all four corners" * (len(corners) == 2)
        raise ValueError(f"a {noun} needs at least three different points, and this has {len(corners)}{hint}")
    for (a, b), (c, d) in combinations(_sides(corners), 2):
        if _turn(a, b, c) * _turn(a, b, d) < 0 and _turn(c, d, a) * _turn(c, d, b) < 0:
            raise ValueError(
                f"the {noun} crosses itself after {list(a)}: list its corners in order around it"
            )
    if abs(sum(_turn((0, 0), a, b) for a, b in _sides(corners))) / 2 < _SMALLEST_AREA:
        raise ValueError(f"the {noun} has no area: its points are in one line, or it crosses itself")


def is_inside(position: Position, zone: Zone) -> bool:
    """Returns whether a position is in a zone. One on the frame's edge is in a zone that reaches it."""
    x, y = (min(max(value, _JUST_INSIDE), 1 - _JUST_INSIDE) for value in position)
    sides_to_the_right = sum(
        (a[1] > y) != (b[1] > y) and x < a[0] + (y - a[1]) * (b[0] - a[0]) / (b[1] - a[1])
        for a, b in _sides(zone)
    )
    return sides_to_the_right % 2 == 1


def _check_fractions(positions: Sequence[Position]) -> None:
    for position in positions:
        if not all(0 <= value <= 1 for value in position):
            raise ValueError(
                f"the point [{position[0]:g}, {position[1]:g}] is outside the frame: give fractions "
                "from 0 to 1, not pixels (divide x by the frame's width, and y by its height)"
            )


def _sides(corners: Zone) -> list[tuple[Position, Position]]:
    return list(zip(corners, [*corners[1:], *corners[:1]], strict=True))


def _turn(a: Position, b: Position, c: Position) -> float:
    """Returns twice the triangle's area, with a sign for the way that it turns."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
