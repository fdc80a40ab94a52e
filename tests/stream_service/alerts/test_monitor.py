import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from stream_service.alerts import lifecycle
from stream_service.app import front as front_module
from stream_service.app.backend import LocalBackend
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.sources.frame import Frame
from stream_service.sources.images import encoded_image
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.history import AlertSearch
from stream_service.streams import events as stream_events
from tests.support.hand_driven import frame, heard, node_over
from tests.support.pictures import decode, encode, flat
from tests.support.waiting import until

LONG_AGO = ("UPDATE alerts SET last_live = '2020-01-01T00:00:00.000Z'",)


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
    (stored,), _ = await archive.find(AlertSearch())
    assert turns(camera) == [] and stored["description"] is None
    engine.answer()
    await camera.settled()
    (event,) = heard(camera, "alert")
    assert (event["frame"], event["description"], event["probability"]) == (70, "70", 0.9)
    assert (await archive.find(AlertSearch()))[0] == [
        event | {"end_time": None, "stream_name": None, "gaps": []}
    ]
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
        await show(camera, engine, {200: False})
        assert turns(listener) == []
        await show(camera, engine, {201: False})
        assert turns(listener) == [("ended", 1)]  # when it was last seen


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
    assert [alert["state"] for alert in (await archive.find(AlertSearch()))[0]] == ["ended"] * 2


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
    monkeypatch.setattr(lifecycle, "RETRY_S", 0.01)
    await archive.database.read(archive.database.one, "PRAGMA max_page_count = 1")  # as many as it has
    (camera := connect("a")).set_queries([query("x" * 4000, clear_s=0)])
    await show(camera, engine, {0: True, 1: False, 2: True}, settle=False)
    await until(lambda: archive.database.failure)
    with pytest.raises(InputError, match=r"only until a restart.*disk is full"):
        await service.put("b", parse_stream({"queries": [query("\u732b" * 4000)]}, Limits()))
    events = camera.events.take_all()
    assert [event.get("code", event["type"]) for event in events if event["type"] != "result"][2:] == [
        "storage_failed"
    ]
    assert sum(event["type"] == "result" for event in events) == 3
    await archive.database.read(archive.database.one, "PRAGMA max_page_count = 1000")
    await camera.settled()
    assert (
        turns(camera) == [("started", 0), ("ended", 1), ("started", 2)] and archive.database.failure is None
    )


async def listed(archive):
    return (await archive.find(AlertSearch()))[0]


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
    monkeypatch.setattr("stream_service.storage.alert_table._SHORTEST_GAP_S", 0)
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
    await archive.database.read(archive.database.commit, LONG_AGO)
    with closing(AlertStore(archive.database, Settings(), "http://us")) as later:
        front = Front(Settings(), later, "http://us")
        await front.start_streams(
            LocalBackend(node_over(engine, None, None, later, front.listeners), engine), {}
        )
        await until(lambda: not later.open)
        (alert,) = await listed(later)
    assert (alert["reason"], alert["end_time"]) == ("gap", "2020-01-01T00:00:00.000Z")


async def test_a_visitor_who_left_while_the_model_loaded_was_last_seen_before(engine, service, archive):
    await service.put("a", parse_stream({"queries": [query(clear_s=0)]}, Limits()))
    with service.node.streams.connect("a") as camera:
        await show(camera, engine, {0: True})
    await service.node.aclose()
    await archive.database.read(archive.database.commit, LONG_AGO)
    info, engine.info = engine.info, None
    with closing(AlertStore(archive.database, Settings(), "http://us")) as later:
        front = Front(Settings(), later, "http://us")
        node = node_over(engine, None, None, later, front.listeners)
        await front.start_streams(LocalBackend(node, engine), {})
        with node.streams.connect("a") as camera:
            camera.push(frame(0))
            while_loading = (await listed(later))[0]["gaps"]
            engine.info = info
            engine.on_output([])
            await until(lambda: engine.running)
            engine.answer(probability=0.1)
            await camera.settled()
        (alert,) = await listed(later)
    assert (alert["reason"], alert["end_time"]) == ("gap", "2020-01-01T00:00:00.000Z")
    assert [gap["end"] for gap in while_loading] == [None]


@pytest.fixture
def unfamiliar(monkeypatch):
    """The numbers of the frames whose results are marked as a taught query marks them."""
    frames, result = set(), stream_events.result

    def marked(*arguments, **options):
        event = result(*arguments, **options)
        return event | {"unfamiliar": event["frame"] in frames}

    monkeypatch.setattr(stream_events, "result", marked)
    return frames


async def passed(camera):
    """Lets the timers that are due run, and what they announce arrive."""
    await asyncio.sleep(0.01)
    await camera.settled()


