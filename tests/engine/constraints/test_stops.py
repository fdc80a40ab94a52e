import random

from engine.constraints.stops import StopStrings


def test_text_ends_before_the_first_stop_however_it_is_split():
    rng, outcomes = random.Random(0), set()

    def word(most):
        return "".join(rng.choices("abc", k=rng.randint(1, most)))

    for _ in range(2000):
        stops, said, whole = [word(4) for _ in range(rng.randint(1, 2))], "", ""
        watcher = StopStrings(stops)
        while len(whole) < 10 and not watcher.found:
            whole += (piece := word(3))
            said += watcher.push(piece)
        hits = [whole.index(stop) for stop in stops if stop in whole]
        assert (said + watcher.held, watcher.found) == (whole[: min(hits, default=None)], bool(hits))
        outcomes.add(watcher.found)
    assert outcomes == {True, False}
