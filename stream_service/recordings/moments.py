"""Cuts a recording into moments: stretches without news, for each of which one frame stands."""

import threading
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from engine.request import Pixels
from engine.vision.tiling import shrink
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.recordings.skimming import Sample, skim
from stream_service.sources.address import Source
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import is_still, read_image
from stream_service.sources.opening import explained
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.views import Crop, SignatureView

_VIEW = SignatureView(Crop(), 0)
_PRIMING = 12  # a meter sees a shot's first frame this often, since it reports nothing while it learns
_SHORTEST_S = 1.0  # a moment's frame is the most unusual one of its first second
_PROGRESS_S = 30.0  # a moment that goes on is yielded this often
_SETTLED_S = 2.0
_SKIPPED_S = 0.6  # where samples are further apart, the frames between them were still

_ROWS, _COLUMNS = 36, 64  # of a thumbnail
_LOG = (100 * np.log(np.arange(256) / 64 + 1)).astype(
    np.uint8
)  # exposure then adds to all levels about alike
_LEAST_CHANGE, _MOST_EXPOSURE = 16, 25  # in those levels
# Shares of a thumbnail's cells that have changed.
SAME = 0.001  # up to this it is the same picture
ALIKE = 0.005  # and up to this, the same scene
DRIFT = 0.1  # this is a new moment even without news: the change was slow, or everything was unusual
_CUT = 0.3  # this much more than between the last two samples is a cut


@dataclass(frozen=True)
class Moment:
    start: float
    end: float
    best: float  # the time of the frame that stands for it
    thumbnail: Pixels
    follows_cut: bool = False
    is_gradual: bool = False  # it only came about slowly, as shadows move
    has_settled: bool = False  # it lasts, and nothing moves in the end
    duration: float = 0.0  # of the whole recording, if the file states it
    damage: str | None = None  # that decoding has met so far


def changes(one: Pixels, other: Pixels) -> NDArray[np.bool_]:
    """Returns the cells in which two thumbnails differ by more than the exposure."""
    gaps = one.astype(np.float32) - other
    sparse = np.sort(gaps[::3, ::3].reshape(-1, 3), 0)
    gaps -= sparse[len(sparse) // 2].clip(-_MOST_EXPOSURE, _MOST_EXPOSURE)
    # Shadows and highlights shift by different amounts, so a slope is fitted to the cells that nearly agree.
    agree = np.abs(gaps) < 2 * _LEAST_CHANGE
    levels = (one.astype(np.float32) + other - np.median(other[::3, ::3]) * 2) * agree
    slope = np.vdot(levels, gaps) / (np.vdot(levels, levels) + 1)
    red, green, blue = np.abs(gaps - slope * levels).transpose(2, 0, 1)
    return np.asarray(np.maximum(np.maximum(red, green), blue) > _LEAST_CHANGE)


def difference(one: Pixels, other: Pixels) -> float:
    """Returns the share of cells that have changed."""
    if cv2.norm(one, other, cv2.NORM_INF) <= _LEAST_CHANGE:
        return 0.0
    return int(np.count_nonzero(changes(one, other))) / (_ROWS * _COLUMNS)


def _thumbnail(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.LUT(shrink(pixels, _ROWS, _COLUMNS), _LOG), np.uint8)


def scan(
    file: Path, limits: Limits, stop: threading.Event, since: float = 0.0
) -> Generator[tuple[Moment, LocalImage], None, None]:
    """Yields a file's moments from a time on, each with its frame. A photo is one moment.

    A long moment comes again and again, with a later end. Raises InputError, or Damaged at the end.
    """
    source = Source(str(file), "file")
    with explained(source):
        if is_still(file):
            yield Moment(0.0, 0.0, 0.0, np.zeros((_ROWS, _COLUMNS, 3), np.uint8)), read_image(file, limits)
            return
    with skim(source, limits, stop) as skimmer:
        cutter = _Cutter(since, skimmer.duration)
        for sample in skimmer.samples(since, lambda: cutter.is_calm):
            if ended := cutter.add(sample):
                yield replace(ended[0], damage=skimmer.decoding_fault), ended[1]
        if stop.is_set():
            return
        if last := cutter.until(skimmer.position):
            yield last
        skimmer.check_end()
        if not (last or since):
            raise InputError("bad_source", f"{file} holds no frames")


def images_at(
    file: Path, times: Iterable[float], limits: Limits, stop: threading.Event
) -> Generator[tuple[float, LocalImage], None, None]:
    """Yields the frames that stand for moments, in the order of their times. Raises InputError."""
    source = Source(str(file), "file")
    with explained(source):
        if is_still(file):
            yield 0.0, read_image(file, limits)
            return
    with skim(source, limits, stop) as skimmer:
        yield from skimmer.images_at(times)


class _Cutter:
    """Takes samples in order, and says where each moment ends."""

    def __init__(self, since: float, duration: float) -> None:
        self.is_calm = False
        self._since, self._duration, self._meter = since, duration, SignatureMeter()
        self._open: tuple[Moment, LocalImage, Signature] | None = None
        self._previous: Pixels | None = None
        self._time, self._jump = since, 0.0  # of the last sample, and its difference from the one before

    def add(self, sample: Sample) -> tuple[Moment, LocalImage] | None:
        """Returns the moment that this sample ends, or now and then the one that it prolongs."""
        thumbnail, time = _thumbnail(sample.preview), sample.time
        jump = 0.0 if self._previous is None else difference(self._previous, thumbnail)
        if time - self._time > _SKIPPED_S:
            self._jump = 0.0
        is_cut, is_at_rest = jump - self._jump >= _CUT, max(jump, self._jump) <= SAME
        self._previous, self._time, self._jump = thumbnail, time, jump
        now = self._signature(sample, is_new_shot=is_cut or not self._open)
        self.is_calm = now.is_usual

        new = Moment(time, time, time, thumbnail, is_cut, duration=self._duration)
        if not self._open:
            self._open = replace(new, start=self._since), sample.image, now
            return None
        moment, image, taken = self._open
        if time - moment.start < _SHORTEST_S and not is_cut:
            if now.places.sum() > taken.places.sum():
                is_gradual = moment.is_gradual and now.is_usual
                moment = replace(moment, best=time, thumbnail=thumbnail, is_gradual=is_gradual)
                self._open = moment, sample.image, now
            return None
        drift, has_news = difference(moment.thumbnail, thumbnail), now.adds_to(taken) or taken.adds_to(now)
        if is_cut or drift > (SAME if has_news else ALIKE if is_at_rest else DRIFT):
            ended = self.until(time)
            self._open = replace(new, is_gradual=now.is_usual and not (has_news or is_cut)), sample.image, now
            return ended
        if time - moment.start >= _SETTLED_S and (now.is_usual or drift <= ALIKE):
            moment = replace(moment, has_settled=True)
        # What only fades into the usual scene is no news.
        self._open = moment, image, now if has_news else taken
        return self.until(time) if time - moment.end >= _PROGRESS_S else None

    def until(self, end: float) -> tuple[Moment, LocalImage] | None:
        """Returns the present moment, as far as this time."""
        if not self._open:
            return None
        moment, image, taken = self._open
        self._open = replace(moment, end=round(end, 3)), image, taken
        return self._open[0], image

    def _signature(self, sample: Sample, is_new_shot: bool) -> Signature:
        if is_new_shot:
            self._meter = SignatureMeter()
            for _ in range(_PRIMING):
                self._meter.measure(_VIEW, lambda _: sample.preview)
        return self._meter.measure(_VIEW, lambda _: sample.preview)
