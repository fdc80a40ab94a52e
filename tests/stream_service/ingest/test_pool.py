import asyncio
import random
import time
from contextlib import aclosing
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from stream_service.ingest import link, pool
from stream_service.limits import Limits
from stream_service.sources.address import Source
from tests.support.pictures import flat, write_clip
from tests.support.waiting import until


async def test_a_pause_of_the_whole_service_is_no_hang_and_a_workers_own_is(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "SILENT_S", 2.5)
    source, items = Source(str(write_clip(tmp_path / "clip.mp4", [flat(9)] * 600)), "file"), []

    def reasons():
        return [item.reason for item in items if getattr(item, "state", None) == "offline"]

    async with aclosing(pool.Ingest(Limits(), host="127.0.0.1", max_workers=1)) as ingest:
        following = asyncio.create_task(ingest.follow(source, items.append))
        await until(lambda: items)
        (worker := psutil.Process(ingest.workers[0].pid)).suspend()
        await asyncio.sleep(0.1)
        time.sleep(link.SILENT_S)  # noqa: ASYNC251
        await asyncio.sleep(0.1)  # the service wakes first
        worker.resume()
        items.clear()
        await until(lambda: len(items) > 2)
        assert reasons() == []

        worker.suspend()
        assert await until(reasons) == ["its ingest worker hung"]
        following.cancel()


@pytest.mark.parametrize("seed", range(20))
def test_workers_never_outnumber_their_limit_and_suspects_are_alone_while_there_is_room(seed, monkeypatch):
    def unstarted(*_, exclusive):
        return SimpleNamespace(exclusive=exclusive, accepting=True, feeds=[], task=Mock())

    monkeypatch.setattr(pool, "WorkerLink", unstarted)
    rng = random.Random(seed)
    most, spare = rng.randint(1, 3), rng.choice([0, 2])
    ingest = pool.Ingest(Limits(), host="127.0.0.1", max_workers=most, spare_workers=spare)
    for _ in range(30):
        is_suspect, has_room = rng.random() < 0.3, len(ingest.workers) < most + spare
        (worker := ingest._choose(is_suspect)).feeds.append(is_suspect)
        assert len(ingest.workers) <= most + spare
        assert sum(not each.exclusive for each in ingest.workers) <= most
        if has_room:
            assert worker.feeds == [True] if is_suspect else not any(worker.feeds)
