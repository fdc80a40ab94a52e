"""`verify`, with a small model that the test drives, and a large one that confirms bright pictures."""

import asyncio
from dataclasses import replace

import pytest

from engine import Result
from stream_service.alerts import lifecycle, questions
from stream_service.alerts.questions import SecondOpinion
from stream_service.app.backend import LocalBackend
from stream_service.app.front import Front
from stream_service.app.node import Node
from stream_service.ingest.pool import Ingest
from stream_service.queries import answers
from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.history import AlertSearch
from tests.support.alerts import alert, unsent
from tests.support.hand_driven import INFO, HandDrivenEngine, frame, heard
from tests.support.pictures import flat
from tests.support.waiting import until

SETTINGS = Settings(models={"big": {"model": "big"}}, webhooks=[{"url": "http://127.0.0.1:1/"}])
VISITOR, EMPTY = 200, 20
CAR, IS_IT = "Is there a car in this image?", "Is it? Answer yes or no."


def query(verify=None, **rule):
    rule["verify"] = {"model": "big"} | (verify or {})
    return {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": {"clear_s": 0} | rule}


class Home:
    """A service over a database, with the stream `a`."""

    def __init__(self, database):
        self.small, self.big = HandDrivenEngine(INFO), HandDrivenEngine(INFO)
        self.store = AlertStore(database, SETTINGS, "http://us")
        self.front = Front(SETTINGS, self.store, "http://us")
        links = {"default": self.small, "detector": HandDrivenEngine(None), "big": self.big}
        ingest = Ingest(SETTINGS, host="127.0.0.1", max_workers=1)
        self.node = Node(links, ingest, SETTINGS, self.store, self.front.listeners)

    async def open(self, *queries):
        spec = parse_stream({"queries": list(queries)}, SETTINGS)
        await self.front.start_streams(LocalBackend(self.node, self.small), {"a": spec})
        self._connecting = self.node.streams.connect("a")
        self.camera = self._connecting.__enter__()
        return self

    async def close(self):
        await self.node.aclose()
        await self.front.aclose()

    async def push(self, second, level, is_met=True):
        self.camera.push(frame(second, lambda: flat(level), received=second))
        await until(lambda: self.small.running)
        self.small.answer(probability=0.9 if is_met else 0.1)

    async def settle(self):
        """Lets the large model answer until nothing is left to do."""
        settled = asyncio.create_task(self.camera.settled())
        while not settled.done():
            await until(lambda: self.big.running or settled.done())
            for _, level in list(self.big.running.values()):
                self.big.answer(probability=level / 255)

    async def show(self, levels):
        for second, level in levels.items():
            await self.push(second, level)
            await self.settle()

    def turns(self):
        return [(e["state"], e["frame"], e["verified"]) for e in heard(self.camera, "alert")]

    async def listed(self, **search):
        return (await self.store.find(AlertSearch(**search)))[0][::-1]

    async def unsent(self):
        database = self.store.database
        return [
            (e["state"], e["frame"]) for e in await database.read(unsent, database, SETTINGS.webhooks[0].key)
        ]

    @property
    def alerting(self):
        return self.node.streams.describe("a")["alerting"]


@pytest.fixture
async def start(store, monkeypatch):
    monkeypatch.setattr(questions, "RETRY_S", 0.001)
    homes = []

    async def start(*queries):
        if homes:
            await homes.pop().close()
        homes.append(await Home(store).open(*queries))
        return homes[-1]

    yield start
    await homes.pop().close()


async def test_nobody_is_told_before_the_verifier_has_confirmed(start):
    home = await start(query())
    await home.push(0, VISITOR)
    await until(lambda: home.big.running)
    assert home.big.requests == [[IS_IT]] and len(home.store.database.alerts.pending()) == 1
    assert home.turns() == home.alerting == await home.listed() == await home.unsent() == []
    await home.settle()
    assert home.turns() == [("started", 0, True)] and home.alerting == ["q"]
    assert [each["verified"] for each in await home.listed()] == [True]
    assert await home.unsent() == [("started", 0)]


async def test_a_rule_that_always_misfires_gives_one_alert_a_visit(start):
    home = await start(query({"retry_s": 2}))
    await home.show(
        {second: VISITOR if 3 <= second < 8 or 11 <= second < 14 else EMPTY for second in range(17)}
    )
    assert home.turns() == [
        ("started", 4, True),
        ("ended", 8, True),
        ("started", 12, True),
        ("ended", 14, True),
    ]
    assert len(home.big.requests) == 9 and home.alerting == []
    assert [each["reason"] for each in await home.listed()] == ["verifier"] * 2
    rejected = await home.listed(rejected=True)
    assert [each["frame"] for each in rejected] == [0, 2, 10, 16]
    assert {(each["verified"], each["rejected"], each["state"]) for each in rejected} == {
        (False, True, "ended")
    }
    assert await home.store.picture(rejected[0]["id"]) and len(await home.unsent()) == 4


async def test_the_verifier_must_say_no_for_clear_s(start):
    home = await start(query({"retry_s": 1}, clear_s=2))
    await home.show(dict(enumerate([VISITOR, EMPTY, VISITOR, EMPTY, EMPTY])))
    assert home.turns() == [("started", 0, True), ("ended", 4, True)]


async def test_a_rejected_alert_starts_no_cooldown_and_a_confirmed_one_does(start):
    home = await start(query({"retry_s": 1}, cooldown_s=3600))
    await home.show(dict(enumerate([EMPTY, VISITOR, EMPTY, VISITOR])))
    assert len(await home.listed()) == 2 and await home.unsent() == [("started", 1), ("ended", 2)]


async def test_visits_that_are_over_before_a_slow_verifier_answers_are_announced_in_order(start):
    home = await start(query())
    for second in range(40):
        await home.push(second, EMPTY if second == 2 else VISITOR, is_met=second % 2 == 0)
    await until(lambda: len(home.store._pending) == 20)
    await home.settle()
    assert home.turns() == [("ended" if n % 2 else "started", n, True) for n in range(40) if n not in (2, 3)]


@pytest.mark.parametrize("failure", [None, "it is out of memory"])
async def test_without_an_answer_in_time_the_alert_is_announced_unverified(start, failure, caplog):
    home = await start(query({"timeout_s": 0.02}))
    home.big.info, home.big.failure = None, failure
    await home.show({0: EMPTY})
    assert home.turns() == [("started", 0, None)] and (failure or "no answer within 0.02 s") in caplog.text
    home.big.info, home.big.failure = INFO, None
    home.node.streams.put("a", parse_stream({"queries": [query()]}, SETTINGS), from_settings=True)
    await until(lambda: home.small.running)
    home.small.answer(probability=0.9)
    await home.show({10: EMPTY})
    assert home.turns() == [("ended", 10, None)]


async def test_a_verifier_that_crashes_is_asked_again(start):
    home = await start(query())
    await home.push(0, VISITOR)
    await until(lambda: home.big.running)
    home.big.info = None
    home.big.answer(error="it crashed")
    home.big.info = INFO
    await home.settle()
    assert home.turns() == [("started", 0, True)] and len(home.big.requests) == 2


async def test_on_a_recording_the_verifiers_load_takes_none_of_its_time(start):
    home = await start(query({"timeout_s": 0.3}))
    home.big.info = None
    home.camera.push(frame(0, lambda: flat(EMPTY), pts=0.0, can_wait=True))
    await until(lambda: home.small.running)
    home.small.answer(probability=0.9)
    await until(lambda: home.big.wanted)
    await asyncio.sleep(0.35)
    assert home.turns() == []


async def test_beyond_the_limit_on_pending_alerts_none_is_lost(start, monkeypatch):
    monkeypatch.setattr(lifecycle, "_MOST_PENDING_A_RULE", 1)
    home = await start(query())
    for second in range(3):
        await home.push(second, VISITOR, is_met=second != 1)
    await home.settle()
    assert sorted(home.turns()) == [("ended", 1, True), ("started", 0, True), ("started", 2, None)]


async def test_a_restart_verifies_what_was_pending(start):
    home = await start(query())
    for second, level in enumerate([VISITOR, VISITOR, EMPTY, EMPTY, VISITOR]):
        await home.push(second, level, is_met=second % 2 == 0)
    await until(lambda: len(home.store._pending) == 3)
    home = await start(query())
    await home.show({5: VISITOR})
    assert home.turns() == [("started", 0, True), ("ended", None, True), ("started", 4, True)]
    assert [each["frame"] for each in await home.listed(rejected=True)] == [2] and home.alerting == ["q"]


async def test_a_pending_alert_whose_question_has_gone_is_announced_unverified(start):
    home = await start(query())
    await home.push(0, EMPTY)
    await until(lambda: home.big.running)
    home = await start()
    await home.settle()
    assert await home.unsent() == [("started", 0), ("ended", None)] and home.big.requests == []


async def test_a_verifier_that_cannot_read_the_question_gives_no_verdict(start):
    home = await start(query() | {"prompt": "Ist die Tür offen?"})
    home.big.info = replace(INFO, reads_only_english=True)
    await home.show({0: EMPTY})
    assert home.turns() == [("started", 0, None)] and home.big.requests == []


async def test_the_verifier_sees_the_crop_and_the_description_has_its_own_model_and_prompt(start):
    picture = flat(EMPTY).copy()
    picture[:, picture.shape[1] // 4 :] = VISITOR
    home = await start(query(describe_prompt="Who is it?", describe_model="big") | {"crop": {"x_min": 0.5}})
    home.camera.push(frame(0, lambda: picture))
    await until(lambda: home.small.running)
    home.small.answer(probability=0.9)
    await home.settle()
    (started,) = heard(home.camera, "alert")
    assert home.big.requests == [[IS_IT], ["Who is it?"]]
    assert started["verified"] and int(started["description"]) == pytest.approx(EMPTY, abs=3)


@pytest.mark.parametrize(
    ("written", "rule", "prompt", "said", "verdict"),
    [
        ({"kind": "yes_no"}, {"min_probability": 0.8}, CAR, {"probability": 0.7}, False),
        ({"kind": "yes_no"}, {"equals": False}, CAR, {"probability": 0.2}, True),
        ({"kind": "choice", "choices": ["a", "b"]}, {"equals": "b"}, "car", {"text": "a"}, False),
        (
            {"kind": "detect"},
            {"min_probability": 0.1},
            CAR,
            {"probability": 0.3},
            False,
        ),
        ({"kind": "point"}, {"equals": False}, CAR, {"probability": 0.3}, True),
        (
            {"kind": "detect"},
            {"equals": False, "min_count": 3},
            "Are there at least 3 of these in this image: car? Answer yes or no.",
            {"probability": 0.9},
            False,
        ),
        (
            {"kind": "yes_no"},
            {"equals": False, "min_probability": 0, "verify": {"model": "big", "prompt": "Gone?"}},
            "Gone? Answer yes or no.",
            {"probability": 0.3},
            False,
        ),
        ({"kind": "json", "schema": {}}, {"equals": {"a": 1}}, "car", {"finish": "length"}, None),
    ],
)
def test_what_is_asked_and_how_it_is_judged(written, rule, prompt, said, verdict):
    asked = Query(prompt="car", alert={"verify": {"model": "big"}} | rule, **written)
    opinion = SecondOpinion(asked, alert(1, frame=0, pts=None), None)
    assert answers.asked(opinion.query) == prompt
    assert opinion.confirms(Result(request="", branch=0, **{"finish": "stop"} | said)) is verdict


async def test_an_alert_passes_through_its_states_in_order(start, monkeypatch):
    def note(alert, name, value):
        if name == "state":
            states.append(value.name)
        vars(alert)[name] = value

    states = []
    monkeypatch.setattr(lifecycle.Alert, "__setattr__", note)
    home = await start(query(for_s=1, describe=True, describe_model="big"))
    await home.show({0: VISITOR})
    assert states == ["MET"] and home.alerting == []
    await home.show({1: VISITOR})
    home.camera.push_outage("unplugged")
    await home.show({2: VISITOR})
    await home.push(3, EMPTY, is_met=False)
    await home.settle()
    assert " ".join(states) == "MET BEGUN PENDING CONFIRMED STORED DESCRIBED ANNOUNCED IN_GAP ANNOUNCED ENDED"
