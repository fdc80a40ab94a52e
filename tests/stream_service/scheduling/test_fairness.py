"""Each stream keeps its share of one model, whatever the other streams and the calls ask for."""

import random

import pytest

from engine import Branch, Request, Result
from tests.support.counted_engine import STEP_TILES, TOKEN_TILES, CountedLink, Mix, write_shapes
from tests.support.pictures import flat
from tests.support.staged import USUAL

SLOW, FAST = 1.0, 0.003  # seconds for a tile: one frame misses the target, or several fit in a step
FRAME = 1 + STEP_TILES + 100 * TOKEN_TILES  # the cost of one frame's yes/no, in tiles
speeds = pytest.mark.parametrize("tile_s", [SLOW, FAST], ids=["slow", "fast"])


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    return write_shapes(tiny_model, tmp_path_factory.mktemp("shapes"))


def allowed_wait(participants, tile_s):
    """Three times what an equal share gives. A fast device's turn is a whole step of 11 ms."""
    return 3 * participants * max(FRAME, 0.011 / tile_s)


@speeds
async def test_32_long_queries_leave_a_yes_no_its_share(model, tile_s):
    mix = Mix(CountedLink(model, tile_s))
    mix.camera("greedy", 32, max_tokens=1024)
    mix.camera("quiet")
    await mix.run(40)
    assert mix.longest_wait("quiet") <= allowed_wait(2, tile_s)
    assert mix.device_s["quiet"] >= 0.4 * mix.link.now


@speeds
@pytest.mark.parametrize(
    ("calls", "shape"),
    [(3, {"characters": 6000, "max_tokens": 1024}), (10, {"pictures": 16, "max_tokens": 1024})],
    ids=["long chats", "16 images"],
)
async def test_calls_hold_half_of_the_pool_and_a_camera_keeps_answering(model, tile_s, calls, shape):
    mix = Mix(CountedLink(model, tile_s))
    for _ in range(calls):
        await mix.call(**shape)
    mix.camera("quiet")
    await mix.run(100)
    assert mix.link.info.kv_tokens / 4 < mix.most_call_pages <= mix.link.info.kv_tokens / 2
    assert mix.longest_wait("quiet") <= allowed_wait(2, tile_s)


@pytest.mark.parametrize("characters", [1200, 1930], ids=["over half", "nearly all"])
async def test_a_call_that_is_larger_than_half_of_the_pool_is_answered(model, characters):
    mix = Mix(CountedLink(model, FAST, kv_tokens=2000))
    for number in range(4):
        mix.camera(f"camera{number}", max_tokens=5 + number)
    await mix.run(10)
    for _ in range(2):
        await mix.call(characters=characters, max_tokens=20)
    await mix.run(100, until=lambda: len(mix.answered_at["call"]) == 2)
    assert len(mix.answered_at["call"]) == 2


async def test_a_call_that_may_be_shortened_is_fitted_to_half_of_the_pool(model):
    mix = Mix(CountedLink(model, FAST, kv_tokens=2000))
    await mix.call(characters=100, max_tokens=4096, fit_context=True)
    await mix.run(1)
    assert mix.most_call_pages == 1000


async def test_a_streams_own_long_queries_do_not_hold_its_yes_no_back(model):
    mix = Mix(CountedLink(model, FAST))
    mix.camera("long", 20, {"kind": "yes_no", "prompt": "Is quick?"}, max_tokens=1024)
    await mix.run(30)
    assert len(mix.answered_at["quick"]) >= 10


def test_a_steps_time_is_split_by_all_of_its_work(model):
    link, asked = CountedLink(model, SLOW), [Branch("?", max_tokens=1)]
    picture, text = [
        event
        for event in link.engine.stream(Request([flat(0)], asked), Request(["x" * 300], asked))
        if isinstance(event, Result)
    ]
    for result, tiles in [(picture, 1), (text, 0)]:
        work = tiles + result.prompt_tokens * TOKEN_TILES
        assert result.timing.device_ms / 1e3 == pytest.approx(work * SLOW, rel=0.05)


@pytest.mark.parametrize("seed", range(10))
async def test_any_mix_leaves_each_stream_its_share(model, seed):
    rng = random.Random(seed)
    tile_s = (SLOW, FAST)[seed % 2]
    mix = Mix(CountedLink(model, tile_s, kv_tokens=rng.choice([8192, 16384])))
    quiet, greedy = [f"quiet{n}" for n in range(rng.randint(1, 5))], rng.choice([0, 1, 2, 5])
    for number in range(greedy):
        mix.camera(f"greedy{number}", rng.choice([1, 8, 32]), max_tokens=rng.choice([20, 200, 1024]))
    for name in quiet:
        mix.camera(name)
    for _ in range(4):
        for _ in range(rng.randint(0, 5)):
            pictures, characters = rng.choice([(0, 3000), (1, 20), (16, 200), (40, 0)])
            await mix.call(pictures, characters, max_tokens=rng.choice([1, 30, 1000]))
        await mix.run(30)
    participants = len(quiet) + greedy + 1
    assert mix.most_call_pages <= mix.link.info.kv_tokens / 2
    # A query has one frame in flight, so it cannot fill its turn where a step holds several.
    least_share = (0.5 if tile_s == SLOW else 0.25) / participants
    for name in quiet:
        assert mix.longest_wait(name) <= allowed_wait(participants, tile_s), name
        assert mix.device_s[name] >= least_share * mix.link.now, name


PASS_S = 0.2 / FRAME  # seconds for a tile, such that a frame's yes/no takes 0.2


def wolf(index):
    return str(index % 10)


def visits(first, every):
    """Returns the scenes of a camera that has a visitor for five frames in `every`."""
    return lambda index: "1" if index >= first and (index - first) % every < 5 else USUAL


@pytest.mark.parametrize("seed", range(5))
async def test_any_news_leaves_each_stream_half_of_its_share(model, seed):
    rng, mix = random.Random(seed), Mix(CountedLink(model, PASS_S))
    scenes = {f"wolf{number}": wolf for number in range(rng.randint(1, 5))}
    scenes |= {f"door{number}": visits(rng.randint(20, 50), 30) for number in range(rng.randint(0, 3))}
    scenes |= {f"quiet{number}": lambda _: USUAL for number in range(rng.randint(2, 4))}
    for name, scene_at in scenes.items():
        mix.restless(name, scene_at)
    await mix.run(200)
    for name in scenes:
        assert mix.device_s[name] >= 0.45 * mix.link.now / len(scenes), name
        assert mix.longest_wait(name) * PASS_S <= len(scenes), name
    assert (
        1.5 * mix.device_s["quiet0"] < mix.device_s["wolf0"] < 2 * mix.device_s["quiet0"] + 7 * 0.2
    )  # and its lead


@pytest.mark.parametrize("wolves", [0, 3])
async def test_sixteen_restless_cameras_miss_no_visit(model, wolves):
    rng, mix = random.Random(0), Mix(CountedLink(model, PASS_S))
    firsts = {f"door{number}": rng.randint(50, 250) for number in range(16 - wolves)}
    for name, first in firsts.items():
        mix.restless(name, visits(first, 1000))
    for number in range(wolves):
        mix.restless(f"wolf{number}", wolf)
    await mix.run(170)
    delays = [
        min((at - first / 10 for index, at in mix.results[name] if 0 <= index - first < 5), default=99)
        for name, first in firsts.items()
    ]
    assert max(delays) < 1.5 and sorted(delays)[len(delays) // 2] <= 0.6, delays
