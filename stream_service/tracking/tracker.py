"""Follows one query's objects: motion moves their boxes at each frame, and detections correct them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from engine import Box
from stream_service.sources.motion import Floats, Motion
from stream_service.sources.views import Crop
from stream_service.tracking.boxes import areas, shared_areas
from stream_service.tracking.flow import BOX, COLUMNS, PARKED_S, STILL_S, VELOCITY, carry, states_of
from stream_service.tracking.matching import match
from stream_service.tracking.track import Track

MOST_TRACKS = 100
MOST_STEPS = 600  # the most frames by which a late detection can be brought up to date

_LEAST_IN_FRAME = 0.5
_BEHIND = 0.4  # the share of a track's box that another covers
_MOST_LOST_S = 3.5  # a track hidden for longer is never matched again, however seldom the detector runs
_LEAST_STEP_S = 1e-3


class _Step(NamedTuple):
    serial: int
    seconds: float  # since the frame before
    motion: Motion
    before: dict[int, Floats]  # by track: its state in the frame before


class Tracker:
    """Its methods block, and one thread at a time may call them. `ids` gives each new track its id.

    `crop` is the part of the frame that the detector sees.
    """

    def __init__(self, ids: Iterator[int], crop: Crop | None = None) -> None:
        crop = crop or Crop()
        self._ids, self._bounds = ids, np.array([crop.x_min, crop.y_min, crop.x_max, crop.y_max], np.float32)
        self._tracks: list[Track] = []
        self._steps: deque[_Step] = deque(maxlen=MOST_STEPS)
        self._moment: float | None = None
        self._has_detected = False
        self.newest_id = 0

    @property
    def ids(self) -> set[int]:
        """The tracks that have neither ended nor left the frame, hidden ones too."""
        return {track.id for track in self._tracks if _share_in_frame(track.state)}

    def boxes(self) -> dict[int, Box]:
        """Returns the visible tracks' boxes in the last frame, by id."""
        return {
            track.id: Box._make([*track.state[BOX].tolist(), track.score]).clipped()
            for track in self._tracks
            if not track.is_hidden and _share_in_frame(track.state) > _LEAST_IN_FRAME
        }

    def in_good_view(self) -> set[int]:
        return {track.id for track in self._tracks if track.is_in_good_view()}

    def move(self, serial: int, moment: float, motion: Motion) -> None:
        """Moves the tracks on to the next frame."""
        seconds = max(0 if self._moment is None else moment - self._moment, _LEAST_STEP_S)
        self._moment = moment
        self._steps.append(_Step(serial, seconds, motion, {track.id: track.state for track in self._tracks}))
        states = carry(_stacked(track.state for track in self._tracks), motion, seconds)
        for track, state in zip(self._tracks, states, strict=True):
            track.state = state

    def correct(
        self, serial: int, moment: float, strong: Sequence[Box], weak: Sequence[Box]
    ) -> list[int | None]:
        """Corrects the tracks with the detection of the last frame or an earlier one.

        Returns the track id of each strong box. An id is None only if there are `MOST_TRACKS` already.
        """
        boxes = [*strong, *weak]
        found = self._detected_states(serial, boxes)
        then = self._go_back(moment)
        tracks = self._tracks
        pairs = match(found, len(strong), tracks, then, moment)

        is_behind = shared_areas(found[: len(strong), BOX], then[:, BOX]) > _BEHIND * areas(then[:, BOX])
        for number in set(range(len(tracks))) - set(pairs.values()):
            tracks[number].miss(then[number], moment, bool(is_behind[:, number].any()))
        matched = {index: tracks[number] for index, number in pairs.items()}
        for index, number in pairs.items():
            found[index] = tracks[number].corrected(then[number], found[index])
        for index in sorted(set(range(len(strong))) - pairs.keys())[: MOST_TRACKS - len(tracks)]:
            self.newest_id = next(self._ids)
            matched[index] = Track(
                self.newest_id, self._bounds, found[index], found[index], self._has_detected
            )
            tracks.append(matched[index])

        now = found[list(matched)]
        for step in self._steps:
            now = carry(now, step.motion, step.seconds)
        for (index, track), state in zip(matched.items(), now, strict=True):
            track.confirm(found[index], state, boxes[index].score, moment, index < len(strong))
        self._tracks = [track for track in tracks if not track.has_ended(moment)]
        self._has_detected = True
        return [matched[index].id if index in matched else None for index in range(len(strong))]

    def _detected_states(self, serial: int, boxes: Sequence[Box]) -> Floats:
        """Drops the steps up to a frame, and returns its boxes' states with their velocities then."""
        edges = np.array([box[:4] for box in boxes], np.float32).reshape(-1, 4)
        found, step = states_of(edges, self._bounds[3]), None
        while self._steps and self._steps[0].serial <= serial:
            step = self._steps.popleft()
        found[:, VELOCITY] = carry(found, step.motion, step.seconds)[:, VELOCITY] if step else 0
        found[~found[:, VELOCITY].any(1), STILL_S] = PARKED_S
        return found

    def _go_back(self, moment: float) -> Floats:
        """Returns the tracks' states in the detection's frame, and ends the tracks that were gone by then."""
        before = self._steps[0].before if self._steps else {}
        then = _stacked(before.get(track.id, track.state) for track in self._tracks)
        is_kept = [
            _share_in_frame(state) > 0
            and not (track.is_hidden and moment - track.confirmed_at > _MOST_LOST_S)
            for track, state in zip(self._tracks, then, strict=True)
        ]
        self._tracks = list(compress(self._tracks, is_kept))
        return then[is_kept]


def _stacked(states: Iterable[Floats]) -> Floats:
    return np.array(list(states), np.float32).reshape(-1, COLUMNS)


def _share_in_frame(state: Floats) -> float:
    left, top, right, bottom = state[BOX].tolist()
    inside = max(min(right, 1) - max(left, 0), 0) * max(min(bottom, 1) - max(top, 0), 0)
    return float(inside / ((right - left) * (bottom - top) + 1e-12))
