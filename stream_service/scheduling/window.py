"""The earlier frames that a question about time is shown."""

import asyncio
import math
from collections import deque
from typing import NamedTuple

from engine import Picture


class Shot(NamedTuple):
    """A frame as the model sees it. It holds no full-size picture."""

    serial: int
    frame: int
    moment: float
    making: asyncio.Future[Picture]


class Window:
    """Keeps two frames for each gap. Few enough that later windows hold the same ones, already encoded."""

    def __init__(self, frames: int, span_s: float) -> None:
        self._ages = [span_s * step / (frames - 1) for step in range(frames - 1, 0, -1)]
        self._period = self._ages[-1] / 2
        self._oldest_age = span_s + self._period / 2
        self._kept: deque[Shot] = deque()

    def wants(self, moment: float) -> bool:
        return not self._kept or self._beat(moment) != self._beat(self._kept[-1].moment)

    def _beat(self, moment: float) -> int:
        return math.floor(moment / self._period + 1e-6)  # as floats, 0.3 is not three times 0.1

    def keep(self, shot: Shot) -> None:
        self._kept.append(shot)
        while shot.moment - self._kept[0].moment > self._oldest_age:
            self._kept.popleft()

    def clear(self) -> None:
        self._kept.clear()

    def before(self, serial: int, moment: float) -> list[Shot]:
        """Oldest first: the nearest to each of the evenly spread moments. Fewer where there are no more."""
        earlier = [s for s in self._kept if s.serial < serial and moment - s.moment <= self._oldest_age]
        if len(earlier) <= len(self._ages):
            return earlier
        chosen = []
        for left, age in zip(range(len(self._ages) - 1, -1, -1), self._ages, strict=True):
            candidates = range(len(earlier) - left)  # leaves one for each later moment
            nearest = min(candidates, key=[abs(moment - age - shot.moment) for shot in earlier].__getitem__)
            chosen.append(earlier[nearest])
            del earlier[: nearest + 1]
        return chosen
