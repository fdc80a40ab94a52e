"""Draws the scene that events are planted in: a background, and motion that never rests."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np

from engine.request import Pixels
from stream_service.soak.footage import Size

_LEAVES, _RAINDROPS, _GRAIN = 1500, 250, 12


def garden(size: Size) -> Pixels:
    """Returns the default background: sky, a fence and a lawn."""
    image = np.empty((360, 640, 3), np.uint8)
    image[:150] = np.linspace((120, 165, 220), (205, 220, 235), 150)[:, None]
    image[150:230], image[230:] = (165, 135, 100), (95, 135, 70)
    image[150:230, ::16] = (95, 75, 55)
    image[150:] += np.random.default_rng(0).integers(0, 16, (210, 640, 1), np.uint8)
    return cast(Pixels, cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def paste(image: Pixels, cutout: Pixels, left: int, top: int) -> None:
    """Draws an RGBA cutout on an image, within which it must fit."""
    under = image[top : top + cutout.shape[0], left : left + cutout.shape[1]]
    opacity = cutout[..., 3].astype(np.float32) / 255
    under[:] = cv2.blendLinear(cv2.cvtColor(cutout, cv2.COLOR_RGBA2RGB), under, opacity, 1 - opacity)


class Scene:
    """A loop of `length` frames. Every motion ends where it began, so that the loop has no cut."""

    def __init__(self, background: Sequence[bytes], size: Size, length: int, fps: float) -> None:
        """`background` holds JPEGs, which are played to and fro."""
        self._background, self._length, self._fps = background, length, fps
        self._turn = max((n for n in range(1, len(background)) if length % (2 * n) == 0), default=0)
        width, height = size[0] // 3 or 1, size[1]
        rng = np.random.default_rng(0)
        self._leaves = cv2.resize(_foliage(rng), (width, height), interpolation=cv2.INTER_AREA)
        self._rows, self._columns = np.indices((height, width), np.float32)
        # Each branch sways in its own phase.
        self._phases = cv2.resize(rng.uniform(0, 5, (5, 3)).astype(np.float32), (width, height))

    def draw(self, position: int, motion: str, visitor: tuple[Pixels, int, int] | None) -> Pixels:
        """Returns a frame of the loop. `visitor` is a cutout with its left and top."""
        shown = self._turn and self._turn - abs(position % (2 * self._turn) - self._turn)
        decoded = cv2.imdecode(np.frombuffer(self._background[shown], np.uint8), cv2.IMREAD_COLOR)
        image = cast(Pixels, cv2.cvtColor(cast(Pixels, decoded), cv2.COLOR_BGR2RGB))
        if motion == "foliage":
            paste(image, self._swayed(position), 0, 0)
        if visitor:
            paste(image, *visitor)
        if motion == "rain":
            return _with_rain(image, np.random.default_rng(position))
        if motion == "exposure":
            gain = 1 + 0.3 * np.sin(self._angle(position, 7)) + 0.1 * np.sin(self._angle(position, 1.7))
            return cast(Pixels, cv2.convertScaleAbs(image, alpha=float(gain)))
        return image

    def _angle(self, position: int, period_s: float) -> float:
        """Returns the angle of a wave whose period is near this one and divides the loop."""
        waves = max(round(self._length / self._fps / period_s), 1)
        return 2 * np.pi * waves * position / self._length

    def _swayed(self, position: int) -> Pixels:
        gust = float(1 + 0.5 * np.sin(self._angle(position, 11)))
        reach = 0.025 * len(self._rows) * gust
        columns = self._columns + reach * np.sin(self._phases + self._angle(position, 1.9))
        rows = self._rows + reach / 2 * np.sin(2 * self._phases + self._angle(position, 0.7))
        swayed = cv2.remap(self._leaves, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        return cast(Pixels, swayed)


def _foliage(rng: np.random.Generator) -> Pixels:
    leaves = np.full((720, 426, 4), (45, 85, 35, 0), np.uint8)
    for x, y, angle, light in rng.uniform((0, 0, 0, 0.4), (410, 720, 180, 1.7), (_LEAVES, 4)).tolist():
        colour = (55 * light, 105 * light, 40 * light, 255)
        cv2.ellipse(leaves, (int(x), int(y)), (17, 7), angle, 0, 360, colour, cv2.FILLED)
    return leaves


def _with_rain(image: Pixels, rng: np.random.Generator) -> Pixels:
    height, width = image.shape[:2]
    added = rng.integers(0, 2 * _GRAIN + 1, (height, width), np.uint8)
    tops = rng.integers(0, (width, height), (_RAINDROPS, 1, 2))
    streaks = np.concatenate([tops, tops + np.array([height // 120, height // 20])], 1).astype(np.int32)
    cv2.polylines(added, list(streaks), False, (70,), max(height // 360, 1))
    return cast(Pixels, cv2.addWeighted(image, 1, cv2.cvtColor(added, cv2.COLOR_GRAY2RGB), 1, -_GRAIN))
