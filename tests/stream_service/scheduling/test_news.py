"""Frames with news are kept until they are answered. In a scene's text, each character is one frame."""

import random
from itertools import count, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from stream_service.scheduling.news import LONGEST_KEPT_S, MOST_KEPT, Look, NewsQueue
from stream_service.sources.signature import Signature
from tests.support.hand_driven import ask, heard, prepared
from tests.support.staged import staged
from tests.support.waiting import until

THERE = {"id": "there", "kind": "yes_no", "prompt": "There?"}
DOING = ask("doing", when="there")
WAIT = "." * 8  # the first is taken, and the query then waits long enough to get a lookout


class Stage:
    """A camera, and a model that says yes to any scene but the usual one."""

    def __init__(self, camera, engine):
        self.camera, self.engine, self.frames, self._indices = camera, engine, [], count()

    async def show(self, scenes, **options):
        for scene in scenes:
            self.frames.append(staged(next(self._indices), scene, **options))
            self.camera.push(self.frames[-1])
            await prepared()

    async def answer(self, most=100, yes=bool):
        for _ in range(most):
            if self.engine.running:
                _, level = next(iter(self.engine.running.values()))
                self.engine.answer(probability=0.9 if yes(level) else 0.1)
                await prepared()

    def answered(self):
        return [(r["query"], r["frame"]) for r in heard(self.camera) if r["finish"] != "skipped"]

    def answered_frames(self):
        return [frame for _, frame in self.answered()]

    @property
    def signatures(self):
        return sum(frame.image.signatures for frame in self.frames)


@pytest.fixture
def stage(connect, engine):
    def stage(*queries):
        (camera := connect("a")).set_queries(list(queries))
        return Stage(camera, engine)

    return stage


async def test_a_visit_during_another_answer_is_answered_and_the_present_follows(stage):
    await (play := stage(THERE)).show(WAIT + "111.....")
    await play.answer()
    assert [(r["frame"], r["value"]) for r in heard(play.camera)] == [(0, False), (10, True), (15, False)]
    await play.show("...")
    counters = play.camera._stream.counters
    assert counters.frames_skipped == counters.frames_received - 5  # four were taken, and one is the newest


async def test_news_that_is_still_there_is_answered_on_the_newest_frame(stage):
    await (play := stage(THERE)).show(WAIT + "11111")
    await play.answer()
    assert play.answered_frames() == [0, 12]


async def test_only_a_few_frames_are_kept_and_not_for_long(stage):
    await (play := stage(THERE)).show(WAIT + "1.2.3.4.5.6.7..")
    await play.answer()
    assert len(play.answered_frames()) == 1 + MOST_KEPT
    await play.show(WAIT + "1" + "." * round(10 * LONGEST_KEPT_S + 1))
    await play.answer()
    assert not any(result["value"] for result in heard(play.camera))


async def test_a_when_query_answers_the_frame_that_its_gate_said_yes_to(stage):
    await (play := stage(THERE, DOING)).show(WAIT + "11...")
    await play.answer()
    results = [(r["frame"], r["value"]) for r in heard(play.camera) if r["query"] == "doing"]
    assert results == [(0, None), (9, "2"), (12, None)]


async def test_a_window_stays_on_the_newest_frame(stage):
    await (play := stage(THERE, ask("window", frames=2))).show(WAIT + "11...")
    await play.answer()
    answered = play.answered()
    assert ("there", 9) in answered and [frame for query, frame in answered if query == "window"] == [12]


