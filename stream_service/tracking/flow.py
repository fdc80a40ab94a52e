"""Moves boxes with the picture's motion.

An object's state is a row of numbers, whose columns are named here. Lengths are in fractions of the frame.
"""

import numpy as np

from stream_service.queries.geometry import AT_EDGE
from stream_service.sources.motion import Floats, Motion

BOX = slice(0, 4)
VELOCITY = slice(4, 6)  # a second; NaN until it has been measured
STILL_S = 6  # for which it has not moved
HELD_S = 7  # for which it ignores motion, since that is someone else's
COVERED = 8  # 1 if the last detection showed a part of it at most
FLOOR, TALLEST = 9, 10  # a box that is cut off below stretches down to this y as it rises, up to this height
COLUMNS = 11

PARKED_S = 2.0  # what has been still for this long is not taken along by what passes it
LEAVING_SPEED = 0.5  # box sizes a second

_LEAST_COVER = 0.04  # the share of a box that must move, or its object stands still
_AGREEMENT = 0.35  # shifts agree if they differ by less than this many box sizes a second
_LEAST_AGREEMENT = 0.5  # or by less than this many pixels
_TRUST = 0.15  # the share of the box that must agree with a new velocity, to replace half of the old
_ROUNDS = 6
_GAIN = 1.05  # flow falls short, since its windows take in some still background
_STILL_SPEED = 0.08  # box sizes a second
_LEAVING_SHARE = 0.15  # of a box, outside the frame
_SURROUNDINGS = 3.0  # halves of a box, from its centre
_STRIP = 0.65  # of a box's width or height
_HOLD_S, _LEAST_HOLD_S = 2.0, 0.3
_MOST_STRETCH = 2.0  # times the detected height


def states_of(boxes: Floats, floor: float) -> Floats:
    """Returns the states of newly detected boxes. `floor` is the picture's lower edge."""
    states = np.zeros((len(boxes), COLUMNS), np.float32)
    states[:, BOX], states[:, VELOCITY] = boxes, np.nan
    states[:, FLOOR] = np.where(boxes[:, 3] >= floor - AT_EDGE, boxes[:, 3], -np.inf)
    states[:, TALLEST] = _MOST_STRETCH * (boxes[:, 3] - boxes[:, 1])
    return states


def carry(states: Floats, motion: Motion, seconds: float) -> Floats:
    """Returns the states one frame later."""
    states = states.copy()
    if not len(states):
        return states
    boxes, velocities = states[:, BOX], states[:, VELOCITY]
    sides, still_s = boxes[:, 2:] - boxes[:, :2], states[:, STILL_S]
    if len(motion.points):
        measured, seen = _follow(states, motion, seconds)
    else:
        measured, seen, states[:, HELD_S] = np.nan_to_num(velocities), np.zeros_like(sides[:, :1]), 0
    # Flow fails on the last of an object that leaves the frame, so its box goes on by itself.
    outside = np.where(measured > 0, boxes[:, 2:] - 1, -boxes[:, :2])
    seen[((outside > _LEAVING_SHARE * sides) & (abs(measured) > LEAVING_SPEED * sides)).any(1)] = 1

    velocities[:] = measured * seen
    shifts = velocities * (seconds * _GAIN)
    boxes[:, :2] += shifts
    boxes[:, 2:] += shifts
    boxes[:, 3] = np.maximum(boxes[:, 3], np.minimum(states[:, FLOOR], boxes[:, 1] + states[:, TALLEST]))
    still_s[:] = (still_s + seconds) * (abs(shifts) <= _STILL_SPEED * seconds * sides.max(1)[:, None]).all(1)
    return states


def _follow(states: Floats, motion: Motion, seconds: float) -> tuple[Floats, Floats]:
    """Returns the boxes' velocities [n, 2], and how surely each was seen to move [n, 1]. It sets `HELD_S`.

    A box takes the shift on which most of its points agree, of those near its own velocity. A point in two
    boxes counts for the one that it fits better. So someone who passes in front does not take the box along.
    """
    size = np.array(motion.size, np.float32)
    starts, ends, velocities = states[:, :2], states[:, 2:4], states[:, VELOCITY]
    centres = (starts + ends) * (size / 2)
    halves = np.maximum((ends - starts) * (size / 2), motion.spacing)
    quarters = halves[:, :1] * halves[:, 1:]
    across, down = (
        (motion.points[:, axis] - centres[:, axis, None]) / halves[:, axis, None] for axis in (0, 1)
    )
    # [boxes, points]. The weights would sum to 1 if all of a box moved; its middle counts most.
    central = np.maximum(1 - across**2, 0) * np.maximum(1 - down**2, 0)
    weights = central * (motion.spacing**2 * 9 / 16 / quarters)
    cover = weights.sum(1, keepdims=True)

    is_known = ~np.isnan(velocities[:, :1])
    expected = np.where(is_known, velocities * (size * seconds), weights @ motion.shifts / (cover + 1e-9))
    width = np.maximum(_AGREEMENT * seconds * 2 * np.sqrt(quarters), _LEAST_AGREEMENT)

    # Mean shift, with a kernel whose long tail lets an object turn. Shifts are in units of its width.
    shifts, xs, ys = expected / width, motion.shifts[:, 0] / width, motion.shifts[:, 1] / width
    for number in range(_ROUNDS):
        agreement = 1 / (1 + (xs - shifts[:, :1]) ** 2 + (ys - shifts[:, 1:]) ** 2) ** 2
        if not number:
            claims = central * agreement + 1e-12
            weights *= np.where(is_known, claims / claims.max(0), 1)
        votes = weights * agreement
        support = votes.sum(1, keepdims=True)
        shifts = votes @ motion.shifts / (width * (support + 1e-9))
    trust = np.where(is_known, support / (support + _TRUST), 1)
    measured = (expected + trust * (shifts * width - expected)) / (size * seconds)

    held_s, at_risk = states[:, HELD_S], (states[:, STILL_S] >= PARKED_S) & (cover[:, 0] > 0)
    held_s *= at_risk
    if at_risk.any():
        held_s[at_risk] = _holds(states[at_risk], np.stack([across[at_risk], down[at_risk]]), seconds)
        measured[held_s > 0] = 0
    return measured, np.minimum(cover / _LEAST_COVER, 1)


def _holds(states: Floats, places: Floats, seconds: float) -> Floats:
    """Returns `HELD_S` for parked boxes with motion in them. `places` is [2, boxes, points], in half boxes.

    Someone else's motion arrives from one side, whereas an object sets off within its box, and a pan moves
    all around it. Once it is inside, it is known by filling only a strip of the box.
    """
    distances = abs(places).max(0)
    around, inside = distances < _SURROUNDINGS, distances < 1
    is_arriving = abs((places * around).sum(2)).max(0) > around.sum(1)  # its middle is outside the box
    spans = np.where(inside, places, -1).max(2) - np.where(inside, places, 1).min(2)
    is_within = (states[:, HELD_S] > 0) & (spans.min(0) < 2 * _STRIP)
    left_s = np.maximum(states[:, HELD_S] - seconds, is_within * _LEAST_HOLD_S)
    return np.where(is_arriving | (states[:, COVERED] > 0), _HOLD_S, left_s)