@pytest.mark.parametrize("cause", ["unfamiliar", "restart", "failure"])
async def test_missing_answers_are_a_gap(engine, connect, unfamiliar, cause):
    (camera := connect("a")).set_queries([query(gap_s=0)])
    await show(camera, engine, {0: True, 1: True})
    if cause == "unfamiliar":
        unfamiliar.add(2)
        await show(camera, engine, {2: True})
    elif cause == "restart":
        engine.restarts += 1
        engine.on_output([])
    else:
        camera.push(frame(2))
        await until(lambda: engine.running)
        engine.answer(error="the server is down")
    await passed(camera)
    assert [(e["frame"], e["reason"]) for e in heard(camera, "alert")] == [(0, None), (1, "gap")]


async def test_unfamiliar_frames_are_listed_as_a_gap(engine, connect, archive, unfamiliar, monkeypatch):
    monkeypatch.setattr("stream_service.storage.alert_table._SHORTEST_GAP_S", 0)
    (camera := connect("a")).set_queries([query(clear_s=0)])
    unfamiliar |= {1, 2}
    await show(camera, engine, {0: True, 1: True, 2: False, 3: True, 4: False})
    (alert,) = await listed(archive)
    assert [bool(gap["end"]) for gap in alert["gaps"]] == [True] and alert["reason"] is None
    assert turns(camera) == [("started", 0), ("ended", 4)]


async def test_the_time_until_an_answer_is_due_is_no_gap(engine, detector, connect):
    (camera := connect("a")).set_queries([query(gap_s=0) | {"max_fps": 0.001}])
    await show(camera, engine, {0: True})
    detector.restarts += 1
    detector.on_output([])
    await passed(camera)
    assert turns(camera) == [("started", 0)]


async def test_a_recordings_gap_is_measured_in_its_own_time(engine, connect, unfamiliar):
    (camera := connect("a")).set_queries([query(gap_s=10)])
    unfamiliar |= {1, 10, 12, 22}
    for second in (0, 1, 10, 11, 12, 22):
        camera.push(frame(second, pts=second, can_wait=True))
        await until(lambda: engine.running)
        engine.answer(probability=0.9)
        await camera.settled()
    assert turns(camera) == [("started", 0), ("ended", 11)]


async def test_only_a_stream_with_a_source_has_gap_s_by_default(engine, service, start, archive, monkeypatch):
    rules = {"camera": {}, "never": {"gap_s": None}, "pushed": {}}
    for name, rule in rules.items():
        await service.put(name, parse_stream({"queries": [query(**rule)]}, Limits()))
        with service.node.streams.connect(name) as camera:
            await show(camera, engine, {0: True})
    monkeypatch.setattr("stream_service.streams.feeds.Feeds.start_source", lambda *_: None)
    for name in ("camera", "never"):
        written = {"source": "rtsp://127.0.0.1:1/", "queries": [query(**rules[name])]}
        await service.put(name, parse_stream(written, Limits()))
    await service.node.aclose()
    await archive.database.read(archive.database.commit, LONG_AGO)
    with closing(AlertStore(archive.database, Settings(), "http://us")) as later:
        front = Front(Settings(), later, "http://us")
        node = node_over(engine, None, None, later, front.listeners)
        await front.start_streams(LocalBackend(node, engine), {})
        await asyncio.sleep(0.01)
        shown = {name: node.streams.describe(name)["queries"] for name in rules}
        await node.aclose()
        ends = {alert["stream"]: alert["reason"] for alert in await listed(later)}
    assert ends == {"camera": "gap", "never": None, "pushed": None}
    assert [shown[name][0]["alert"].get("gap_s", "left out") for name in rules] == [
        "left out",
        None,
        "left out",
    ]


async def test_a_threshold_does_not_apply_where_there_is_no_probability(engine, connect):
    (camera := connect("a")).set_queries([query(min_probability=0)])
    camera.push(frame(0))
    await until(lambda: engine.running)
    engine.answer(text="No", probability=None)
    await camera.settled()
    assert [(event["type"], event["value"]) for event in camera.events.take_all() if "value" in event] == [
        ("result", False)
    ]


async def test_a_clip_starts_before_its_rule_was_first_met(engine, connect, monkeypatch):
    async def make(_, stream_id, cut, rotate, mask):
        made.append([piece.moment for piece in cut.pieces])

    made = []
    monkeypatch.setattr("stream_service.clips.maker.Maker.make", make)
    (camera := connect("a")).set_queries([query(for_s=40, clip={})])
    jpeg = encode(flat(90), "JPEG")
    for second in range(0, 70, 2):
        camera.push(Frame(index=second, image=encoded_image(jpeg, Limits()), received=second))
        await until(lambda: engine.running)
        engine.answer(probability=0.9 if second >= 20 else 0.1)
        await camera.settled()
    await until(lambda: made)
    assert made == [list(range(16, 66, 2))]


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
    (alert,), _ = await archive.find(AlertSearch(text="strasse sud"))
    assert alert["stream_name"] == "Straße Süd"
    await service.front.delete_alert(alert["id"])
    assert await listed(archive) == [] and await archive.picture(alert["id"]) is None
    with pytest.raises(InputError, match="no such alert"):
        await service.front.delete_alert(alert["id"])
