"""Shares a broker between services that all have the default prefix: the first keeps it."""

import logging
from contextlib import suppress

import aiomqtt

from stream_service.errors import InputError
from stream_service.settings.targets import Mqtt
from stream_service.storage.database import Database
from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)

LISTEN_S = 0.5  # a broker does not say that a topic has no retained message


class TopicPrefix:
    """The root of a service's topics. The retained topic `PREFIX/owner` names the data folder that has it.

    A service that finds the default taken moves to a prefix of its own, for good.
    """

    def __init__(self, settings: Mqtt, database: Database) -> None:
        self.owner = database.secrets.sign("mqtt owner")[:8]
        self.own = f"{settings.prefix}-{self.owner}"
        is_given, moved = "prefix" in settings.model_fields_set, database.secrets.mqtt_prefix
        self.name = settings.prefix if is_given else moved or settings.prefix
        self.is_settled = is_given or moved is not None
        self._database = database

    @property
    def topic(self) -> str:
        return f"{self.name}/owner"

    async def claim(self, client: aiomqtt.Client) -> None:
        """Takes the prefix if it is free or ours, and otherwise moves. Raises MqttError."""
        owners: list[object] = []

        async def listen(*, to_first: bool) -> None:
            async for message in client.messages:
                owners.append(message.payload)
                if to_first:
                    return

        await client.subscribe(self.topic, qos=1)
        await wait_at_most(LISTEN_S, listen(to_first=True))
        if not owners:  # of two that claim it at once, both hear which came last
            await client.publish(self.topic, self.owner, qos=1, retain=True)
            await wait_at_most(LISTEN_S, listen(to_first=False))
        self.is_settled = True
        if owners and owners[-1] != self.owner.encode():
            log.warning(
                "another service has the MQTT prefix %r, so this one uses %r. If it replaces that service, "
                "set mqtt.prefix to %r",
                *(self.name, self.own, self.name),
            )
            self.name = self.own
            with suppress(InputError):  # the database has logged it, and the next start finds the owner again
                await self._database.write(self._database.secrets.keep_mqtt_prefix, self.own)
