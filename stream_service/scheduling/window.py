"""The earlier frames that a query with `frames` shows the model."""

import asyncio
import math
from collections import deque
from typing import NamedTuple

from engine import Picture
from engine.process.arena import Lease
from stream_service.sources.views import TileView
from stream_service.streams.received import ReceivedFrame

_LATEST_PERIODS = 1.5  # after one request's moment, within which a second is shown the same earlier frames


class FrameTile(NamedTuple):
    """A frame as the model sees it. It holds no full-size image."""

    serial: int
    frame: int
    moment: float
    making: asyncio.Future[Picture]

    @classmethod
    def of(cls, received: ReceivedFrame, view: TileView, lease: Lease | None = None) -> "FrameTile":
        """Starts to make the tile. Any fault comes out of `making`."""
        try:
            making = received.tile(view, lease)
        except Exception as error:
            making = asyncio.get_running_loop().create_future()
            making.set_exception(error)
        return cls(received.serial, received.frame.index, received.frame.moment, making)

    def ignore_unread_error(self) -> None:
        """Keeps asyncio from logging the error of a tile that no one may ever await."""
        self.making.add_done_callback(lambda making: making.cancelled() or making.exception())


class Window:
    """A query's recent frames: two for each gap between the frames that it shows.

    That is few enough for later requests to hold the same ones, which the engine has already encoded.
    """

    def __init__(self, frames: int, span_s: float) -> None:
        self._ages = [span_s * step / (frames - 1) for step in range(frames - 1, 0, -1)]
        self._period = self._ages[-1] / 2
        self._oldest_age = span_s + self._period / 2
        self._kept: deque[FrameTile] = deque()
        self._encoded_serial = -1  # of the newest kept frame that the query has taken
        self._last_end, self._is_end_new = -math.inf, False

    def wants(self, moment: float) -> bool:
        return not self._kept or self._interval(moment) != self._interval(self._kept[-1].moment)

    def _interval(self, moment: float) -> int:
        return math.floor(moment / self._period + 1e-6)  # as floats, 0.3 is not three times 0.1

    def keep(self, tile: FrameTile) -> None:
        self._kept.append(tile)
        while len(self._kept) > 2 and self._end(tile.moment) - self._kept[0].moment > self._oldest_age:
            self._kept.popleft()

    def take(self, tile: FrameTile) -> None:
        """Notes that the query has taken a frame, which replaces a skipped one from the same interval.

        The engine encodes the taken frame now. The skipped one would cost a second encoding later, against
        the patches of a frame that is far from it in time.
        """
        if self._kept and not self.wants(tile.moment) and self._kept[-1].serial != self._encoded_serial:
            self._kept[-1], self._encoded_serial = tile, tile.serial
        end = self._end(tile.moment)
        self._last_end, self._is_end_new = end, end != self._last_end

    def _end(self, moment: float) -> float:
        """Returns the moment from which the earlier frames are counted back.

        It advances in whole periods, and serves at least two requests if the second is not too late. The
        earlier frames then stay the same, and the engine keeps their KV.
        """
        if self._is_end_new and 0 <= moment - self._last_end < _LATEST_PERIODS * self._period:
            return self._last_end
        return round(moment / self._period) * self._period

    def clear(self) -> None:
        self._kept.clear()

    def before(self, serial: int, moment: float) -> list[FrameTile]:
        """Returns the kept frames that are nearest to evenly spread earlier moments, oldest first.

        Where frames come further apart than the span, that is the last one, however old.
        """
        end, kept = self._end(moment), [tile for tile in self._kept if tile.serial < serial]
        earlier = [tile for tile in kept if end - tile.moment <= self._oldest_age] or kept[-1:]
        if len(earlier) <= len(self._ages):
            return earlier
        chosen = []
        for left, age in zip(range(len(self._ages) - 1, -1, -1), self._ages, strict=True):
            candidates = range(len(earlier) - left)  # leaves one for each later moment
            nearest = min(candidates, key=[abs(end - age - tile.moment) for tile in earlier].__getitem__)
            chosen.append(earlier[nearest])
            del earlier[: nearest + 1]
        return chosen
