"""A frame's signature: a coarse map of what is unusual in it, for its camera and crop.

Each cell of a thumbnail has a usual colour and spread, so leaves, rain and flicker soon stop counting. A
thing that only moves changes the map little, and one that comes or goes changes it much.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from engine.request import Pixels
from engine.vision.tiling import shrink
from stream_service.sources.views import SignatureView, rotate_pixels

Floats = NDArray[np.float32]

_SIDE = 36  # cells along the shorter side of a 16:9 thumbnail
_CELLS = 64 * _SIDE
_LOG = np.log(np.arange(256, dtype=np.float32) + 24)  # exposure then adds to all levels alike
# Lightness, redness and blueness. Leaves and shadows vary the first, and hardly the others.
_CHANNELS = np.array([[0.3, 0.5, 0.2], [1, -1, 0], [0, -1, 1]], np.float32)
_LEAST_CHANGE = 0.06  # in those logarithms; less is noise
_SPREADS = 4.0  # a cell is unusual this many usual spreads from its usual colour
_RATE = 0.03  # at which the usual follows, for each frame
_FIRST_FRAMES = 10  # only teach what is usual
_LASTING_FRAMES = 30  # after these, a change is the usual
_LEAST_LIGHT_JUMP = 0.25  # between two frames; less is the exposure
_PLACE, _STEP = 9, 3  # in cells: the side of a place, and the distance to the next
_NEARBY = np.ones((3, 3), np.uint8)  # the places from which a thing may have moved
_LEAST_NEWS, _SURE_NEWS = 1.5, 5.0  # unusual cells: on the calmest camera, and on the busiest
_GROWTH = 2.0  # a place has gained something if it has this many times the unusual cells that were nearby
_NEWS_FRAMES, _NEWS_LAG = 100, 2  # nine in ten of so many frames, each against an earlier one, have no news
_MARGIN = 2.5  # news is this many times what those nine gain


class Signature(NamedTuple):
    places: Floats  # the number of unusual cells in each place
    nearby: Floats  # the most that any place near it has
    least_news: float  # in such cells. It is higher on a camera where things come and go all the time
    cost_s: float = 0.0  # the processor time that it took, with decoding

    @property
    def size(self) -> float:
        """The most unusual cells that one place has."""
        return float(self.places.max())

    @property
    def is_usual(self) -> bool:
        return self.size < self.least_news

    def adds_to(self, other: "Signature", growth: float = _GROWTH) -> bool:
        """Returns whether this frame shows something that the other does not."""
        if self.places.shape != other.places.shape:
            return not self.is_usual
        return _gain(self.places, other.nearby, growth) >= max(self.least_news, other.least_news)


def _gain(places: Floats, nearby: Floats, growth: float = _GROWTH) -> float:
    return float((places - growth * nearby).max())


class SignatureMeter:
    """Learns what is usual in one crop of one camera, from the frames that it measures. `measure` blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._usual: _Usual | None = None

    def measure(self, view: SignatureView, load: Callable[[float], Pixels]) -> Signature:
        """`load(n)` returns the frame's pixels, of which `n` along each side are enough."""
        started = time.thread_time()
        levels = _levels(view.crop.cut(rotate_pixels(load(_SIDE / view.crop.shorter_side), view.rotate)))
        with self._lock:
            if self._usual is None or self._usual.shape != levels.shape:
                self._usual = _Usual(levels)
            return self._usual.judge(levels)._replace(cost_s=time.thread_time() - started)


def _levels(pixels: Pixels) -> Floats:
    """Returns a thumbnail as [channels, rows, columns]."""
    scale = min(1.0, math.sqrt(_CELLS / (pixels.shape[0] * pixels.shape[1])))
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    levels = cv2.transform(cv2.LUT(shrink(pixels, height, width), _LOG), _CHANNELS)
    return np.ascontiguousarray(levels.transpose(2, 0, 1), np.float32)


class _Usual:
    """What is usual for thumbnails of one shape."""

    def __init__(self, levels: Floats) -> None:
        self.shape = levels.shape
        self._colours, self._previous, self._spreads = levels.copy(), levels, np.zeros_like(levels)
        self._ages = np.zeros_like(levels[0])  # for how many frames each cell has been unusual
        self._frames = 0
        self._light = self._light_jump = 0.0
        self._nearby: deque[Floats] = deque(maxlen=_NEWS_LAG)
        self._gains: deque[float] = deque([0.0] * (_NEWS_FRAMES // 2), maxlen=_NEWS_FRAMES)

    def judge(self, levels: Floats) -> Signature:
        """Returns a thumbnail's signature, and learns from it."""
        self._frames += 1
        is_learning, rate = self._frames <= _FIRST_FRAMES, max(_RATE, 1 / self._frames)
        has_light_jumped = self._undo_exposure(levels, rate)
        difference = levels - self._colours
        distance = np.abs(difference)
        spreads = cv2.blur(self._spreads.reshape(-1, self.shape[2]), (3, 3)).reshape(self.shape)
        limit = _LEAST_CHANGE + _SPREADS * cast(Floats, spreads)
        weights = np.clip((distance / limit).max(0) - 1, 0, 0 if is_learning else 1)
        is_unusual = weights > 0

        # Only what keeps changing widens a cell's spread, so someone who stands there is seen to leave.
        movement = np.minimum(np.abs(levels - self._previous), limit)
        self._spreads += rate * (np.where(is_unusual, movement, distance) - self._spreads)
        self._ages = (self._ages + 1) * is_unusual
        self._colours += difference * np.where(is_unusual, self._ages >= _LASTING_FRAMES, np.float32(rate))
        self._previous = levels

        if has_light_jumped and not is_learning:
            weights[:] = 1
        sums = cv2.boxFilter(weights, -1, (_PLACE, _PLACE), normalize=False, borderType=cv2.BORDER_CONSTANT)
        places = np.array(sums[::_STEP, ::_STEP], np.float32)
        nearby = cast(Floats, cv2.dilate(places, _NEARBY))
        return Signature(places, nearby, self._least_news(places, nearby))

    def _undo_exposure(self, levels: Floats, rate: float) -> bool:
        """Brings the levels to the usual exposure. Returns whether the light has changed all at once."""
        shifts = (levels[:, ::3, ::3] - self._colours[:, ::3, ::3]).reshape(3, -1)
        medians = np.sort(shifts)[:, shifts.shape[1] // 2]
        levels -= medians[:, None, None]
        jump, self._light = abs(float(medians[0]) - self._light), float(medians[0])
        has_jumped = jump > _LEAST_LIGHT_JUMP + _SPREADS * self._light_jump
        self._light_jump += rate * (jump - self._light_jump)
        return has_jumped

    def _least_news(self, places: Floats, nearby: Floats) -> float:
        self._gains.append(_gain(places, self._nearby[0]) if self._nearby else 0.0)
        self._nearby.append(nearby)
        usual = sorted(self._gains)[len(self._gains) * 9 // 10]
        return min(max(_LEAST_NEWS, _MARGIN * usual), _SURE_NEWS)
