"""Reads boxes and points from a model that writes them as lists of numbers in its answer.

The answer is not constrained. Such a model says in its own words that there is no object, and a grammar
that demanded a list would make it invent one.
"""

import re
from collections.abc import Callable
from typing import Any

from engine.events import Box, Point
from engine.request import Boxes, Locate

_NUMBER = r"-?\d+(?:\.\d+)?"
# Strings are matched too, even unfinished ones, so that numbers in a label are passed over.
_STRING_OR_LIST = re.compile(rf'"(?:[^"\\\n]|\\.)*"?|\[\s*({_NUMBER}(?:\s*,\s*{_NUMBER})*)\s*\]')


class WrittenRegions:
    """Collects the places in one answer: [x_min, y_min, x_max, y_max] or [x, y], from 0 to `scale`."""

    def __init__(self, wanted: Locate, scale: int, to_text: Callable[[int], str]) -> None:
        self._wanted, self._scale, self._to_text = wanted, scale, to_text
        self._unread = ""
        self._boxes: list[Box] = []  # a point is a box without a size

    @property
    def is_full(self) -> bool:
        return len(self._boxes) >= self._wanted.max_objects

    def push(self, token: int) -> str:
        """Takes the answer's next token, and returns its text for the caller, which is none.

        Raises ValueError for a list that is no such place.
        """
        self._unread += (text := self._to_text(token))
        if "]" in text and (lists := [match for match in _STRING_OR_LIST.finditer(self._unread) if match[1]]):
            self._boxes += [self._read(match[1]) for match in lists]
            self._unread = self._unread[lists[-1].end() :]
        return ""

    def _read(self, numbers: str) -> Box:
        values = [float(number) / self._scale for number in numbers.split(",")]
        kind, counts = ("box", (4,)) if isinstance(self._wanted, Boxes) else ("point", (2, 4))
        if len(values) not in counts:
            raise ValueError(f"the model wrote [{numbers[:80]}], which is not a {kind}")
        xs, ys = values[::2], values[1::2]
        return Box(min(xs), min(ys), max(xs), max(ys)).clipped()

    def findings(self) -> dict[str, Any]:
        boxes = tuple(dict.fromkeys(self._boxes[: self._wanted.max_objects]))  # a model may repeat itself
        if isinstance(self._wanted, Boxes):
            return {"boxes": boxes}
        return {"points": tuple(Point((b.x_min + b.x_max) / 2, (b.y_min + b.y_max) / 2) for b in boxes)}
