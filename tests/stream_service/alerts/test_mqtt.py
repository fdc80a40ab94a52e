"""The connection to a broker. `end_to_end/test_alerts.py` has the tests against Mosquitto."""

import asyncio
from contextlib import closing, suppress

import pytest

from stream_service.alerts.mqtt import Broker
from stream_service.settings.targets import Mqtt

CONNECT, PUBLISH = 1, 3


@pytest.mark.parametrize("turns", range(8))
async def test_a_stop_is_not_lost_when_it_comes_with_the_brokers_reply(turns):
    has_replied, went_on = asyncio.Event(), []

    async def reply(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                kind, length = await reader.readexactly(2)
                body = await reader.readexactly(length)
                if kind >> 4 == CONNECT:
                    writer.write(b"\x20\x02\x00\x00")
                elif kind >> 4 == PUBLISH:
                    writer.write(b"\x40\x02" + body[2 + body[1] :][:2])  # its id follows its topic
                    if body.endswith(b"alert"):
                        has_replied.set()

    async def send_an_alert(publish):
        await publish("alerts", b"alert")
        await asyncio.sleep(1)
        went_on.append(True)

    async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
        settings = Mqtt(host="127.0.0.1", port=server.sockets[0].getsockname()[1])
        task = asyncio.create_task(Broker(settings, ["a/#"], bool).run(lambda: True, send_an_alert))
        await has_replied.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    assert task.cancelled() and not went_on
