"""Which results become changes, and so travel to the front."""

from dataclasses import replace

import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.streams import events
from stream_service.streams.changes import ChangeFilter
from stream_service.streams.config import StreamConfig
from stream_service.streams.listeners import Listeners, LocalResult
from stream_service.streams.stream import Stream
from tests.support.hand_driven import frame

QUERIES = [
    {"id": "open", "kind": "yes_no", "prompt": "Is it open?"},
    {"id": "cars", "kind": "detect", "prompt": "car"},
    {"id": "red", "kind": "yes_no", "prompt": "Is it red?", "each": "cars"},
]


class Rig:
    def __init__(self, origin="api"):
        self.listeners, self.changes = Listeners(), []
        self.listeners.add(ChangeFilter(self.listeners))
        self.listeners.subscribe("change", self.changes.append)
        self.stream = Stream("door", self.listeners.publish)
        self.stream.config = StreamConfig(origin)
        self.configure(QUERIES)
        self.stream.set_state("live", None)

    def configure(self, written):
        queries = tuple(parse_stream({"queries": written}, Limits()).queries)
        self.stream.configure(replace(self.stream.config, queries=queries))
        self.listeners.stream(self.stream)
        self.queries = {query.id: query for query in self.stream.config.queries}

    def answer(self, query, *values):
        for value in values:
            self.last = events.skipped("door", self.queries[query], frame(0)) | {
                "finish": "stop",
                "value": value,
            }
            self.stream.publish(self.last)

    def taken(self, field="value"):
        found = [(each["query"], each["mark"] or each[field]) for each in self.changes]
        self.changes.clear()
        return found


@pytest.fixture
def rig():
    return Rig()


def test_only_a_new_answer_or_count_is_a_change(rig):
    rig.answer("open", False, False, True, True, False)
    assert rig.taken() == [("open", False), ("open", True), ("open", False)]
    rig.answer("cars", [], [{"x_min": 0.1}], [{"x_min": 0.2}], [{"x_min": 0.2}] * 2)
    assert rig.taken("count") == [("cars", 0), ("cars", 1), ("cars", 2)]
    rig.answer("red", *([{"x_min": x, "value": value}] for x, value in [(0, None), (1, None), (2, True)]))
    assert rig.taken("count") == [("red", 1), ("red", 1)]


def test_a_sockets_stream_has_no_changes():
    (rig := Rig("socket")).answer("open", False, True)
    assert rig.taken() == []


def test_an_outage_begins_at_the_last_answer_and_the_same_answer_ends_it(rig):
    rig.answer("open", True, True)
    rig.stream.set_state("offline", "stalled")
    rig.stream.set_state("connecting", None)
    assert rig.changes[-1]["time"] == rig.last["time"]
    rig.answer("open", False)  # of a frame from before the outage
    rig.stream.set_state("live", None)
    rig.answer("open", False)
    assert [value for _, value in rig.taken()] == [True, "gap", False]


def test_a_failed_or_edited_query_has_a_gap_and_the_others_go_on(rig):
    rig.answer("cars", [])
    rig.answer("open", True)
    rig.taken()
    for _ in range(2):
        rig.stream.publish_error(InputError("model_failed", "no"), "open")
    rig.answer("open", True)
    rig.configure([QUERIES[0] | {"prompt": "Is it shut?"}, QUERIES[1]])
    assert rig.taken() == [("open", "gap"), ("open", True), ("open", "gap")]
    rig.listeners.model_restart()
    assert rig.taken() == [("cars", "gap")]


def test_skipping_is_a_change_once_and_again_after_a_gap(rig):
    skip = LocalResult(
        rig.stream, rig.queries["cars"], None, events.skipped("door", rig.queries["cars"], frame(0)), None
    )
    for _ in range(2):
        rig.listeners.skip(skip)
        rig.listeners.skip(skip)
        rig.listeners.model_restart()
    assert rig.taken() == [("cars", "skipped"), ("cars", "gap")] * 2
