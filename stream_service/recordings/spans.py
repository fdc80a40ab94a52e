"""Joins a recording's matching moments into spans."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stream_service.search.embedder import CUT_OFF

_LONGEST_GAP_S = 1.5  # between the matches of a span
_NEAR_MISS, _LONGEST_NEAR_MISS_S = CUT_OFF / 5, 10.0  # a gap of such scores may be this long
_LEAST_SHARE = 0.01  # of a span's best score. Less is the scene around what was asked for


class Span(NamedTuple):
    file: Path
    start: float
    end: float
    best: float  # the time of the frame that scored highest
    score: float


def spans_of(moments: Sequence[Span]) -> Iterator[Span]:
    """Yields the matches among one file's scored moments, which are in order."""
    for run in _runs(moments, CUT_OFF):
        least = _LEAST_SHARE * max(moment.score for moment in run)
        for part in _runs(run, least) if least > CUT_OFF else [run]:
            yield max(part, key=lambda moment: moment.score)._replace(start=part[0].start, end=part[-1].end)


def _runs(moments: Sequence[Span], least: float) -> list[list[Span]]:
    runs: list[list[Span]] = []
    longest_gap_s = _LONGEST_GAP_S
    for moment in moments:
        if moment.score >= least:
            if not runs or moment.start - runs[-1][-1].end > longest_gap_s:
                runs.append([])
            runs[-1].append(moment)
            longest_gap_s = _LONGEST_NEAR_MISS_S if least == CUT_OFF else _LONGEST_GAP_S
        elif moment.score < _NEAR_MISS:
            longest_gap_s = _LONGEST_GAP_S
    return runs
