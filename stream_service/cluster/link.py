"""The front's link to one replica's actor, for as long as that lives."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from ray.exceptions import RayActorError, RayError, RayTaskError

from engine import LoadError
from stream_service.app.backend import Health
from stream_service.app.front import Front
from stream_service.app.node import Node
from stream_service.cluster.channel import RpcChannel
from stream_service.cluster.inbox import LOST, Inbox
from stream_service.cluster.replica import Replica
from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.tasks import SilenceTimer, first_to_end

log = logging.getLogger(__name__)

_SILENT_S = 10.0
# Not alerts, which the front announces itself.
_RELAYED = ("result", "change", "crossing", "visit", "status", "error")


class ReplicaLink:
    """Runs one actor. When that is lost, a new link takes its number and starts another."""

    def __init__(
        self,
        number: int,
        front: Front,
        announce: Callable[[AlertEvent], None],
        on_removal: Callable[[str], None],
    ) -> None:
        self.number, self.losses = number, 0
        self.address: str | None = None  # of its machine
        self.health = Health()
        self.is_running = False
        self.channel = RpcChannel[Replica]()
        self.channel.send(Replica.set_mode, front.mode.value)
        self.inbox = Inbox(front, announce, on_removal, self._reply)
        self._front, self._lost = front, asyncio.Event()

    def succeed(self, lost: "ReplicaLink") -> None:
        """Keeps what `/healthz` says of the replica that this one replaces."""
        self.losses, self.address, self.health = lost.losses, lost.address, lost.health

    async def run(self, actor: Any, on_start: Callable[[], None]) -> LoadError | None:
        """Carries the actor's messages until it is lost and its alerts are stored.

        Returns the error of a model that could not load, if that was the cause.
        """
        self._actor, silence, failure = actor, SilenceTimer(_SILENT_S), None
        relayed = list(filter(self._front.listeners.wants, _RELAYED))
        try:
            self.address = await actor.start.remote(relayed, self._front.alerts.clips.closing_s)
            self.is_running = True
            on_start()
            await first_to_end(self._run_models(), self._send(), self._receive(silence), silence.run())
        except RayError as error:
            reason = "its process is gone"
            if isinstance(error, RayTaskError) and isinstance(error.cause, LoadError):
                reason = str(failure := error.cause)
            elif isinstance(error, RayTaskError) or not self.is_running:
                log.error("replica %d failed: %s", self.number, error)
        except TimeoutError:
            reason = f"it was silent for {_SILENT_S:g} s"
        log.error("replica %d on %s is lost: %s", self.number, self.address, reason)
        self.losses += self.is_running
        self.is_running, self.channel.is_closed = False, True
        self.health = Health(has_been_ready=self.health.has_been_ready, last_fault=reason)
        self._lost.set()
        await self.inbox.settle()
        return failure

    async def request(self, work: Callable[[Node], object]) -> Any:
        """Runs `work` on the replica's node, in order with the channel's messages. Raises InputError."""

        async def ask(reply: Awaitable[tuple[object, int]]) -> object:
            try:
                result, position = await reply
            except RayActorError:
                return InputError("engine_failed", LOST)
            await self.channel.catch_up(position)
            return result

        async def fail_when_lost() -> object:
            await self._lost.wait()
            return InputError("engine_failed", LOST)

        if not self.is_running:
            raise InputError("engine_failed", LOST)
        reply = self._actor.request.remote(self.channel.position, work)
        if isinstance(result := await first_to_end(ask(reply), fail_when_lost()), InputError):
            raise result
        return result

    def _reply(self, ticket: int, result: object) -> None:
        self.channel.send(Replica.note_reply, ticket, result)

    async def _run_models(self) -> None:
        await self._actor.run_models.remote()

    async def _send(self) -> NoReturn:
        while True:
            await self._actor.put_messages.remote(await self.channel.take())

    async def _receive(self, silence: SilenceTimer) -> NoReturn:
        """Asks for each batch. A streaming generator would go on sending small ones to a busy front."""
        while True:
            batch, health = await self._actor.take_messages.remote()
            silence.reset(_SILENT_S)
            if health:
                self.health = health._replace(
                    has_been_ready=health.has_been_ready or self.health.has_been_ready
                )
            await self.channel.deliver(batch, self.inbox)
