import asyncio
from contextlib import closing
from types import SimpleNamespace

from ray.exceptions import ActorDiedError

from stream_service.app.front import Front
from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.channel import Message
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from tests.support.alerts import alert, ended
from tests.support.waiting import until


async def test_an_alert_whose_replica_dies_before_announcing_it_is_announced_once(tmp_path):
    batches, announced = [[Message("start_alert", (alert(1), b"jpeg", 0), 0)]], []

    async def news():
        if not batches:
            raise ActorDiedError
        return batches.pop()

    methods = {
        "begin": lambda: asyncio.sleep(0, "node"),
        "put_messages": lambda _: asyncio.sleep(0),
        "take_messages": news,
    }
    actor = SimpleNamespace(**{name: SimpleNamespace(remote=call) for name, call in methods.items()})
    with closing(Database(tmp_path)) as store, closing(AlertStore(store, Settings(), "http://us")) as archive:
        link = ReplicaLink(0, actor, Front(Settings(), archive, "http://us"), announced.append, print)
        running = asyncio.create_task(link.run(lambda: None, lambda: True))
        await until(lambda: link.losses == 2)
        running.cancel()
        assert (
            announced == [each.event for each in archive.unended()] == [archive.linked(alert(1))]
            and not archive.incomplete
        )
        for _ in range(2):
            await link.end_alert(ended(announced[0]))
        assert [event["state"] for event in announced] == ["started", "ended"]
