import asyncio
import errno
import hmac
import os
from contextlib import closing, contextmanager

import pytest

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage import clips as clips_module
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.history import AlertSearch
from tests.support.alerts import alert, ended

MP4 = bytes(400_000)


@contextmanager
def opened(folder, clips_mb=1):
    settings = Settings(clips_mb=clips_mb, retention_mb=0.1)
    with closing(Database(folder)) as database, closing(AlertStore(database, settings, "http://us")) as store:
        yield store


@pytest.fixture
def store(tmp_path):
    with opened(tmp_path) as store:
        yield store


async def add(store, number, mp4=MP4, **fields):
    started = alert(number, **fields)
    store.clips.expect(started["id"], 60)
    started |= await store.start(started, b"jpeg", 0)
    if mp4:
        await store.clips.store(started, mp4)
    return started


def files(folder):
    return sorted(int(file.stem, 16) for file in (folder / "clips").iterdir())


async def test_the_oldest_clips_make_room_and_their_alerts_stay(tmp_path):
    with opened(tmp_path) as store:
        for number in (1, 2, 3, 4):
            await store.end(ended(await add(store, number)))
        await store.database.read(store.database.alerts.prune, 0, 100_000)
        listed, _ = await store.find(AlertSearch())
        assert [bool(each["clip"]) for each in listed] == [True, True, False, False]
        assert files(tmp_path) == [3, 4]
        with pytest.raises(InputError, match="more than clips_mb"):
            await add(store, 5, MP4 * 3)
        assert files(tmp_path) == [3, 4]
    os.utime(store.database.alerts.clips.path(alert(3)["id"]), (1, 1))
    (tmp_path / "clips" / f"{9:032x}.part").write_bytes(b"what a kill left")
    with opened(tmp_path, clips_mb=0.5):
        pass
    assert files(tmp_path) == [4]


async def test_a_clip_goes_with_its_alert_even_while_it_is_being_made(store, tmp_path):
    deleted, expired, unfinished = await add(store, 1), await add(store, 2), await add(store, 3, None)
    await store.end(ended(expired))
    for each in (deleted, unfinished):
        await store.database.write(store.database.alerts.delete, each["id"])
    await store.database.read(store.database.alerts.prune, float("inf"), 1e9)
    await store.clips.store(unfinished, MP4)
    assert files(tmp_path) == []


async def test_a_request_waits_for_the_clip_but_not_for_good(store, monkeypatch):
    made, failed, slow = [await add(store, number, None) for number in (1, 2, 3)]
    waits = [asyncio.create_task(store.clips.wait_for(each["id"])) for each in (made, failed)]
    await asyncio.sleep(0)
    await store.clips.store(made, MP4)
    await store.clips.store(failed, None)
    file, error = await asyncio.gather(*waits, return_exceptions=True)
    assert (file.read_bytes(), error.code) == (MP4, "not_found")
    monkeypatch.setattr(clips_module, "LONGEST_WAIT_S", 0)
    with pytest.raises(InputError, match="still being made"):
        await store.clips.wait_for(slow["id"])


async def test_a_full_disk_leaves_no_file_and_the_alert_whole(store, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    started = await add(store, 1, None)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        await store.clips.store(started, MP4)
    (listed,), _ = await store.find(AlertSearch())
    assert (files(tmp_path), listed["clip"], bool(listed["snapshot"])) == ([], None, True)


async def test_a_noisy_cameras_clips_push_out_only_its_own(store, tmp_path):
    await add(store, 1, stream="quiet")
    for number in range(2, 8):
        await add(store, number, MP4[:200_000])
    assert files(tmp_path) == [1, 5, 6, 7]


async def test_links_are_signed_as_earlier_releases_signed_them(store):
    started, key = await add(store, 1), store.database.one("SELECT value FROM secrets")
    for field, signed in [("snapshot", started["id"]), ("clip", f"{started['id']}/clip")]:
        assert started[field].endswith("=" + hmac.new(key, signed.encode(), "sha256").hexdigest()[:32])
