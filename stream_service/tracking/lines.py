"""Decides when a track has crossed a line."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stream_service.events import Direction
from stream_service.queries.geometry import Line, Position

# An anchor must be this far past the line: a share of its box's width or height, up to a share of the frame.
_BAND_OF_WIDTH, _BAND_OF_HEIGHT, _WIDEST_BAND = 0.3, 0.12, 0.03


@dataclass
class _Walk:
    position: Position
    distance: float  # from the line, positive on its `in` side
    side: float = 0  # the sign of the distance when it last was beyond the band
    went_through: bool = False  # it last changed sides between the line's ends, and not around one


class LineJudge:
    """Follows tracks' sides of a line. Someone who lingers on it crosses only on leaving a band around it."""

    def __init__(self, line: Line) -> None:
        self._start, end = line
        self._length = math.dist(self._start, end)
        self._along = ((end[0] - self._start[0]) / self._length, (end[1] - self._start[1]) / self._length)
        self._walks: dict[int, _Walk] = {}

    def crossings(
        self, boxes: Mapping[int, Mapping[str, Any]], alive: set[int]
    ) -> list[tuple[int, Direction]]:
        """Takes a frame's boxes by id, and returns who has crossed. `alive` has hidden tracks too."""
        self._walks = {track: walk for track, walk in self._walks.items() if track in alive}
        crossed: list[tuple[int, Direction]] = []
        for track, box in boxes.items():
            position = box["anchor"]
            along, distance = self._coordinates(position)
            walk = self._walks.setdefault(track, _Walk(position, distance))
            if (distance > 0) != (walk.distance > 0):
                share = distance / (distance - walk.distance)
                met_at = along + share * (self._coordinates(walk.position)[0] - along)
                walk.went_through = 0 <= met_at <= self._length
            walk.position, walk.distance = position, distance
            if abs(distance) > self._band(box):
                if distance * walk.side < 0 and walk.went_through:
                    crossed.append((track, "in" if distance > 0 else "out"))
                walk.side = math.copysign(1, distance)
        return crossed

    def _coordinates(self, position: Position) -> tuple[float, float]:
        """Returns how far a position is along the line, and how far to its `in` side."""
        x, y = position[0] - self._start[0], position[1] - self._start[1]
        return x * self._along[0] + y * self._along[1], y * self._along[0] - x * self._along[1]

    def _band(self, box: Mapping[str, Any]) -> float:
        across = _BAND_OF_WIDTH * (box["x_max"] - box["x_min"]) * self._along[1]
        down = _BAND_OF_HEIGHT * (box["y_max"] - box["y_min"]) * self._along[0]
        return min(math.hypot(across, down), _WIDEST_BAND)
