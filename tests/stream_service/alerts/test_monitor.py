import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from stream_service.alerts import announcer
from stream_service.app import front as front_module
from stream_service.app.backend import LocalBackend
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.history import Search
from tests.support.hand_driven import frame, heard, node_over
from tests.support.pictures import decode
from tests.support.waiting import until


@pytest.fixture
def archive(tmp_path):
    with closing(Database(tmp_path)) as store, closing(AlertStore(store, Settings(), "http://us")) as archive:
        yield archive


@pytest.fixture
def start(engine, detector, archive):
    async def start(**from_settings):
        front = Front(Settings(), archive, "http://us")
        node = node_over(engine, detector, None, archive, front.listeners)
        await front.start_streams(backend := LocalBackend(node, engine), from_settings)
        editor = front.editor(backend)
        return SimpleNamespace(node=node, front=front, backend=backend, put=editor.put, remove=editor.remove)

    return start


@pytest.fixture
async def service(start):
    return await start()


@pytest.fixture
def node(service):
    return service.node


def query(prompt="Is it?", **rule):
    return {"id": "q", "kind": "yes_no", "prompt": prompt, "alert": rule}


async def show(camera, engine, readings, *, settle=True):
    """`readings` maps seconds, which are also the frames' numbers and levels, to yes or no."""
    for second, is_yes in readings.items():
        camera.push(frame(second, received=second))
        await until(lambda: engine.running)
        engine.answer(probability=0.9 if is_yes else 0.1)
        if settle:
            await camera.settled()


def turns(camera):
    return [(event["state"], event["frame"]) for event in heard(camera, "alert")]


async def test_the_picture_and_description_are_of_the_frame_that_set_it_off(engine, connect, archive):
    (camera := connect("a")).set_queries([query(describe=True) | {"max_fps": 0.001}])
    camera.push(frame(70, received=0))
    await until(lambda: engine.running)
    camera.push(frame(200, received=1))
    engine.answer(probability=0.9)
    await until(lambda: engine.running)
    (stored,), _ = await archive.find(Search())
    assert turns(camera) == [] and stored["description"] is None
    engine.answer()
    await camera.settled()
    (event,) = heard(camera, "alert")
    assert (event["frame"], event["description"], event["probability"]) == (70, "70", 0.9)
    assert (await archive.find(Search()))[0] == [event | {"end_time": None, "stream_name": None, "gaps": []}]
    assert decode(await archive.picture(event["id"])).mean() == 70


async def test_timers_stand_still_through_an_outage_and_an_engines_restart(engine, streams, connect):
    streams.put("a", parse_stream({"queries": [query(for_s=1, clear_s=3)]}, Limits()))
    listener = connect("a")
    with streams.connect("a") as camera:
        await show(camera, engine, {0: True, 1: True, 2: False, 3: False})
    assert turns(listener) == [("started", 1)] and streams.describe("a")["alerting"] == ["q"]
    with streams.connect("a") as camera:
        await show(camera, engine, {100: False, 101: False})
        engine.restarts += 1
        engine.on_output([])
        await show(camera, engine, {200: False, 201: False})
    assert turns(listener) == [("ended", 201)]


async def test_an_alert_outlasts_new_numbers_but_not_a_new_question(engine, connect):
    (camera := connect("a")).set_queries([query()])
    await show(camera, engine, {0: True})
    camera.set_queries([query(min_probability=0.6)])
    await until(lambda: engine.running)
    engine.answer(probability=0.9)
    await camera.settled()
    assert turns(camera) == [("started", 0)]
    camera.set_queries([])
    await camera.settled()
    assert turns(camera) == [("ended", None)]


async def test_a_restart_goes_on_with_open_alerts_and_ends_orphans(engine, streams, service, start, archive):
    await service.put("kept", parse_stream({"queries": [query(clear_s=0)]}, Limits()))
    streams.put("dropped", parse_stream({"queries": [query()]}, Limits()), from_settings=True)
    for name in ("kept", "dropped"):
        with streams.connect(name) as camera:
            await show(camera, engine, {0: True})
    await service.node.aclose()
    streams = (service := await start()).node.streams
    with streams.connect("kept") as camera:
        await show(camera, engine, {0: True, 1: False})
        assert turns(camera) == [("ended", 1)]
    assert [alert["state"] for alert in (await archive.find(Search()))[0]] == ["ended"] * 2


async def test_what_is_stored_follows_puts_sockets_and_deletes(streams, service, start):
    long_login = {"source": f"rtsp://{'u' * 300}:p%40ss@127.0.0.1:1/a b?token=1"}
    await service.put("a", parse_stream(long_login, Limits()))
    await asyncio.gather(service.put("b", parse_stream({}, Limits())), service.remove("b"))
    with streams.connect("a") as socket:
        socket.set_queries([query()])
    before = streams.describe_all(), streams._streams["a"].config.source
    await service.front.aclose()
    await service.node.aclose()
    streams = (service := await start()).node.streams
    assert (streams.describe_all(), streams._streams["a"].config.source) == before
    await service.node.aclose()


