from pathlib import Path

import pytest

from stream_service.recordings.spans import Span, spans_of
from stream_service.search.embedder import CUT_OFF

NO, NEAR, WEAK = CUT_OFF / 100, CUT_OFF / 2, CUT_OFF * 2


@pytest.mark.parametrize(
    ("moments", "expected"),
    [
        ([(5, NO), (5, NEAR)], []),
        ([(5, NO), (1, 0.1), (2, 0.5), (1, NO), (1, 0.2), (2, NO), (1, WEAK)], [(5, 10, 6), (12, 13, 12)]),
        ([(1, WEAK), (8, NEAR), (1, 0.01), (8, NEAR), (3, NEAR), (1, WEAK)], [(0, 10, 9), (21, 22, 21)]),
        ([(60, WEAK), (5, 0.9), (4, WEAK), (5, 0.5), (60, WEAK)], [(60, 65, 60), (69, 74, 69)]),
    ],
    ids=["none", "a brief gap", "near misses", "the empty scene matches a little"],
)
def test_neighbouring_matches_become_one_span(moments, expected):
    scored, start = [], 0
    for seconds, score in moments:
        scored.append(Span(Path("a"), start, start + seconds, start, score))
        start += seconds
    assert [span[1:4] for span in spans_of(scored)] == expected
