"""The visitors that a soak plants, as RGBA cutouts: drawn, or taken from the user's image or clip."""

import math
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.soak.footage import read_frames

_MOST_CUTOUTS = 12
_LEAST_DIFFERENCE = 30  # of 255, from the empty scene


def drawn_visitors() -> list[Pixels]:
    return [_figure(shirt) for shirt in ((190, 40, 40), (235, 235, 225), (40, 45, 55), (225, 180, 50))]


def _figure(shirt: tuple[int, int, int]) -> Pixels:
    figure = np.zeros((400, 160, 4), np.uint8)
    skin, trousers, dark = (215, 165, 130, 255), (45, 60, 105, 255), (45, 30, 25, 255)
    for side in (-1, 1):
        cv2.line(figure, (80 + 18 * side, 215), (80 + 28 * side, 375), trousers, 32)
        cv2.line(figure, (80 + 24 * side, 389), (80 + 44 * side, 389), dark, 18)
        cv2.line(figure, (80 + 40 * side, 92), (80 + 64 * side, 200), (*shirt, 255), 22)
        cv2.circle(figure, (80 + 66 * side, 215), 11, skin, cv2.FILLED)
    cv2.rectangle(figure, (44, 78), (116, 215), (*shirt, 255), cv2.FILLED)
    cv2.ellipse(figure, (80, 42), (27, 37), 0, 0, 360, skin, cv2.FILLED)
    cv2.ellipse(figure, (80, 26), (28, 24), 0, 180, 360, dark, cv2.FILLED)
    for mark in (((68, 40), (71, 40)), ((89, 40), (92, 40)), ((72, 61), (88, 61))):
        cv2.line(figure, *mark, dark, 4)
    return figure


def read_visitors(file: Path, limits: Limits) -> list[Pixels]:
    """Returns an image whole, or what enters a fixed camera's clip that starts empty. Raises InputError."""
    frames = read_frames(file, 1, limits)
    first = next(frames)
    cut = [_cut_out(frame, first) for frame in frames]
    if not cut:
        stored = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is not None and stored.shape[2:] == (4,) and stored.dtype == np.uint8:
            return [cast(Pixels, cv2.cvtColor(stored, cv2.COLOR_BGRA2RGBA))]
        return [cast(Pixels, cv2.cvtColor(first, cv2.COLOR_RGB2RGBA))]
    if not (found := [cutout for cutout in cut if cutout is not None]):
        message = f"nobody comes into full view in {file}: give a clip that starts empty, or an image"
        raise InputError("bad_source", message)
    # Each stretch of the clip gives its fullest cutout, which is the likeliest to be whole.
    step = math.ceil(len(found) / _MOST_CUTOUTS)
    stretches = (found[first : first + step] for first in range(0, len(found), step))
    return [max(stretch, key=lambda cutout: np.count_nonzero(cutout[..., 3])) for stretch in stretches]


def _cut_out(frame: Pixels, empty: Pixels) -> Pixels | None:
    """Returns the largest thing that the empty scene lacks, if it is upright and clear of the sides."""
    if frame.shape != empty.shape:
        return None
    height, width = frame.shape[:2]
    differs = np.maximum.reduce(cv2.split(cv2.absdiff(frame, empty))) > _LEAST_DIFFERENCE
    mask = cv2.morphologyEx(differs.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((height // 40 | 1,) * 2, np.uint8))
    if not (outlines := cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]):
        return None
    outline = max(outlines, key=cv2.contourArea)
    x, y, w, h = cv2.boundingRect(outline)
    if h < max(2 * w, height / 10) or not (x > 0 and y > 0 and x + w < width):
        return None
    opacity = cv2.drawContours(np.zeros_like(mask), [outline], 0, (255,), cv2.FILLED)
    return cast(Pixels, np.dstack([frame, opacity])[y : y + h, x : x + w].copy())
