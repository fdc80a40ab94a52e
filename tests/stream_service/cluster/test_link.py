"""A link to an actor that the test plays, without Ray."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError

from stream_service.app.front import Front
from stream_service.cluster.channel import RpcChannel
from stream_service.cluster.inbox import FrontSink
from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.remotes import RemoteSocket
from stream_service.cluster.replica import Replica
from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from tests.support.alerts import alert, ended
from tests.support.waiting import until


class Actor:
    """Its messages reach the front only when the test calls `flush`."""

    def __init__(self):
        self.channel, self._batches = RpcChannel(), asyncio.Queue()
        self.sink = FrontSink(self.channel, 0)
        self.start = SimpleNamespace(remote=lambda *_: asyncio.sleep(0, "node"))
        self.run_models = SimpleNamespace(remote=asyncio.Future)
        self.put_messages = SimpleNamespace(remote=lambda _: asyncio.sleep(0))
        self.take_messages = SimpleNamespace(remote=self._take)
        self.request = SimpleNamespace(remote=lambda *_: asyncio.sleep(0, ("reply", self.channel.position)))

    async def flush(self):
        self._batches.put_nowait(await self.channel.take())

    def die(self):
        self._batches.put_nowait(None)

    async def _take(self):
        if (batch := await self._batches.get()) is None:
            raise ActorDiedError
        return batch, None


@pytest.fixture
async def linked(tmp_path):
    with (
        closing(Database(tmp_path)) as database,
        closing(AlertStore(database, Settings(), "http://us")) as store,
    ):
        actor, announced = Actor(), []
        link = ReplicaLink(0, Front(Settings(), store, "http://us"), announced.append, print)
        running = asyncio.create_task(link.run(actor, lambda: None))
        await until(lambda: link.is_running)
        yield SimpleNamespace(actor=actor, link=link, store=store, announced=announced, running=running)
        actor.die()
        await running


async def test_an_alert_whose_replica_dies_before_announcing_it_is_announced_once(linked):
    starting = asyncio.create_task(linked.actor.sink.start(alert(1), b"jpeg", 0))
    await linked.actor.flush()
    linked.actor.die()
    await linked.running
    starting.cancel()
    store, announced = linked.store, linked.announced
    assert announced == [each.event for each in store.unended()] == [store.linked(alert(1))]
    assert not store.incomplete and linked.link.losses == 1
    for _ in range(2):
        await linked.link.inbox.end_alert(ended(announced[0]))
    assert [event["state"] for event in announced] == ["started", "ended"]


async def test_a_reply_waits_for_the_messages_before_it_or_fails_with_its_replica(linked):
    heard = []
    linked.actor.channel.send(lambda _: heard.append("message"))
    asking = asyncio.create_task(linked.link.request(print))
    assert not (await asyncio.wait([asking], timeout=0.02))[0]
    await linked.actor.flush()
    assert (await asking, heard) == ("reply", ["message"])

    linked.actor.channel.send(print)
    asking = asyncio.create_task(linked.link.request(print))
    linked.actor.die()
    with pytest.raises(InputError, match="lost"):
        await asking


async def test_a_socket_that_is_ahead_of_its_replica_skips_old_frames_and_nothing_else(linked):
    socket, other = (RemoteSocket(name, linked.link, tokens=False, tracks=False) for name in "ab")
    other.push_image(b"other")
    socket.set_queries([])
    for _ in range(100):
        socket.push_image(b"ours")
    socket.flush()
    _, _, first, queries, *frames, flush = linked.link.channel.unsent
    assert (first[1][1], queries[0], flush[0]) == (b"other", Replica.set_queries, Replica.flush)
    assert [args[2] for _, args in frames] == [96, 97, 98, 99]
