import asyncio
from contextlib import asynccontextmanager, closing, suppress

import numpy as np
import pytest

from stream_service.alerts import pictures
from stream_service.alerts.message import marked_picture
from stream_service.alerts.senders import senders
from stream_service.alerts.watch_store import WatchStore
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.history import AlertSearch
from tests.support.alerts import alert
from tests.support.hand_driven import frame, heard, node_over
from tests.support.network import free_port
from tests.support.pictures import decode, encode, flat, looks_like
from tests.support.receivers import ntfy_receiver, webhook_receiver
from tests.support.waiting import until
from tests.support.walkers import scene

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it

NTFY, HOOK = free_port(), free_port()
SETTINGS = Settings(notify=[f"ntfy://127.0.0.1:{NTFY}/t"], webhooks=[{"url": f"http://127.0.0.1:{HOOK}/"}])
EMPTY, HEAD, HALF, WHOLE = scene(), scene((90, 110)), scene((90, 95)), scene((90, 60))
BOX = {"x_min": 0.25, "y_min": 0.25, "x_max": 0.5, "y_max": 0.75}


@pytest.fixture
def archive(store):
    with closing(AlertStore(store, SETTINGS, "http://us")) as archive:
        yield archive


@pytest.fixture
def node(engine, detector, archive):
    return node_over(engine, detector, None, archive)


@pytest.fixture
def phone(monkeypatch):
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)
    with ntfy_receiver(NTFY) as messages:
        yield messages


