"""One followed object: what detections do to it, and whether it is in good view."""

import math
from dataclasses import dataclass, field

import numpy as np

from stream_service.queries.geometry import AT_EDGE
from stream_service.sources.motion import Floats
from stream_service.tracking.boxes import are_parts, overlaps
from stream_service.tracking.flow import BOX, COVERED, HELD_S, LEAVING_SPEED, PARKED_S, STILL_S, VELOCITY

ENDED_AFTER_S = 2.5  # without a confirmation, by a detection that missed it
_HIDDEN_AFTER_S = 0.5  # likewise
_BEHIND_HIDDEN_AFTER_S = 1.5  # likewise, if another box covers it
_MOST_WEAK_S = 3.0  # for which weak boxes alone keep a track going
_MOST_COVERED_S = 60.0  # for which a parked object is taken to be behind what covers it

_SIZE_GAIN = 0.7  # the share of a change of size that is believed at once
_SAME_PLACE, _SAME_OBJECT = 0.7, 0.2  # overlaps
_STOPPED_S = 0.3  # what is detected after standing still for this long is parked
_MOVED_WEIGHT = 0.6  # in its heading, of the way between two detections; the rest is the flow's
_LEAST_VIEW = 0.6  # of an object's width or height, where the picture cuts it off
_ENTERING_SPEED = 0.3  # box sizes a second
_SLIVER, _ENTERED = 0.1, 0.25  # how far a box reaches into the picture, as a share of that
_AXES = np.array([0, 1, 0, 1])  # of a box's edges


@dataclass(eq=False)
class Track:
    """`bounds` are the edges of the picture that the detector sees."""

    id: int
    bounds: Floats
    state: Floats  # in the last frame
    confirmed: Floats  # its state in the frame of the last detection that matched it
    is_newcomer: bool  # it was not there at the detection before its last
    whole: Floats = field(default_factory=lambda: np.zeros(2, np.float32))  # its greatest width and height
    heading: Floats = field(default_factory=lambda: np.zeros(2, np.float32))  # its velocity about then
    score: float | None = None
    confirmed_at: float = -math.inf
    strong_at: float = -math.inf  # the moment of the last strong box
    covered_at: float = -math.inf  # and of the last detection in which it was parked behind something
    is_hidden: bool = False  # the detector has lost it, but it keeps its id for a while

    def straight_on(self, moment: float) -> Floats:
        """Returns where its box would be, had it kept its heading."""
        seconds = min(moment - self.confirmed_at, ENDED_AFTER_S)
        return np.asarray(self.confirmed[BOX] + self.heading[_AXES] * seconds)

    def corrected(self, then: Floats, found: Floats) -> Floats:
        """Returns its state in a detection's frame, from the state that it had there and the detected one."""
        box, former = found[BOX], then[BOX]
        overlap = overlaps(box[None], former[None].clip(0, 1)).item()
        if then[HELD_S] and are_parts(box[None], former[None]).item():
            state = then.copy()
            state[COVERED] = overlap < _SAME_PLACE
            return state
        state = found.copy()
        if overlap >= _SAME_OBJECT:
            state[VELOCITY] = then[VELOCITY]
            if not any(self._cut_edges(box) + self._cut_edges(former)):
                excess = (_sides(box) - _sides(former)) * (1 - _SIZE_GAIN) / 2
                state[BOX] += np.concatenate([excess, -excess])
        if overlap >= _SAME_PLACE and then[STILL_S] >= _STOPPED_S:
            state[STILL_S], state[HELD_S] = max(then[STILL_S], PARKED_S), then[HELD_S]
        return state

    def confirm(self, then: Floats, now: Floats, score: float | None, moment: float, is_strong: bool) -> None:
        """Takes its states in the frame of a detection that found it, and in the last frame."""
        self.is_newcomer &= self.confirmed_at == -math.inf
        self.heading, seconds = then[VELOCITY], moment - self.confirmed_at
        if 0 < seconds < ENDED_AFTER_S:
            moved = (then[BOX] - self.confirmed[BOX]).reshape(2, 2).mean(0) / seconds
            self.heading = self.heading + _MOVED_WEIGHT * (moved - self.heading)
        self.confirmed, self.state, self.score = then, now, score
        self.confirmed_at, self.is_hidden = moment, False
        self.strong_at = moment if is_strong else self.strong_at
        self.covered_at = moment if then[HELD_S] else self.covered_at
        sides, is_cut = _sides(then[BOX]), np.reshape(self._cut_edges(then[BOX]), (2, 2)).any(0)
        self.whole = np.where(is_cut, np.maximum(self.whole, sides), sides)

    def miss(self, then: Floats, moment: float, is_behind: bool) -> None:
        """Notes a detection without it. `is_behind` says whether a detected box covers its place."""
        self.state[COVERED] = 1
        outwards = np.concatenate([-self.heading, self.heading]) > LEAVING_SPEED * np.tile(
            _sides(then[BOX]), 2
        )
        if outwards[self._cut_edges(then[BOX])].any() and not is_behind:
            self.confirmed_at = -math.inf  # it has left, and the next to come in there is someone else
        has_stayed = self.confirmed[STILL_S] >= PARKED_S and then[STILL_S] >= moment - self.confirmed_at
        if has_stayed and (is_behind or then[HELD_S]) and not self.is_hidden:
            self.confirmed_at = self.covered_at = moment
        patience_s = _BEHIND_HIDDEN_AFTER_S if is_behind else _HIDDEN_AFTER_S
        self.is_hidden |= moment - self.confirmed_at >= patience_s

    def has_ended(self, moment: float) -> bool:
        return (
            moment - self.confirmed_at >= ENDED_AFTER_S
            or moment - max(self.strong_at, self.covered_at) > _MOST_WEAK_S
            or moment - self.strong_at > _MOST_COVERED_S
        )

    def is_in_good_view(self) -> bool:
        """Returns False while it is covered, or only a small part of it has come in or is left."""
        if self.state[COVERED]:
            return False
        now, then = self._cut_edges(self.state[BOX]), self._cut_edges(self.confirmed[BOX])
        if not any(now + then):
            return True
        sides = _sides(self.state[BOX].clip(0, 1))[_AXES]
        shares = sides / _sides(self.bounds)[_AXES]
        is_coming = np.concatenate([self.heading, -self.heading]) > _ENTERING_SPEED * sides
        is_entering = (is_coming & (shares < _ENTERED)) | (self.is_newcomer & (shares < _SLIVER))
        is_poor = is_entering | (sides < _LEAST_VIEW * self.whole[_AXES])
        return not (is_poor[now].any() or is_poor[then].any())

    def _cut_edges(self, box: Floats) -> list[bool]:
        (left, top, right, bottom), bounds = box.tolist(), self.bounds.tolist()
        gaps = (left - bounds[0], top - bounds[1], bounds[2] - right, bounds[3] - bottom)
        return [gap <= AT_EDGE for gap in gaps]


def _sides(box: Floats) -> Floats:
    return box[2:] - box[:2]
