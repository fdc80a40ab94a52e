import math
import random

import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.geometry import check_zone, is_inside
from stream_service.queries.stream_spec import parse_stream

CARS = {"id": "cars", "kind": "detect", "prompt": "car"}
RED = {"id": "red", "kind": "yes_no", "prompt": "Is it red?"}
LINE = [[0, 0.5], [1, 0.5]]


def parse(*queries):
    return parse_stream({"queries": list(queries)}, Limits()).queries


@pytest.mark.parametrize(
    ("queries", "cause"),
    [
        ([CARS | {"zone": [[0, 0], [1, 1]]}], "at least three different points, and this has 2"),
        ([CARS | {"zone": []}], "at least three"),
        ([CARS | {"zone": [[0, 0], [1, 1], [1, 0], [0, 0.8]]}], "crosses itself"),
        ([CARS | {"zone": [[0, 0], [0.5, 0.5], [1, 1]]}], "no area"),
        ([CARS | {"zone": [[0, 0], [640, 0], [640, 480]]}], "not pixels"),
        ([CARS | {"zone": [[0, n / 100] for n in range(65)]}], "at most 64"),
        ([CARS | {"line": [[0.5, 0.5], [0.5, 0.5]]}], "no length"),
        ([CARS | {"line": [[0, 0], [0.5, 0.5], [1, 0]]}], "two points"),
        ([CARS | {"line": [[0, 240], [640, 240]]}], "not pixels"),
        ([CARS | {"line": [0, 0.5, 1, 0.5]}], r"as \[x, y\]"),
        ([CARS | {"line": LINE, "track": False}], "needs tracking"),
        ([CARS | {"alert": {"crossing": "in"}}], "needs a line"),
        ([CARS | {"line": LINE, "alert": {"crossing": "in", "for_s": 1}}], "no for_s"),
        (
            [CARS | {"line": LINE, "alert": {"crossing": "in", "min_count": 2}}],
            "neither equals nor min_count",
        ),
        ([RED | {"track": True}], "takes no track"),
        ([CARS | {"kind": "point", "line": LINE}], "takes no line"),
        ([CARS, RED | {"each": "car"}], "did you mean 'cars'"),
        ([CARS | {"kind": "point"}, RED | {"each": "cars"}], "whose kind is 'point' and not 'detect'"),
        ([CARS, RED | {"each": "cars", "crop": {"x_min": 0.5}}], "neither crop nor frames"),
        ([CARS, RED | {"each": "cars", "frames": 2}], "neither crop nor frames"),
        ([CARS | {"when": "caption"}, {"kind": "caption"}], "whose kind is 'caption'"),
        ([RED | {"when": "red"}], "circle"),
        ([CARS | {"when": "red"}, RED | {"each": "cars"}], "circle"),
    ],
)
def test_a_wrong_query_is_refused_with_its_cause(queries, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        parse(*queries)
    assert refusal.value.code == "bad_query"


def test_a_query_reads_back_as_it_was_written():
    written = CARS | {"zone": [[0, 0], [1, 0], [1, 1], [0, 0]], "line": LINE, "anchor": "center"}
    assert parse(written)[0].written == written


@pytest.mark.parametrize("seed", range(20))
def test_a_star_holds_its_centre_and_nothing_beyond_its_tips(seed):
    rng, corners = random.Random(seed), 5 + seed
    rays = [(rng.uniform(0.1, 0.4), math.tau * number / corners) for number in range(corners)]

    def scaled(factor):
        return [(0.5 + factor * r * math.cos(a), 0.5 + factor * r * math.sin(a)) for r, a in rays]

    check_zone(zone := scaled(1)[:: rng.choice((1, -1))])
    assert all(is_inside(point, zone) for point in scaled(0.9))
    assert not any(is_inside(point, zone) for point in scaled(1.1))


def test_a_zone_that_reaches_the_frames_edge_holds_what_is_on_it():
    assert all(is_inside(point, [(0, 0), (1, 0), (1, 1), (0, 1)]) for point in [(0.5, 1), (1, 1), (0, 0)])


@pytest.mark.parametrize(
    ("fields", "share"), [({}, 0.4), ({"min_score": 0.1}, 0), ({"alert": {"min_probability": 0}}, 0)]
)
def test_a_threshold_of_the_users_turns_the_share_of_the_best_score_off(fields, share):
    assert to_branch(parse(CARS | fields)[0], Limits()).constraint.min_share == share
