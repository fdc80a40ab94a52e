import pytest

from stream_service.streams import outbox as module
from stream_service.streams.outbox import MAX_WAITING, Outbox


def event(type, query, frame):
    return {"type": type, "query": query, "frame": frame}


def test_tokens_only_for_those_who_ask():
    for tokens in (False, True):
        outbox = Outbox(tokens=tokens)
        outbox.put(event("token", "a", 0))
        assert len(outbox.take_all()) == tokens


def test_a_consumer_that_never_reads_costs_bounded_memory_and_keeps_each_newest_result():
    outbox = Outbox(tokens=True)
    outbox.put(event("result", "rare", 0))
    for frame in range(3 * MAX_WAITING):
        outbox.put(event("result", "often", frame))
    events = outbox.take_all()
    assert len(events) <= MAX_WAITING
    assert (events[0]["query"], events[-1]["frame"]) == ("rare", 3 * MAX_WAITING - 1)


def test_a_slow_consumer_loses_the_rest_of_an_answers_tokens(monkeypatch):
    outbox = Outbox(tokens=True)
    for waiting in [event("result", "a", 0), event("result", "a", 1), event("token", "a", 2)]:
        outbox.put(waiting)
    with monkeypatch.context() as patch:
        patch.setattr(module, "MAX_WAIT_S", -1)
        outbox.put(event("token", "a", 2))
    for later in [event("token", "a", 2), event("result", "a", 2), event("token", "a", 3)]:
        outbox.put(later)
    assert outbox.take_all() == [event("result", "a", 1), event("result", "a", 2), event("token", "a", 3)]


async def test_what_waits_can_be_read_after_closing():
    outbox = Outbox(tokens=False)
    outbox.put(event("result", "a", 0))
    outbox.close()
    assert [waiting async for waiting in outbox] == [event("result", "a", 0)]


async def test_a_slow_consumer_is_closed_rather_than_lose_an_alert():
    outbox, alerts = Outbox(tokens=False), []
    while not outbox.has_overflowed:
        alerts.append(event("alert", "a", 0) | {"id": len(alerts) // 2, "state": len(alerts) % 2})
        outbox.put(alerts[-1])
        outbox.put(event("result", "a", 0))
    assert [waiting async for waiting in outbox if waiting["type"] == "alert"] == alerts
    assert len(alerts) <= MAX_WAITING


@pytest.mark.parametrize("kind", ["crossing", "visit"])
def test_only_the_newest_tracks_wait_and_no_crossing_or_visit_is_dropped(kind):
    outbox = Outbox(tokens=False, tracks=True)
    for frame in range(6000):
        outbox.put({"type": "tracks", "query": f"q{frame % 2}", "frame": frame})
        outbox.put({"type": kind if frame % 100 == 0 else "result", "query": "q0", "frame": frame})
    events = outbox.take_all()
    assert [event["frame"] for event in events if event["type"] == "tracks"] == [5998, 5999]
    assert [event["frame"] for event in events if event["type"] == kind] == list(range(0, 6000, 100))
