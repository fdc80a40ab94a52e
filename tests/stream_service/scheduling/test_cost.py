"""Cost is counted in calls, which a busy machine does not change."""

import random
import sys

from stream_service.scheduling.fair_queue import FairQueue
from tests.support.hand_driven import INFO, HandDrivenEngine, ask, frame, node_over, prepared


async def calls_for_each_answer(streams):
    """Overloaded, so that every stream is always waiting."""
    engine, calls = HandDrivenEngine(INFO), 0
    manager = node_over(engine).streams
    entered = [manager.connect(f"s{number}") for number in range(streams)]
    cameras = [each.__enter__() for each in entered]
    for camera in cameras:
        camera.set_queries([ask("q")])

    def count(called, event, _):
        nonlocal calls
        calls += event == "call" and "stream_service" in called.f_code.co_filename

    sys.setprofile(count)
    try:
        for turn in range(600):
            for camera in (cameras[(2 * turn + step) % streams] for step in (0, 1)):
                camera.push(frame(turn))
            await prepared()
            engine.answer()
    finally:
        sys.setprofile(None)
    await prepared()
    answers = [stream["counters"]["results"] for stream in manager.describe_all()]
    assert max(answers) - min(answers) <= 2  # overload lowers all rates alike
    return calls / 600


async def test_an_answer_costs_the_same_among_60_streams_as_among_6():
    assert await calls_for_each_answer(60) < 1.05 * await calls_for_each_answer(6)


def test_turns_go_as_a_search_of_all_would_give_them():
    rng, turns, ranks = random.Random(0), FairQueue(), {}
    for _ in range(5000):
        item, action = rng.randrange(20), rng.random()
        if action < 0.7:
            turns.put(item, ranks.setdefault(item, 0) + (step := rng.randrange(-2, 3)))
            ranks[item] += step
        elif action < 0.8:
            turns.discard(item)
            ranks.pop(item, None)
        elif ranks:
            first = min(ranks, key=ranks.get)
            assert turns.pop() == first
            del ranks[first]
        assert len(turns) == len(ranks) and len(turns._heap) <= 81
