import random

import pytest

from engine import Box, Result
from stream_service.queries.answers import to_value
from stream_service.queries.spec import Query

AT_A_WEBCAM = Box(0.27, 0.06, 0.72, 1.0, 0.3)


def rectangle(top, bottom):
    return [[0.05, top], [0.95, top], [0.95, bottom], [0.05, bottom]]


def reported(box, **fields):
    query = Query(id="people", kind="detect", prompt="person", **fields)
    return to_value(query, Result(request="", branch=0, finish="stop", boxes=(box,)))


@pytest.mark.parametrize("crop", [None, {"y_max": 0.98}, {"y_min": 0.1, "y_max": 0.9}])
@pytest.mark.parametrize("margin", [0.05, 0.2])
def test_someone_whom_the_picture_cuts_off_is_in_a_zone_around_him(crop, margin):
    (found,) = reported(AT_A_WEBCAM, zone=rectangle(margin, 1 - margin), crop=crop)
    assert found["anchor"][1] == pytest.approx(min(1 - margin, found["y_max"]), abs=0.015)


@pytest.mark.parametrize(
    ("box", "zone"),
    [
        (Box(0.4, 0.3, 0.6, 1.0), rectangle(0.4, 0.7)),  # he stands in front of it
        (Box(0.4, 0.1, 0.6, 0.96), rectangle(0.05, 0.95)),  # his feet are in view
    ],
)
def test_someone_whose_feet_are_not_in_a_zone_is_outside(box, zone):
    assert reported(box, zone=zone) == []


@pytest.mark.parametrize("seed", range(10))
def test_an_anchor_never_rises_over_a_level_line(seed):
    rng = random.Random(seed)
    line = [[0, rng.uniform(0.7, 0.97)], [1, rng.uniform(0.7, 0.97)]]
    assert reported(AT_A_WEBCAM, line=line)[0]["anchor"] == [0.495, 1]
