"""Finds the point of an object that its query's zone and line judge."""

from collections.abc import Mapping
from typing import Any

from stream_service.queries.geometry import AT_EDGE, Line, Position, is_inside
from stream_service.queries.spec import Query

_MOST_RISE, _STEPS = 1 / 3, 24  # a share of the box's height, and the steps in which it is tried


def anchor_of(place: Mapping[str, Any], query: Query) -> Position:
    """Returns the position by which a box or a point is judged.

    A box that the picture cuts off below has no foot to judge, and few draw a zone or a line to the very
    edge. So its anchor rises until it is in the zone and beside the line, within the box's lowest third.
    """
    if "x" in place:
        return place["x"], place["y"]
    x, top, bottom = (place["x_min"] + place["x_max"]) / 2, place["y_min"], place["y_max"]
    if query.anchor == "center":
        return x, (top + bottom) / 2
    if bottom < (query.crop.y_max if query.crop else 1) - AT_EDGE:
        return x, bottom
    zone, lowest = query.zone, _lowest_beside(query.line)
    positions = [(x, bottom - (bottom - top) * _MOST_RISE * step / _STEPS) for step in range(_STEPS + 1)]
    inside = (position for position in positions if not zone or is_inside(position, zone))
    first = next(inside, positions[0])
    return first if first[1] <= lowest else next((each for each in inside if each[1] <= lowest), first)


def with_anchor(place: Mapping[str, Any], query: Query) -> dict[str, Any]:
    """Returns a box with its `anchor`, as events give it."""
    return {**place, "anchor": [round(value, 5) for value in anchor_of(place, query)]}


def _lowest_beside(line: Line | None) -> float:
    """Returns the y of a steep line's lower end. Objects cross any other line by going up or down."""
    if not line:
        return 1
    (x, y), (end_x, end_y) = line
    return max(y, end_y) if abs(end_y - y) > abs(end_x - x) else 1
