"""Keeps a broker's retained topics equal to ours, through its late start and its restarts."""

import asyncio
import logging
import ssl
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import aiomqtt

from stream_service.settings.targets import Mqtt
from stream_service.tasks import Backoff, first_to_end

log = logging.getLogger(__name__)
T = TypeVar("T")

ONLINE, OFFLINE = b"online", b"offline"
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 10.0
_SEND_EACH_S = 0.1
_MOST_WAITING = 1000


Publish = Callable[[str, bytes], Awaitable[None]]  # returns once the broker has the message


class _Client(aiomqtt.Client):
    """aiomqtt's client without `asyncio.wait_for`, which loses a cancellation that comes with a reply."""

    async def _wait_for(self, fut: Awaitable[T], timeout: float | None) -> T:  # noqa: ASYNC109
        try:
            async with asyncio.timeout(timeout or self.timeout):
                return await fut
        except TimeoutError:
            raise aiomqtt.MqttError("it did not reply in time") from None


async def with_client(
    settings: Mqtt,
    identifier: str,
    will: aiomqtt.Will | None,
    on_trouble: Callable[[str | None], None],
    work: Callable[[aiomqtt.Client], Awaitable[T]],
) -> T:
    """Connects again and again until `work` returns. `on_trouble` gets each failure, and then None."""
    backoff, trouble = Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S), None
    while True:
        try:
            async with _Client(
                settings.host,
                settings.port,
                username=settings.username,
                password=settings.password.get_secret_value() if settings.password else None,
                identifier=identifier,
                will=will,
                keepalive=15,
                timeout=5,
                tls_context=ssl.create_default_context() if settings.tls else None,
            ) as client:
                backoff.reset()
                on_trouble(trouble := None)
                return await work(client)
        except aiomqtt.MqttError as error:
            if trouble != (trouble := str(error)):
                log.warning(
                    "the MQTT broker at %s port %d: %s; trying again", settings.host, settings.port, error
                )
            on_trouble(trouble)
        await backoff.sleep()


class Broker:
    """A connection to an MQTT broker.

    `filters` cover the topics that a service retains. One that the broker has, and for which `is_in_use` is
    false, is left from a former run, and is removed.
    """

    def __init__(self, settings: Mqtt, filters: list[str], is_in_use: Callable[[str], bool]) -> None:
        self.status_topic = f"{settings.prefix}/status"
        self._settings, self._filters, self._is_in_use = settings, filters, is_in_use
        self.commands: dict[str, Callable[[bytes], Awaitable[None]]] = {}  # by the topic that it obeys
        self._retained: dict[str, bytes] = {}
        self._changed: dict[str, None] = {}  # topics of which only the newest payload is sent
        self._in_order: deque[tuple[str, bytes]] = deque(maxlen=_MOST_WAITING)

    def retain(self, topic: str, payload: bytes, *, each_change: bool = False) -> None:
        """Sets a retained topic. An empty payload keeps it clear. `each_change` sends every state in turn."""
        if self._retained.get(topic) == payload:
            return
        self._retained[topic] = payload
        if each_change:
            self._in_order.append((topic, payload))
        else:
            self._changed[topic] = None

    def remove(self, topic: str) -> None:
        self._retained.pop(topic, None)
        self._changed[topic] = None

    async def run(
        self,
        is_ready: Callable[[], bool],
        while_connected: Callable[[Publish], Coroutine[Any, Any, None]],
        on_trouble: Callable[[str | None], None] = lambda _: None,
    ) -> NoReturn:
        """Stays connected. `while_connected` runs during each connection, and sends what is not retained."""

        async def work(client: aiomqtt.Client) -> None:
            log.info("connected to the MQTT broker at %s", self._settings.host)
            try:
                await first_to_end(
                    self._send(client, is_ready),
                    self._receive(client),
                    while_connected(partial(client.publish, qos=1)),
                )
            except asyncio.CancelledError:  # after a clean end, a broker does not publish the will
                with suppress(aiomqtt.MqttError):
                    await client.publish(self.status_topic, OFFLINE, qos=1, retain=True, timeout=1)
                raise

        will = aiomqtt.Will(self.status_topic, OFFLINE, qos=1, retain=True)
        while True:
            # With the prefix as our id, a former connection's will cannot come after our `online`.
            await with_client(self._settings, self._settings.prefix, will, on_trouble, work)

    async def _send(self, client: aiomqtt.Client, is_ready: Callable[[], bool]) -> None:
        # States that came and went while the broker was away are history, and would set automations off.
        self._in_order.clear()
        self._changed |= dict.fromkeys(self._retained)
        status = None
        while True:
            waiting = list(self._in_order)
            for topic in list(self._changed):  # first, so that an image is there when its sensor turns on
                del self._changed[topic]
                await client.publish(topic, self._retained.get(topic, b""), qos=1, retain=True)
            for item in waiting:
                topic, payload = item
                if topic in self._retained:  # or a topic that was removed would come back
                    await client.publish(topic, payload, qos=1, retain=True)
                if self._in_order[0] is item:
                    self._in_order.popleft()
            if status != (status := ONLINE if is_ready() else OFFLINE):
                await client.publish(self.status_topic, status, qos=1, retain=True)
            await asyncio.sleep(_SEND_EACH_S)

    async def _receive(self, client: aiomqtt.Client) -> None:
        """Obeys commands, and removes leftovers."""
        await client.subscribe([(each, 0) for each in self._filters] + [(each, 1) for each in self.commands])
        async for message in client.messages:
            if obey := self.commands.get(message.topic.value):
                if not message.retain:  # a retained one is old, and would undo every later change
                    await obey(message.payload)
            elif message.retain and not self._is_in_use(message.topic.value):
                self._changed[message.topic.value] = None
