"""Groups a recording's moments into episodes.

A cut always starts one. Within a shot, a scene at rest is one episode, and so is a visit: all that happens
until that scene is back. A stretch that never rests is divided where it changes most.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import cv2
import numpy as np

from stream_service.recordings.moments import ALIKE, DRIFT, SAME, Moment, changes, difference

_LONGEST_VISIT_S, _LONGEST_BUSY_S = 120.0, 30.0
_MOST_BUSY_PARTS = 20  # in a long recording, busy episodes may be this part of it
_SHORTEST_PASSAGE_S = 4.0  # a briefer change between two scenes belongs to the second
_SHORTEST_ENDING_S = 1.5  # a briefer one at the end of a shot belongs to the scene before it
_LEFT_BEHIND = 0.25  # a scene is back once it differs by this share of the visit's largest difference
_SLIGHT, _CLOSER_WITHIN_S = 0.1, 30.0  # or by this share, if it comes much closer still within this time
_LARGEST_THING = 0.4  # a change in more cells is of the light or the view
_MARGIN = np.ones((5, 5), np.uint8)  # cells around a thing, into which it may move


class Episode(NamedTuple):
    start: float
    end: float
    best: Moment


class _Part(NamedTuple):
    moments: Sequence[Moment]
    best: Moment
    is_lasting_change: bool = False  # the scene before it does not come back


def episodes_of(moments: Sequence[Moment]) -> list[Episode]:
    """Returns episodes that cover all the moments, in order."""
    longest_busy_s = max(_LONGEST_BUSY_S, moments[-1].end / _MOST_BUSY_PARTS)
    cuts = [0, *(n for n, moment in enumerate(moments) if n and moment.follows_cut), len(moments)]
    episodes: list[Episode] = []
    for first, last in pairwise(cuts):
        for part in _without_fidgets(list(_parts(moments[first:last], longest_busy_s))):
            is_gradual = all(moment.is_gradual for moment in part.moments)
            if episodes and are_alike(episodes[-1].best, part.best, DRIFT if is_gradual else SAME):
                episodes[-1] = episodes[-1]._replace(end=part.moments[-1].end)
            else:
                episodes.append(Episode(part.moments[0].start, part.moments[-1].end, part.best))
    return episodes


def are_alike(one: Moment, other: Moment, most: float = ALIKE) -> bool:
    return difference(one.thumbnail, other.thumbnail) <= most


def _seconds(moments: Sequence[Moment]) -> float:
    return moments[-1].end - moments[0].start


def _parts(shot: Sequence[Moment], longest_busy_s: float) -> Iterator[_Part]:
    start, is_back = 0, False
    while start < len(shot):
        rest = start if is_back else next((n for n in range(start, len(shot)) if shot[n].has_settled), None)
        if rest is None:
            if start and _seconds(shot[start:]) < _SHORTEST_ENDING_S:
                yield _Part(shot[start:], shot[start - 1])
            else:
                yield from _divided(shot[start:], longest_busy_s)
            return
        scene, first = shot[rest], rest
        is_lasting_change = bool(start) and not is_back
        if is_lasting_change:  # the ends of the passage belong to the scenes that they are near
            former = shot[start - 1]
            near = difference(former.thumbnail, scene.thumbnail) / 2
            while start < rest and are_alike(former, shot[start], near):
                yield _Part([shot[start]], former)
                start += 1
            while first > start and are_alike(scene, shot[first - 1], near):
                first -= 1
        if first > start and _seconds(shot[start:first]) >= _SHORTEST_PASSAGE_S:
            yield from _divided(shot[start:first], longest_busy_s)
            start = first
        yield _Part(shot[start : rest + 1], scene, is_lasting_change)
        visit = _visit(shot, rest)
        start, is_back = rest + 1 + len(visit.moments if visit else ()), visit is not None
        if visit:
            yield visit


def _visit(shot: Sequence[Moment], rest: int) -> _Part | None:
    """Returns what happens between a scene at rest and its return, or None if it does not return soon."""
    scene = shot[rest]
    later = list(takewhile(lambda moment: moment.start - scene.end <= _LONGEST_VISIT_S, shot[rest + 1 :]))
    away = [difference(scene.thumbnail, moment.thumbnail) for moment in later]
    for back in range(1, len(later)):
        if away[back] > _LEFT_BEHIND * (peak := max(away[:back])):
            continue
        soon = (n for n in range(back, len(later)) if later[n].start - later[back].start <= _CLOSER_WITHIN_S)
        if away[back] <= 2 * min(away[n] for n in soon) + _SLIGHT * peak:
            end = back
            while end + 1 < len(later) and away[end + 1] < away[end] and not later[end].has_settled:
                end += 1  # a shadow or a foot is still leaving
            best = max(range(end), key=lambda n: away[n] * _seconds([later[n]]))
            return _Part(later[:end], later[best])
    return None


def _divided(moments: Sequence[Moment], longest_s: float) -> Iterator[_Part]:
    """Divides a busy stretch at the largest change near its middle, until each part is short enough."""
    count = len(moments)
    if count == 1 or _seconds(moments) <= longest_s:
        middle = (moments[0].start + moments[-1].end) / 2
        yield _Part(moments, next(moment for moment in moments if moment.end >= middle))
        return
    middles = range(max(count // 3, 1), 2 * count // 3 + 1)
    at = max(middles, key=lambda n: difference(moments[n - 1].thumbnail, moments[n].thumbnail))
    yield from _divided(moments[:at], longest_s)
    yield from _divided(moments[at:], longest_s)


def _without_fidgets(parts: list[_Part]) -> list[_Part]:
    """Joins the parts in which a thing only shifts, after it has come for good or before it goes."""
    joins: set[int] = set()  # a part's number stands for the border before it
    for border in range(1, len(parts)):
        if border in joins or not parts[border].is_lasting_change:
            continue
        before = next(part for part in reversed(parts[:border]) if part.best.has_settled or part is parts[0])
        thing = changes(before.best.thumbnail, parts[border].best.thumbnail)
        if thing.mean() > _LARGEST_THING:
            continue
        place = cv2.dilate(thing.astype(np.uint8), _MARGIN) > 0
        for outwards in (range(border + 1, len(parts)), range(border - 1, 0, -1)):
            for other in outwards:
                shift = changes(parts[other - 1].best.thumbnail, parts[other].best.thumbnail)
                if 2 * shift.sum() > thing.sum() or 4 * (shift & ~place).sum() > shift.sum():
                    break
                joins.add(other)
    borders = [*(n for n in range(len(parts)) if n not in joins), len(parts)]
    return [_joined(parts[first:last]) for first, last in pairwise(borders)]


def _joined(parts: list[_Part]) -> _Part:
    longest = max(parts, key=lambda part: _seconds(part.moments))
    return _Part([moment for part in parts for moment in part.moments], longest.best)
