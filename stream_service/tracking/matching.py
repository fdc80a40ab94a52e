"""Decides which track each detected box belongs to."""

from collections.abc import Sequence

import numpy as np

from stream_service.sources.motion import Floats
from stream_service.tracking.boxes import are_parts, areas, best_pairs, grown, overlaps
from stream_service.tracking.flow import BOX, HELD_S, STILL_S, VELOCITY
from stream_service.tracking.track import ENDED_AFTER_S, Track

_NEAR_MARGIN, _FAR_MARGIN = 0.3, 1.0  # by which boxes are grown before they are compared
_LEAST_NEAR, _LEAST_WEAK, _LEAST_FAR = 0.3, 0.4, 0.1  # overlaps
_STRAIGHT_WEIGHT = 0.4  # of the overlap with where a track would be, had it gone straight on
_VELOCITY_WEIGHT, _MOST_VELOCITY = 1.5, 2.0  # of a difference in box sizes a second, and the most that counts
_HEIGHT_WEIGHT = 2.0  # of the logarithm of two heights' ratio
_FOLLOWED = 0.75  # an overlap
_SAME_AREA = 1.3  # the greatest ratio


def match(found: Floats, strong: int, tracks: Sequence[Track], then: Floats, moment: float) -> dict[int, int]:
    """Returns the index of a track by that of its detection. Strong boxes go first, and may be farther off.

    `found` has the detected states, of which the first `strong` are strong. `then` has the tracks' states in
    the same frame, which is at `moment`. A track that has long been still is found only where it is.
    """
    if not tracks:
        return {}
    boxes, followed = found[:, BOX], then[:, BOX].clip(0, 1)
    is_stirring, is_held = then[:, STILL_S] < ENDED_AFTER_S, then[:, HELD_S] > 0
    straight = np.array([track.straight_on(moment) for track in tracks])
    likeness = _likeness(found, then, np.array([track.heading for track in tracks]))

    def compared(margin: float) -> tuple[Floats, Floats]:
        """Returns each pair's overlap, and the score by which pairs are chosen."""
        here, ahead = (overlaps(grown(boxes, margin), grown(each, margin)) for each in (followed, straight))
        ahead *= is_stirring
        return np.maximum(here, ahead), (here + _STRAIGHT_WEIGHT * ahead) * likeness

    # What is being passed shows as a part of its box. A box of its own size may be it, driving off too.
    is_part = is_held & are_parts(boxes, followed)
    is_same_size = abs(np.log((areas(boxes)[:, None] + 1e-9) / (areas(followed) + 1e-9))) < np.log(_SAME_AREA)
    is_strong = (np.arange(len(found)) < strong)[:, None]
    (exact, exact_scores), (near, near_scores), (far, far_scores) = map(
        compared, (0, _NEAR_MARGIN, _FAR_MARGIN)
    )
    may_be_weak = np.where(is_held, is_part, exact >= _LEAST_WEAK) & [not track.is_hidden for track in tracks]
    is_free, matched = np.ones_like(near, bool), {}
    for scores, is_allowed in [
        (near_scores, is_strong & (near >= _LEAST_NEAR) & (is_part | ~is_held)),
        (exact_scores, ~is_strong & may_be_weak),
        (far_scores, is_strong & (far >= _LEAST_FAR) & np.where(is_held, is_same_size, is_stirring)),
    ]:
        for index, track in best_pairs(scores * (is_allowed & is_free), 1e-9):
            matched[index] = track
            is_free[index], is_free[:, track] = False, False
    return matched


def _likeness(found: Floats, tracks: Floats, headings: Floats) -> Floats:
    """Returns how alike each pair's heights and velocities are, up to 1: [found, tracks]."""
    heights, track_heights = (np.maximum(each[:, 3] - each[:, 1], 1e-6) for each in (found, tracks))
    apart = np.linalg.norm(found[:, None, VELOCITY] - headings, axis=-1)
    in_sizes = np.minimum(apart / np.sqrt(areas(found[:, BOX]) + 1e-12)[:, None], _MOST_VELOCITY)
    followed = overlaps(found[:, BOX], tracks[:, BOX]) > _FOLLOWED
    in_sizes[followed] = 0  # flow has taken the box right there, so the object has turned or stopped
    unlike = _VELOCITY_WEIGHT * in_sizes + _HEIGHT_WEIGHT * abs(np.log(heights[:, None] / track_heights))
    return np.asarray(np.exp(-unlike))
