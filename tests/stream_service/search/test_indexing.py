"""Which frames become moments, how fast they are embedded, and when they are embedded again."""

import asyncio
from contextlib import aclosing, closing
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from engine.runners.registry import RUNNERS
from stream_service.errors import InputError
from stream_service.search import pacer, picker
from stream_service.search.embedder import caption
from stream_service.search.indexer import Indexer
from stream_service.search.searcher import Searcher
from stream_service.settings.model import Settings
from stream_service.sources.frame import Frame, LocalImage
from stream_service.storage.alerts import AlertStore
from stream_service.storage.embeddings import Scope
from stream_service.storage.streams import StreamStore
from stream_service.streams.config import StreamConfig
from stream_service.streams.listeners import StreamSummary
from stream_service.streams.stream import Stream
from tests.support import fake_models
from tests.support.alerts import alert
from tests.support.fake_models import COLOURS, embed_picture, scene
from tests.support.pictures import decode, encode

REMEMBERING = StreamConfig("api", remember=True)


@pytest.mark.parametrize("typed", ["a red car", " A  Red car. ", '"a red car?"', "A photo of a red car"])
def test_a_text_is_worded_the_same_however_it_is_typed(typed):
    assert caption(typed) == "a photo of a red car."


@pytest.mark.parametrize("typed", ["", " ?", "a" * 501])
def test_an_empty_or_long_text_is_refused(typed):
    with pytest.raises(InputError):
        caption(typed)


class Camera:
    """Shows a picker each frame until it has been looked at."""

    def __init__(self):
        self.stream, self.moments, self.has_room, self._indices = Stream("door"), [], asyncio.Event(), count()
        self.picker = picker.MomentPicker(self._remember)
        self.has_room.set()
        self.configure(REMEMBERING)

    def configure(self, config):
        self.stream.configure(config)
        self.picker.on_stream(self.stream)

    async def show(self, colour, frames):
        for _ in range(frames):
            self.stream.receive(
                Frame(index=next(self._indices), image=LocalImage(lambda: scene(colour))), self
            )
            await until(lambda: self.stream.newest.kept_image)

    async def _remember(self, moment):
        shares = embed_picture(decode(moment.jpeg))[:3]
        self.moments.append(COLOURS[shares.argmax()] if shares.any() else None)
        await self.has_room.wait()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


@pytest.fixture
async def camera(monkeypatch):
    for name in ("_LOOK_S", "_SLOWEST_LOOK_S", "_CHOOSING_S", "_RESTLESS_S"):
        monkeypatch.setattr(picker, name, 0)
    async with aclosing((camera := Camera()).picker):
        yield camera


async def test_a_still_scene_is_one_moment_and_what_comes_and_goes_is_one_each(camera):
    for colour, frames, moments in [(None, 40, 1), ("red", 5, 2), (None, 40, 3)]:
        await camera.show(colour, frames)
        await until(lambda moments=moments: len(camera.moments) >= moments)
    assert camera.moments == [None, "red", None]
    camera.configure(StreamConfig("api"))
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.1):
            await camera.show("blue", 1)


async def test_a_slow_index_gets_the_most_unusual_frame_and_no_queue(camera):
    camera.has_room.clear()
    await camera.show(None, 15)
    await until(lambda: camera.moments)
    for colour in ("red", None) * 4:
        await camera.show(colour, 3)
    camera.has_room.set()
    await camera.show(None, 10)
    await until(lambda: len(camera.moments) >= 3)
    assert camera.moments == [None, "red", None]


@pytest.mark.parametrize(
    ("device", "idle", "share"),
    [("cpu", 0.0, pacer.LEAST_SHARE), ("cpu", 1.0, pacer.MOST_SHARE), ("cuda:0", 1.0, pacer.LEAST_SHARE)],
)
async def test_indexing_gets_a_small_share_of_a_busy_machine_and_more_of_an_idle_one(
    monkeypatch, device, idle, share
):
    async def sleep(seconds):
        clock.now += seconds + 1e-6

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacer, "time", clock)
    monkeypatch.setattr(pacer, "asyncio", SimpleNamespace(sleep=sleep, Lock=asyncio.Lock))
    monkeypatch.setattr(pacer, "idle_seconds", lambda _: idle * clock.now)
    process = SimpleNamespace(info=SimpleNamespace(device=device), pid=None, give_way=lambda is_urgent: None)
    paced = pacer.Pacer(SimpleNamespace(process=process, last_s=0.1))
    for _ in range(500):
        async with paced.turn():
            clock.now += 0.1
    assert 500 * 0.1 / clock.now == pytest.approx(share, rel=0.05)


async def test_stored_pictures_are_embedded_again_under_a_new_mask_and_a_bad_one_holds_up_none(
    store, monkeypatch
):
    monkeypatch.setitem(RUNNERS, "search", fake_models.start_search)
    for number, jpeg in enumerate([encode(scene("red")), b"damaged"]):
        store.alerts.start(alert(number), jpeg, 0, [])
    settings, streams = Settings(), StreamStore(store)
    streams.on_summary(StreamSummary("door", REMEMBERING, frozenset(), True, False))
    with closing(AlertStore(store, settings, "http://us")) as alerts:
        indexer = Indexer(settings, alerts, streams)
        searcher, running = (
            Searcher(indexer, alerts, streams, settings, ""),
            asyncio.create_task(indexer.run()),
        )

        async def found():
            return len((await searcher.find("red", Scope(), 9)).matches)

        await indexer.ready()
        await indexer.has_caught_up.wait()
        assert await found() == 1
        indexer.has_caught_up.clear()
        masked = replace(REMEMBERING, mask=(((0, 0), (1, 0), (1, 1), (0, 1)),))
        streams.on_summary(StreamSummary("door", masked, frozenset(), True, False))
        assert await found() == 0
        await indexer.has_caught_up.wait()
        assert await searcher.find("red", Scope(), 9) == ({}, 0)
        running.cancel()
        await asyncio.wait([running])
        await indexer.aclose()