@asynccontextmanager
async def sending(archive):
    tasks = [asyncio.create_task(job) for job in senders(SETTINGS, archive)]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def query(**rule):
    return {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": rule}


async def show(camera, engine, shots, *, can_wait=True):
    """`shots` maps tenths of a second, which are also the frames' numbers, to pixels. Only EMPTY is a no."""
    for tenth, pixels in shots.items():
        camera.push(frame(tenth, pixels.copy, pts=tenth / 10, can_wait=can_wait))
        await until(lambda: engine.running)
        engine.answer(probability=0.1 if pixels is EMPTY else 0.9)
        await camera.settled()


async def only_alert(archive):
    (found,), _ = await archive.find(AlertSearch())
    return found


def shows(jpeg, pixels):
    """Whether the image, without any caption, has the figure where these pixels have it."""
    found = decode(jpeg)[: len(pixels)]
    return min((HEAD, HALF, WHOLE), key=lambda each: np.abs(found.astype(int) - each).sum()) is pixels


async def test_only_the_message_and_the_link_wait_for_the_best_frame(engine, connect, archive, phone):
    (camera := connect("a")).set_queries([query()])
    with webhook_receiver(HOOK) as calls:
        async with sending(archive):
            await show(camera, engine, {0: EMPTY, 10: HEAD})
            (started,) = heard(camera, "alert")
            fetching = asyncio.create_task(archive.picture(started["id"]))
            await until(lambda: calls)
            await show(camera, engine, {15: HALF, 20: WHOLE, 25: EMPTY})
            assert not phone and not fetching.done() and calls[0].event == started
            await show(camera, engine, {30: HALF})
            await until(lambda: phone)
    found = await only_alert(archive)
    assert (found["frame"], found["picture_frame"], found["picture_pts"]) == (10, 20, 2.0)
    assert found["picture"] == started["picture"] and "/picture.jpg?signature=" in found["picture"]
    assert looks_like(decode(await fetching), WHOLE) and shows(await fetching, WHOLE)
    assert shows(phone[0].picture, WHOLE) and len(decode(phone[0].picture)) > len(WHOLE)
    assert shows((await archive.with_image(found["id"]))[1], HEAD)


@pytest.mark.parametrize(
    ("rule", "shots", "chosen"),
    [
        ({}, {15: HALF, 40: WHOLE}, HALF),  # too late
        ({"picture_wait_s": 3}, {15: HALF, 40: WHOLE}, WHOLE),
        ({"picture_wait_s": 9}, {at: WHOLE if 20 <= at < 30 else HALF for at in range(12, 101, 2)}, WHOLE),
        ({"picture_wait_s": 0}, {15: WHOLE}, HEAD),
        ({"clear_s": 0}, {11: HALF, 14: EMPTY}, HALF),  # its end ends the wait
    ],
)
async def test_how_long_it_waits(engine, connect, archive, rule, shots, chosen):
    (camera := connect("a")).set_queries([query(**rule)])
    await show(camera, engine, {0: EMPTY, 10: HEAD} | shots)
    assert await archive.ready_to_send(SETTINGS.notify[0].key)
    assert shows(await archive.picture((await only_alert(archive))["id"]), chosen)


async def test_a_live_stream_without_further_answers_ends_the_wait(engine, connect, archive, monkeypatch):
    monkeypatch.setattr(pictures, "_GRACE_S", 0)
    (camera := connect("a")).set_queries([query(picture_wait_s=0.01)])
    await show(camera, engine, {10: HEAD}, can_wait=False)
    assert shows(await archive.picture((await only_alert(archive))["id"]), HEAD)
    assert (await only_alert(archive))["picture_frame"] == 10
    assert not archive.database.alerts.pictures.folder.exists()  # the snapshot is not stored twice


@pytest.mark.parametrize(("ending", "chosen"), [("kill", HEAD), ("stop", WHOLE)])
async def test_the_next_run_sends_what_was_waiting(engine, node, connect, store, phone, ending, chosen):
    (camera := connect("a")).set_queries([query()])
    await show(camera, engine, {0: EMPTY, 10: HEAD, 15: WHOLE})
    if ending == "stop":
        await node.aclose()
    async with sending(AlertStore(store, SETTINGS, "http://us")):
        await until(lambda: phone)
    assert shows(phone[0].picture, chosen)


async def test_a_sender_that_leaves_keeps_the_best_so_far(engine, streams, archive):
    with streams.connect("a") as camera:
        camera.set_queries([query()])
        await show(camera, engine, {0: EMPTY, 10: HEAD, 15: WHOLE})
    assert shows(await archive.picture((await only_alert(archive))["id"]), WHOLE)


async def test_frames_from_before_a_new_scene_are_never_stored(engine, streams, connect, archive):
    streams.put("a", parse_stream({"queries": [query()]}, Limits()))
    await show(connect("a"), engine, {0: EMPTY, 10: HEAD, 15: WHOLE})
    streams.put("a", parse_stream({"queries": [query()], "rotate": 180}, Limits()))
    assert shows(await archive.picture((await only_alert(archive))["id"]), HEAD)


async def test_a_late_description_keeps_the_picture(archive):
    await archive.start(alert(1), b"first", 0)
    await archive.store_picture(alert(1), {"picture_frame": 7}, b"best")
    await archive.complete(alert(1, description="A cat"))
    found = await only_alert(archive)
    assert (found["picture_frame"], found["description"]) == (7, "A cat")


async def test_retention_and_deleting_cover_it(archive, store):
    for number in (1, 2, 3):
        await archive.start(alert(number, seconds=4e9), b"first", 0)
        await archive.end(alert(number, seconds=4e9, state="ended"))
    await store.write(store.alerts.delete, alert(3)["id"])  # during its wait
    for number in (1, 2, 3):
        await archive.store_picture(alert(number), {"picture_frame": 7}, bytes(10_000))
    assert len(list(store.alerts.pictures.folder.iterdir())) == 2
    await store.write(store.alerts.prune, 0, 15_000)
    assert [file.stem for file in store.alerts.pictures.folder.iterdir()] == [alert(2)["id"]]
    await store.write(store.alerts.delete, alert(2)["id"])
    store.alerts.pictures.write_part(alert(2)["id"], b"what a kill left")
    await store.write(store.alerts.tidy_images)
    assert not list(store.alerts.pictures.folder.iterdir())


@pytest.mark.parametrize(
    "about",
    [
        {"kind": "detect", "value": [BOX | {"x_min": 0.4}], "picture_boxes": [BOX]},
        {"kind": "detect", "value": [BOX]},  # an older alert
        {"object": BOX | {"id": 3}},
    ],
)
def test_a_message_marks_its_object_and_has_its_words_below_the_picture(about):
    pixels = decode(marked_picture(alert(1, **about), encode(flat(128, 400, 400), "JPEG"))).astype(int)
    assert pixels[200, 99, 0] - pixels[200, 99, 1] > 100
    assert abs(pixels[110:290, 110:190] - 128).max() < 20 and abs(pixels[320:398] - 128).max() < 20
    assert np.median(pixels[400:]) < 20 and pixels[400:].max() > 200


@pytest.mark.parametrize("public_url", [None, "https://cameras.example"])
async def test_a_message_links_to_its_clip_under_a_public_url(store, phone, public_url):
    archive = AlertStore(store, SETTINGS.model_copy(update={"public_url": public_url}), public_url or "")
    archive.clips.expect(alert(1)["id"], 60)
    async with sending(archive):
        links = await archive.start(alert(1), None, 0)
        await archive.complete(alert(1) | links)
        await until(lambda: phone)
    assert phone[0].message.endswith(f"\nClip: {links['clip']}") == bool(public_url)


async def test_an_interrupted_watch_saves_and_sends_the_best_so_far(engine, store, tmp_path, phone):
    sink = WatchStore(store, Settings(notify=SETTINGS.notify), tmp_path, "door", is_recording=True)
    streams = node_over(engine, None, None, sink).streams
    with suppress(asyncio.CancelledError):
        async with sink.sending():
            with streams.connect("a") as camera:
                camera.set_queries([query()])
                await show(camera, engine, {0: EMPTY, 10: HEAD, 15: WHOLE})
                (started,) = heard(camera, "alert")
                raise asyncio.CancelledError
    await camera.settled()
    assert shows(phone[0].picture, WHOLE)
    assert shows((tmp_path / started["picture"]).read_bytes(), WHOLE)
    assert shows((tmp_path / started["snapshot"]).read_bytes(), HEAD)
