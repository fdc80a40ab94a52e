"""Follows one query's objects: motion moves their boxes at each frame, and detections correct them."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine import Box
from stream_service.sources.motion import Floats, Motion
from stream_service.tracking.boxes import areas, best_pairs, carry, grown, overlaps

MOST_TRACKS = 100
MOST_STEPS = 600  # frames through which a late detection can be carried

_LEAST_OVERLAP, _LEAST_WEAK_OVERLAP, _LEAST_FAR_OVERLAP = 0.2, 0.4, 0.1
_FAR_MARGIN = 1.0
_HIDDEN_AFTER_S = 0.5  # without a confirmation, by a detection that missed it
_ENDED_AFTER_S = 2.5  # likewise
_MOST_WEAK_S = 3.0  # for which weak boxes alone keep a track going
_LEAST_IN_FRAME = 0.5
_LEAST_STEP_S = 1e-3


class _Step(NamedTuple):
    serial: int
    seconds: float  # since the frame before
    motion: Motion
    before: dict[int, Floats]  # by track: its box and velocity in the frame before


@dataclass(eq=False)
class _Track:
    id: int
    state: Floats  # its box and its velocity
    score: float | None
    confirmed_at: float  # the moment of the last detection that matched it
    strong_at: float  # and of the last strong one
    is_hidden: bool = False  # the detector has lost it, but it keeps its id for a while


class Tracker:
    """Its methods block, and one thread at a time may call them. `ids` gives each new track its id."""

    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._tracks: list[_Track] = []
        self._steps: deque[_Step] = deque(maxlen=MOST_STEPS)
        self._moment: float | None = None

    @property
    def ids(self) -> set[int]:
        """The tracks that have not ended, hidden ones too."""
        return {track.id for track in self._tracks}

    def boxes(self) -> dict[int, Box]:
        """Returns the visible tracks' boxes in the last frame, by id."""
        shown = [track for track in self._tracks if not track.is_hidden]
        edges = _states(shown)[:, :4]
        in_frame = areas(edges.clip(0, 1)) > _LEAST_IN_FRAME * areas(edges)
        return {
            track.id: Box._make([*track.state[:4].tolist(), track.score]).clipped()
            for track, is_in_frame in zip(shown, in_frame, strict=True)
            if is_in_frame
        }

    def move(self, serial: int, moment: float, motion: Motion) -> None:
        """Moves the tracks on to the next frame."""
        seconds = max(0 if self._moment is None else moment - self._moment, _LEAST_STEP_S)
        step = _Step(serial, seconds, motion, {track.id: track.state for track in self._tracks})
        self._moment = moment
        self._steps.append(step)
        for track, state in zip(self._tracks, _carried(_states(self._tracks), step), strict=True):
            track.state = state

    def correct(
        self, serial: int, moment: float, strong: Sequence[Box], weak: Sequence[Box]
    ) -> list[int | None]:
        """Takes the detections of an earlier frame, or of the last. Returns the strong ones' tracks' ids.

        An id is None only past `MOST_TRACKS`.
        """
        while self._steps and self._steps[0].serial <= serial:
            self._steps.popleft()
        found = [*strong, *weak]
        then = np.array([box[:4] for box in found], np.float32).reshape(-1, 4)
        earlier = self._steps[0].before if self._steps else {}
        tracks_then = np.array([earlier.get(t.id, t.state) for t in self._tracks], np.float32).reshape(-1, 6)
        now = self._brought_up_to_date(then, tracks_then)

        matched = self._match(now, then, tracks_then, len(strong))
        for index, track in matched.items():
            track.state, track.score = now[index], found[index].score
            track.confirmed_at, track.is_hidden = moment, False
            track.strong_at = moment if index < len(strong) else track.strong_at
        for track in self._tracks:
            track.is_hidden |= moment - track.confirmed_at >= _HIDDEN_AFTER_S
        self._tracks = [
            track
            for track in self._tracks
            if moment - track.confirmed_at < _ENDED_AFTER_S and moment - track.strong_at <= _MOST_WEAK_S
        ]
        for index, box in enumerate(strong):
            if index not in matched and len(self._tracks) < MOST_TRACKS:
                matched[index] = _Track(next(self._ids), now[index], box.score, moment, moment)
                self._tracks.append(matched[index])
        return [matched[index].id if index in matched else None for index in range(len(strong))]

    def _brought_up_to_date(self, boxes: Floats, tracks_then: Floats) -> Floats:
        """Returns detected boxes' states in the last frame. Each starts at the velocity of a track on it."""
        states = np.concatenate([boxes, np.full((len(boxes), 2), np.nan, np.float32)], 1)
        for index, track in best_pairs(overlaps(boxes, tracks_then[:, :4]), _LEAST_OVERLAP):
            states[index, 4:] = tracks_then[track, 4:]
        for step in self._steps:
            states = _carried(states, step)
        return states

    def _match(self, now: Floats, then: Floats, tracks_then: Floats, strong: int) -> dict[int, _Track]:
        """Returns tracks by the index of their detection. Strong boxes go first, and may be farther off."""

        def likeness(margin: float) -> Floats:
            pairs = ((now, _states(self._tracks)), (then, tracks_then))
            return np.maximum(*(overlaps(grown(a[:, :4], margin), grown(b[:, :4], margin)) for a, b in pairs))

        near, far, is_strong = likeness(0), likeness(_FAR_MARGIN), (np.arange(len(now)) < strong)[:, None]
        is_free = np.ones_like(near, bool)
        matched = {}
        for scores, least in [
            (near * is_strong, _LEAST_OVERLAP),
            (near * ~is_strong, _LEAST_WEAK_OVERLAP),
            (far * is_strong, _LEAST_FAR_OVERLAP),
        ]:
            for index, track in best_pairs(scores * is_free, least):
                matched[index] = self._tracks[track]
                is_free[index], is_free[:, track] = False, False
        return matched


def _states(tracks: Sequence[_Track]) -> Floats:
    return np.array([track.state for track in tracks], np.float32).reshape(-1, 6)


def _carried(states: Floats, step: _Step) -> Floats:
    return np.concatenate(carry(states[:, :4], states[:, 4:], step.motion, step.seconds), 1)