async def test_on_a_full_disk_answers_go_on_and_alerts_wait(engine, service, connect, archive, monkeypatch):
    monkeypatch.setattr(announcer, "RETRY_S", 0.01)
    await archive.read(archive.database._one, "PRAGMA max_page_count = 1")  # as many as it has
    (camera := connect("a")).set_queries([query("x" * 4000, clear_s=0)])
    await show(camera, engine, {0: True, 1: False, 2: True}, settle=False)
    await until(lambda: archive.failure)
    with pytest.raises(InputError, match=r"only until a restart.*disk is full"):
        await service.put("b", parse_stream({"queries": [query("\u732b" * 4000)]}, Limits()))
    events = camera.events.take_all()
    assert [event.get("code", event["type"]) for event in events if event["type"] != "result"][2:] == [
        "storage_failed"
    ]
    assert sum(event["type"] == "result" for event in events) == 3
    await archive.read(archive.database._one, "PRAGMA max_page_count = 1000")
    await camera.settled()
    assert turns(camera) == [("started", 0), ("ended", 1), ("started", 2)] and archive.failure is None


async def listed(archive):
    return (await archive.find(Search()))[0]


async def test_a_socket_that_only_listens_gets_the_end_when_its_stream_is_removed(engine, streams, connect):
    (camera := connect("a")).set_queries([query()])
    listener = connect("a")
    await show(camera, engine, {0: True})
    streams.remove("a")
    alerts = [event["state"] async for event in listener.events if event["type"] == "alert"]
    assert alerts == ["started", "ended"]


async def test_a_rule_goes_by_the_value_where_there_is_no_probability(engine, connect):
    (camera := connect("a")).set_queries([query(equals=False)])
    camera.push(frame(0))
    await until(lambda: engine.running)
    engine.answer(probability=None)
    await camera.settled()
    assert turns(camera) == [("started", 0)]


async def test_after_gap_s_an_alert_ends_at_its_last_sight_and_the_next_visitor_gets_another(
    engine, connect, archive
):
    (camera := connect("a")).set_queries([query(gap_s=0.01, clear_s=99)])
    await show(camera, engine, {0: True, 1: True, 2: False})
    camera.push_outage("unplugged")
    await until(lambda: not archive.open)
    await show(camera, engine, {50: True})
    events = heard(camera, "alert")
    assert [(e["state"], e["frame"], e["reason"]) for e in events] == [
        ("started", 0, None),
        ("ended", 1, "gap"),
        ("started", 50, None),
    ]
    first = (await listed(archive))[1]
    assert (first["reason"], first["end_time"], first["gaps"]) == ("gap", events[1]["time"], [])


@pytest.mark.parametrize("rule", [{}, {"gap_s": 3600}])
async def test_a_shorter_outage_is_listed_as_a_gap(engine, connect, archive, monkeypatch, rule):
    monkeypatch.setattr("stream_service.storage.database._SHORTEST_GAP_S", 0)
    (camera := connect("a")).set_queries([query(**rule)])
    await show(camera, engine, {0: True})
    camera.push_outage("unplugged")
    (during,) = (await listed(archive))[0]["gaps"]
    await show(camera, engine, {50: True})
    (after,) = (await listed(archive))[0]["gaps"]
    assert during["end"] is None and during["start"] == after["start"] <= after["end"]
    assert turns(camera) == [("started", 0)]


async def test_the_time_that_the_service_was_down_counts_towards_gap_s(engine, service, archive, tmp_path):
    await service.put("a", parse_stream({"queries": [query(gap_s=60)]}, Limits()))
    with service.node.streams.connect("a") as camera:
        await show(camera, engine, {0: True})
    await service.node.aclose()
    await archive.read(archive.database._write, "UPDATE alerts SET last_live = '2020-01-01T00:00:00.000Z'")
    with closing(AlertStore(archive.database, Settings(), "http://us")) as later:
        front = Front(Settings(), later, "http://us")
        await front.start_streams(
            LocalBackend(node_over(engine, None, None, later, front.listeners), engine), {}
        )
        await until(lambda: not later.open)
        (alert,) = await listed(later)
    assert (alert["reason"], alert["end_time"]) == ("gap", "2020-01-01T00:00:00.000Z")


async def test_a_sockets_alert_goes_on_after_a_restart_if_its_stream_comes_back(
    engine, service, start, archive, monkeypatch
):
    monkeypatch.setattr(front_module, "RETURN_S", 0)
    streams = service.node.streams
    with streams.connect("back") as back, streams.connect("gone") as gone:
        for camera in (back, gone):
            camera.set_queries([query()])
            await show(camera, engine, {0: True})
        await service.node.aclose()
    service = await start()
    assert len(archive.open) == 2
    with service.node.streams.connect("back") as back:
        back.set_queries([query()])
        await show(back, engine, {0: True})
        await service.front._end_unclaimed_alerts(service.backend)
        await until(lambda: len(archive.open) == 1)
        assert turns(back) == []
        assert {a["stream"]: a["state"] for a in await listed(archive)} == {
            "back": "started",
            "gone": "ended",
        }


async def test_history_has_a_streams_last_name_also_after_its_removal(engine, service, connect, archive):
    await service.put("a", parse_stream({"name": "Old", "queries": [query()]}, Limits()))
    await show(connect("a"), engine, {0: True})
    await service.put("a", parse_stream({"name": "Straße Süd", "queries": [query()]}, Limits()))
    await service.remove("a")
    assert await archive.streams() == [
        {"id": "a", "name": "Straße Süd", "queries": [{"id": "q", "prompt": "Is it?"}]}
    ]
    (alert,), _ = await archive.find(Search(text="strasse sud"))
    assert alert["stream_name"] == "Straße Süd"
    await service.front.delete_alert(alert["id"])
    assert await listed(archive) == [] and await archive.picture(alert["id"]) is None
    with pytest.raises(InputError, match="no such alert"):
        await service.front.delete_alert(alert["id"])
