import asyncio
import os
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from engine.models.smolvlm.tiling import SmolTiling
from engine.process.arena import Arena
from engine.process.segments import Segment
from stream_service.ingest import link
from stream_service.ingest import messages as m
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, ImageLost
from stream_service.sources.signature import SignatureMeter
from stream_service.sources.views import Crop, SignatureView, TileView
from stream_service.streams.received import ReceivedFrame
from tests.support.pictures import flat, write_clip
from tests.support.waiting import until

VIEW = TileView(SmolTiling(side=32), Crop())


def level(index):
    return 20 + index % 20 * 10


def shows(tile, frame):
    return np.allclose(tile.pixels, level(frame.index), atol=4)


@pytest.fixture
async def camera(tmp_path, monkeypatch):
    """A worker that plays a clip, the messages that it is sent, and a model's shared memory."""
    clip = write_clip(tmp_path / "clip.mp4", [flat(level(index)) for index in range(900)], 30)
    items, sent, encode = [], [], link.encode
    monkeypatch.setattr(link, "encode", lambda message: sent.append(message) or encode(message))

    async def next_frame():
        items.clear()
        return (await until(lambda: [item for item in items if isinstance(item, Frame)]))[-1]

    async with aclosing(Ingest(Limits(), host="127.0.0.1", max_workers=1)) as ingest:
        following = asyncio.create_task(ingest.follow(Source(str(clip), "file"), items.append))
        await next_frame()
        with closing(Arena(VIEW.tiling.max_bytes, Segment.unlink)) as arena:
            worker = psutil.Process(ingest.workers[0].pid)
            yield SimpleNamespace(
                next_frame=next_frame, sent=sent, worker=worker, arena=arena, stop=following.cancel
            )
        following.cancel()


async def test_a_tile_is_written_into_the_models_memory_and_not_read_from_there_after_its_lease(camera):
    frame, lease = await camera.next_frame(), camera.arena.lease()
    received, kept = ReceivedFrame(frame, None, 1, "scene"), frame.image.keep()
    tile = await received.tile(VIEW, lease)
    assert shows(tile, frame) and tile.pixels is lease.source
    assert np.shares_memory(tile.pixels, np.frombuffer(lease.segment.mapping, np.uint8))
    tile.pixels[:] = 0  # as another stream's tile will
    assert shows(await received.tile(VIEW), frame) and shows(await kept.tile(VIEW), frame)

    def mapped():
        return Path(f"/proc/{camera.worker.pid}/maps").read_text()

    names = [message.name for message in camera.sent if isinstance(message, m.Map)]
    assert len(names) == 2 and not set(names) & set(os.listdir("/dev/shm"))  # noqa: PTH208
    assert lease.segment.name in mapped()
    camera.arena.close()  # as when the model dies
    await until(lambda: lease.segment.name not in mapped())


async def test_a_tile_stays_awaited_for_as_long_as_its_worker_could_write_it(camera):
    frame, lease = await camera.next_frame(), camera.arena.lease()
    camera.worker.suspend()
    making = frame.image.tile(VIEW, lease)
    camera.stop()
    await asyncio.sleep(0.1)
    assert not making.done()
    camera.worker.kill()
    with pytest.raises(ImageLost):
        await making
    assert not camera.worker.is_running() and camera.arena.taken == 1


async def test_frames_are_kept_and_dropped_with_no_messages_of_their_own(camera):
    camera.sent.clear()
    frames, kept = [], []
    for _ in range(4):
        frames.append(await camera.next_frame())
        kept.append(frames[-1].image.keep())
    del kept[0]
    await camera.next_frame()
    assert {type(message) for message in camera.sent} == {m.Seen}
    assert len({message.serial for message in camera.sent}) == len(camera.sent)
    assert camera.sent[-1].kept == tuple(image.serial for image in kept)
    with pytest.raises(ImageLost):
        await frames[0].image.tile(VIEW)

    kept[0] = frames[1].image.keep()  # a second holder of an old frame
    frames.append(await camera.next_frame())
    kept.append(frames[-1].image.keep())
    camera.stop()  # they outlast their feed, the newest too
    await until(lambda: isinstance(camera.sent[-1], m.Close))
    tiles = await asyncio.gather(*(image.tile(VIEW) for image in kept))
    assert all(shows(tile, frame) for tile, frame in zip(tiles, frames[1:], strict=True))
    kept.clear()
    await until(lambda: getattr(camera.sent[-1], "kept", None) == ())


async def test_a_windows_earlier_frame_is_not_overwritten_by_later_tiles(camera, engine, connect):
    engine.lease, sender, frames = camera.arena.lease, connect("a", "q", frames=2), []
    for _ in range(3):
        frames.append(await camera.next_frame())
        sender.push(replace(frames[-1], received=len(frames) / 100))  # so close that each replaces the last
        if len(frames) > 1:
            await until(lambda: engine.running)
            assert all(map(shows, engine.pictures[-1], frames[-2:]))
            engine.answer()


async def test_a_worker_learns_what_is_usual_for_each_view(camera):
    view, unused = SignatureView(Crop(), 0), SignatureMeter()
    dark = light = (await camera.next_frame()).image.keep()
    while abs(np.log((await light.tile(VIEW)).pixels.mean() / (await dark.tile(VIEW)).pixels.mean())) < 0.6:
        light = (await camera.next_frame()).image.keep()
    for _ in range(12):
        usual = await dark.signature(view, unused)
    assert (await light.signature(view, unused)).adds_to(usual)
    assert (await light.signature(replace(view, number=1), unused)).is_usual
