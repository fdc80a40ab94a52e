"""Judges in which of some frames a thing is seen best. All of it blocks, and belongs in a thread."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from engine.request import Pixels
from stream_service.sources.views import Crop

Region = NDArray[np.bool_]

_SIDE = 384  # pixels along the longer side, at which frames are compared
_LEAST_CHANGE = 30  # in levels of a colour; less is noise, or a soft shadow
_SPECK = np.ones((3, 3), np.uint8)
_LEAST_PART = 0.2  # of the largest changed part; a smaller one is something else
_NEAR_EDGE = 0.03  # of the frame: a detector's box may end this far before the edge that cuts its object
# A thing that is cut off loses more than any of the others can give it.
_CUT, _SURE, _SHARP, _LARGE = 3.0, 0.5, 0.7, 0.3
_CUT_UNSEEN = 0.1  # what is assumed of the first frame, if there is neither a box nor a background


class Candidate(NamedTuple):
    """A frame that meets a rule."""

    jpeg: bytes
    places: Sequence[Mapping[str, Any]]  # the boxes or points that meet it
    certainty: float | None  # the answer's probability, or the detector's score


class _Quality(NamedTuple):
    cut: float  # the length along which the frame's edge cuts the thing, against the thing's own size
    sharpness: float
    size: float


def best_candidate(candidates: Sequence[Candidate], backgrounds: Sequence[bytes], crop: Crop) -> int:
    """Returns the index of the best one. `backgrounds` are frames without the thing, which is in `crop`."""
    size = _size(candidates[0].jpeg)
    before = [_pixels(jpeg, size) for jpeg in backgrounds]
    cut, sharpness, area = np.array([_quality(each, size, before, crop) for each in candidates]).T
    certainty = np.array([each.certainty or 0.0 for each in candidates])
    merit = _SURE * _shares(certainty) + _SHARP * _shares(sharpness) + _LARGE * _shares(area)
    if not (area.any() or before):  # nothing says where it is, but what has come in will have come further
        cut = np.linspace(_CUT_UNSEEN, 0, len(candidates))
    return int(np.argmax(merit - _CUT * cut))


def _shares(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values / (float(values.max()) or 1.0)


def _size(jpeg: bytes) -> tuple[int, int]:
    with Image.open(io.BytesIO(jpeg)) as image:
        scale = min(1.0, _SIDE / max(image.size))
        return max(round(image.width * scale), 1), max(round(image.height * scale), 1)


def _pixels(jpeg: bytes, size: tuple[int, int]) -> Pixels:
    with Image.open(io.BytesIO(jpeg)) as image:
        image.draft("RGB", size)
        return np.asarray(image.resize(size, Image.Resampling.BOX))


def _quality(candidate: Candidate, size: tuple[int, int], before: Sequence[Pixels], crop: Crop) -> _Quality:
    pixels = _pixels(candidate.jpeg, size)
    changed = _changed(pixels, before) if before else None
    thing, cut = np.zeros(pixels.shape[:2], bool), 0.0
    if boxes := [place for place in candidate.places if "x_min" in place]:
        for box in boxes:
            _inside(box, thing)[:] = True
            cut += _cut_of_box(box, thing.shape, changed) / len(boxes)
    elif changed is not None and (thing := _main_parts(changed, crop)).any():
        cut = sum(int(edge.sum()) for edge in _edges(thing)) / math.sqrt(thing.sum())
    elif changed is not None:
        cut = 1.0  # nothing of it is seen
    area = math.sqrt(thing.mean())
    if not thing.any():
        crop.cut(cast(Pixels, thing))[:] = True
    detail = cv2.Laplacian(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.CV_32F)
    return _Quality(cut, float(detail[thing].std()), area)


def _changed(pixels: Pixels, before: Sequence[Pixels]) -> Region:
    """Returns where the frame differs from every background, once their exposure is undone."""
    changed = np.ones(pixels.shape[:2], np.uint8)
    for background in before:
        gain = np.median((pixels[::8, ::8] + 8.0) / (background[::8, ::8] + 8.0))
        red, green, blue = cv2.split(cv2.absdiff(pixels, cv2.convertScaleAbs(background, alpha=float(gain))))
        changed &= np.maximum(np.maximum(red, green), blue) > _LEAST_CHANGE
    return cv2.morphologyEx(changed, cv2.MORPH_OPEN, _SPECK) > 0


def _main_parts(changed: Region, crop: Crop) -> Region:
    """Returns the changed parts that fill most of the crop, with what they have outside it."""
    count, parts = cv2.connectedComponents(cv2.dilate(changed.view(np.uint8), _SPECK, iterations=2))
    areas = np.bincount(crop.cut(cast(Pixels, parts * changed)).ravel(), minlength=count)
    areas[0] = 0  # the unchanged
    return cast(Region, changed & (areas > _LEAST_PART * areas.max())[parts])


def _cut_of_box(box: Mapping[str, float], shape: tuple[int, ...], changed: Region | None) -> float:
    """A box says only that its object is near an edge. The change says how much of it is on the edge."""
    margins = box["y_min"], 1 - box["y_max"], box["x_min"], 1 - box["x_max"]
    inside = _inside(box, np.ones(shape, bool) if changed is None else changed)
    if inside.mean() < _LEAST_PART:  # it was there before, or has the colour of what is behind it
        inside = np.ones_like(inside)
    lengths = (
        max(1 - margin / _NEAR_EDGE, 0) * max(int(edge.sum()), 0.1 * edge.size)
        for margin, edge in zip(margins, _edges(inside), strict=True)
    )
    return sum(lengths) / math.sqrt(inside.sum())


def _inside(box: Mapping[str, float], region: Region) -> Region:
    """Returns a view of the part of a region that is in a box."""
    edges = {name: min(max(box[name], 0.0), 1.0) for name in Crop.model_fields}
    return cast(Region, Crop.model_construct(None, **edges).cut(cast(Pixels, region)))


def _edges(region: Region) -> tuple[Region, ...]:
    """Returns the top, bottom, left and right edges."""
    return region[0], region[-1], region[:, 0], region[:, -1]
