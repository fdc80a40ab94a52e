import numpy as np
import pytest

from engine import Box
from stream_service.queries.anchors import with_anchor
from stream_service.queries.spec import Query
from stream_service.tracking.lines import LineJudge

LEFT_TO_RIGHT, UPWARDS = [(0, 0.5), (1, 0.5)], [(0.5, 1), (0.5, 0)]


def crossings(line, feet, anchor="bottom"):
    """None in `feet` is a frame in which the track is hidden."""
    judge, query = LineJudge(line), Query(id="q", kind="detect", prompt="x", line=line, anchor=anchor)
    boxes = [at and Box(at[0] - 0.04, at[1] - 0.2, at[0] + 0.04, at[1]) for at in feet]
    frames = [{1: with_anchor(box._asdict(), query)} if box else {} for box in boxes]
    return [direction for boxes in frames for _, direction in judge.crossings(boxes, {1})]


@pytest.mark.parametrize(
    ("line", "feet", "expected"),
    [
        (LEFT_TO_RIGHT, [(0.5, 0.4), (0.5, 0.6), (0.5, 0.4)], ["in", "out"]),
        (LEFT_TO_RIGHT[::-1], [(0.5, 0.4), (0.5, 0.6)], ["out"]),
        (UPWARDS, [(0.4, 0.5), (0.6, 0.5)], ["in"]),
        (UPWARDS, [(0.4, 0.5), (0.5, 0.5), (0.6, 0.5)], ["in"]),
        (UPWARDS, [(0.6, 0.5), (0.5, 0.5), (0.4, 0.5)], ["out"]),
        (UPWARDS, [(0.4, 0.5), None, (0.6, 0.5)], ["in"]),
        (UPWARDS, [(0.4, 1), (0.6, 1)], ["in"]),  # its feet are below the frame
        (UPWARDS, [(0.499, 0.5), (0.6, 0.5)], []),  # it appeared on the line
        (
            [(0.5, 0.6), (0.5, 0.4)],
            [(0.4, 0.8), (0.6, 0.8), (0.6, 0.5), (0.4, 0.5)],
            ["out"],
        ),  # around its end
    ],
)
def test_directions(line, feet, expected):
    assert crossings(line, feet) == expected


def test_the_anchor_is_the_bottom_or_the_centre():
    feet = [(0.5, 0.4), (0.5, 0.55)]
    assert (crossings(LEFT_TO_RIGHT, feet), crossings(LEFT_TO_RIGHT, feet, "center")) == (["in"], [])


@pytest.mark.parametrize("seed", range(5))
def test_lingering_on_the_line_counts_once_or_not_at_all(seed):
    lingering = [(0.5 + offset, 0.5) for offset in np.random.default_rng(seed).uniform(-0.015, 0.015, 100)]
    assert crossings(UPWARDS, [(0.4, 0.5), *lingering, (0.6, 0.5)]) == ["in"]
    assert crossings(UPWARDS, [(0.4, 0.5), *lingering, (0.4, 0.5)]) == []