@pytest.mark.parametrize("glimpses", ["1" + "." * 20 + "2", "1" + "." * 9 + "2" + "." * 9 + "3."])
async def test_glimpses_add_up_to_neither_for_s_nor_clear_s(stage, glimpses):
    play = stage(THERE | {"alert": {"for_s": 0.8, "clear_s": 0.8}})
    await play.show(WAIT + glimpses)
    await play.answer()
    await play.camera.settled()
    events = play.camera.events.take_all()
    assert sum(event.get("value") is True for event in events) >= 2
    assert "alert" not in [event["type"] for event in events]

    for _ in range(3):  # now the usual scene meets the rule, and each glimpse hides its subject
        await play.show(WAIT)
        await play.answer(yes=lambda level: not level)
    await play.show(WAIT + glimpses)
    await play.answer(yes=lambda level: not level)
    await play.camera.settled()
    assert [event["state"] for event in heard(play.camera, "alert")] == ["started"]


async def test_someone_who_stays_meets_for_s_however_much_news_they_make(stage):
    play = stage(THERE | {"alert": {"for_s": 3}})
    for _ in range(8):
        await play.show("1234567890")
        await play.answer(1)
    await play.answer()
    await play.camera.settled()
    assert [event["state"] for event in heard(play.camera, "alert")] == ["started"]


async def test_no_signature_is_taken_while_the_model_keeps_up(stage):
    play = stage(THERE)
    for _ in range(10):
        await play.show(".1.")
        await play.answer(1)
    assert play.signatures == 0


@pytest.mark.parametrize(
    ("queries", "can_wait"), [([], False), ([THERE | {"max_fps": 0.2}], False), ([THERE], True)]
)
async def test_no_signature_is_taken_of_a_sleeping_camera_or_a_recording(stage, queries, can_wait):
    play = stage(*queries)
    for index in range(80):
        await play.show(".1"[index % 2], can_wait=can_wait, pts=index / 10)
    assert play.signatures == 0


async def test_a_kept_frame_does_not_take_a_flushed_frames_turn(stage):
    await (play := stage(THERE | {"max_fps": 1})).show("." * 18 + "11..")
    play.camera.flush()
    for _ in range(2):
        await until(lambda: play.engine.running)
        play.engine.answer()
    assert play.answered_frames() == [0, 21]


async def test_news_from_before_an_outage_is_dropped(stage):
    await (play := stage(THERE, DOING)).show(WAIT + "11..")
    play.camera.push_outage("gone")
    await play.show(".")
    await play.answer()
    assert play.answered() == [("there", 0), ("there", 12)]


@pytest.mark.parametrize("seed", range(8))
async def test_any_news_leaves_results_in_order_and_at_their_rate(stage, seed):
    rng = random.Random(seed)
    left = ask("left", crop={"x_max": 0.5})
    second = {"id": "second", "kind": "yes_no", "prompt": "Second?", "when": "there"}
    play = stage(THERE, second, ask("third", when="second"), left, ask("slow", max_fps=1))
    play.engine.room = rng.choice([1, 3])
    for _ in range(40):
        await play.show(rng.choice("...123") * rng.randint(1, 5))
        await play.answer(rng.choice([0, 0, 1, 4]))
    await play.show("1")
    await play.answer()
    results, last = heard(play.camera), len(play.frames) - 1
    frames = {r["query"]: [each["frame"] for each in results if each["query"] == r["query"]] for r in results}
    assert all(numbers == sorted(numbers) for numbers in frames.values())
    assert all(frames[query][-1] == last for query in ("there", "second", "third", "left"))
    assert len(frames["slow"]) <= last / 10 + 1 and all(a < b for a, b in pairwise(frames["there"]))
    for result in results:
        if result["kind"] == "ask" and result["finish"] != "skipped":
            assert result["value"] == str(play.frames[result["frame"]].image.level)


@pytest.mark.parametrize(
    ("passer_by", "newcomer", "is_striking"), [(0, 3, True), (20, 20, False), (20, 60, True)]
)
def test_news_is_striking_beside_what_its_view_always_has(passer_by, newcomer, is_striking):
    news = NewsQueue()
    for serial, size in enumerate([0] * 300 + [newcomer] * 10):
        places = np.float32([passer_by, size])
        news.note(Look(SimpleNamespace(serial=serial, has_news=False), Signature(places, places, 1.5), -1))
    assert news and news.has_striking is is_striking
