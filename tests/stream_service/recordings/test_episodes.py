from itertools import pairwise

import numpy as np
import pytest

from stream_service.recordings.episodes import episodes_of
from tests.support.recordings import BLUE, GREEN, RED, moments_of, record, room

EMPTY = room()


def borders(file):
    episodes = episodes_of(moments_of(file))
    assert all(one.end == other.start for one, other in pairwise(episodes))
    assert all(episode.start <= episode.best.best < episode.end for episode in episodes)
    return [episode.start for episode in episodes] + [episodes[-1].end]


def fidgeting(colour):
    return [(3, room((colour, 50))), (3, room((colour, 52))), (3, room((colour, 50)))]


def walking(colour):
    return [(0.2, room((colour, x))) for x in range(0, 100, 10)]


CASES = {
    "visits": (
        [(4, EMPTY), *fidgeting(RED), (2, EMPTY), *walking(GREEN), (4, EMPTY)],
        [0, 4, 13, 15, 17, 21],
    ),
    "it starts and ends during a visit": ([*fidgeting(RED), (4, EMPTY), *fidgeting(GREEN)], [0, 9, 13, 22]),
    "things stay": ([(4, EMPTY), (4, room((RED, 10))), (4, room((RED, 10), (BLUE, 90)))], [0, 4, 8, 12]),
    "a visitor leaves a thing": (
        [(4, EMPTY), *walking(RED), (3, room((RED, 10), (RED, 40))), (4, room((BLUE, 122)))],
        [0, 4, 9, 13],
    ),
    "cuts": ([(3, EMPTY), (1, room(seed=1)), (2, room(seed=2)), (3, EMPTY)], [0, 3, 4, 6, 9]),
    "dusk": ([(1, np.uint8(EMPTY * light)) for light in np.linspace(1, 0.75, 20)], [0, 20]),
    "one frame": ([(0.1, EMPTY)], [0, 0.1]),
}


@pytest.mark.parametrize("name", CASES)
def test_episodes_start_where_the_scene_changes(tmp_path, name):
    scenes, expected = CASES[name]
    assert borders(record(tmp_path / "a.mp4", *scenes)) == pytest.approx(expected, abs=1)


def test_a_scene_that_never_rests_is_divided_into_a_few_episodes(tmp_path):
    scenes = [(0.2, room((RED, 5 * n % 108), (BLUE, -3 * n % 101))) for n in range(350)]
    file = record(tmp_path / "a.mp4", *scenes)
    assert all(5 < end - start <= 30 for start, end in pairwise(borders(file)))


def test_each_visitor_has_an_episode(footage):
    found = borders(footage / "clips/one-by-one-person-detection.mp4")
    assert found == pytest.approx([0, 6, 20, 23, 45, 50, 70, 74, 87, 92, 120, 123, 136, 139], abs=2)
