"""The front's link to one replica. It carries the wire's messages while the actor lives."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import ray
from ray.exceptions import RayError

import engine
from engine import LoadError
from stream_service.app.backend import Health
from stream_service.app.front import Front
from stream_service.cluster.channel import Wire
from stream_service.errors import InputError
from stream_service.events import AlertEvent, StreamEvent
from stream_service.storage.alerts import Links
from stream_service.streams.listeners import StreamSummary
from stream_service.streams.outbox import Outbox
from stream_service.tasks import SilenceTimer, first_to_end

log = logging.getLogger(__name__)

_SILENT_S = 10.0
_RETRY_S, _RELOAD_S = 1.0, 30.0


class ReplicaLink:
    """The replica calls the `note_`, `_alert` and `_clip` methods over the wire."""

    def __init__(
        self,
        number: int,
        actor: Any,
        front: Front,
        announce: Callable[[AlertEvent], None],
        on_removal: Callable[[str], None],
    ) -> None:
        self.number = number
        self.wire: Wire | None = None  # None while the replica is absent
        self.health = Health()
        self.node: str | None = None
        self.losses = 0
        self.outboxes: dict[int, Outbox] = {}  # by socket
        self.calls: dict[int, asyncio.Queue[engine.Event | InputError]] = {}
        self.note_event = front.listeners.publish
        self._actor, self._listeners, self._alerts, self._announce = (
            actor,
            front.listeners,
            front.alerts,
            announce,
        )
        self.hold_alert, self.reject_alert = front.alerts.hold, front.alerts.reject
        self.picture_of_alert, self.note_gap = front.alerts.picture, front.alerts.note_gap
        self._on_removal = on_removal
        self._unannounced: dict[str, AlertEvent] = {}
        self._unmade_clips: set[str] = set()  # by alert

    async def run(self, on_change: Callable[[], None], has_any_loaded: Callable[[], bool]) -> NoReturn:
        """Stays linked to the actor, which Ray restarts. Raises LoadError if no replica can load."""
        while True:
            pause_s = _RETRY_S
            try:
                self.node = await self._actor.begin.remote()
                self.wire = Wire()
                on_change()
                silence = SilenceTimer(_SILENT_S)
                await first_to_end(self._send(self.wire), self._receive(self.wire, silence), silence.run())
            except (RayError, TimeoutError, LoadError) as error:
                if isinstance(error, LoadError) and not has_any_loaded():
                    raise
                reason = (
                    "its process is gone" if isinstance(error, RayError) else str(error)
                ) or f"it was silent for {_SILENT_S:g} s"
                if not isinstance(error, RayError):
                    pause_s = _RELOAD_S if isinstance(error, LoadError) else pause_s
                    await asyncio.to_thread(ray.kill, self._actor, no_restart=False)
                if self.wire:
                    await self._lose(self.wire, reason)
                    on_change()
            await asyncio.sleep(pause_s)

    def note_health(self, health: Health) -> None:
        self.health = health._replace(has_been_ready=health.has_been_ready or self.health.has_been_ready)

    def note_failure(self, reason: str) -> None:
        raise LoadError(reason)

    def note_summary(self, summary: StreamSummary) -> None:
        self._listeners.summary(summary)
        if summary.is_removed:
            self._on_removal(summary.id)

    def note_for_socket(self, number: int, event: StreamEvent | None) -> None:
        if outbox := self.outboxes.get(number):
            outbox.put(event) if event else outbox.close()

    def note_for_call(self, number: int, output: engine.Event | InputError) -> None:
        if number in self.calls:
            self.calls[number].put_nowait(output)

    async def start_alert(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        links = await self._alerts.start(alert, jpeg, cooldown_s)
        self._unannounced[alert["id"]] = {**alert, **links}
        if jpeg:
            self._listeners.alert_picture(alert["stream"], jpeg)
        return links

    async def complete_alert(self, alert: AlertEvent) -> None:
        await self._alerts.complete(alert)
        del self._unannounced[alert["id"]]
        self._announce(alert)

    async def end_alert(self, alert: AlertEvent) -> None:
        if alert["id"] in self._alerts.open:  # a stream's name may have gone to another replica meanwhile
            await self._alerts.end(alert)
            self._announce(alert)

    def expect_clip(self, alert_id: str, within_s: float) -> None:
        self._unmade_clips.add(alert_id)
        self._alerts.clips.expect(alert_id, within_s)

    async def store_clip(self, alert: AlertEvent, mp4: bytes | None) -> None:
        self._unmade_clips.discard(alert["id"])
        await self._alerts.clips.store(alert, mp4)

    async def _send(self, wire: Wire) -> None:
        while True:
            if batch := await wire.outgoing():
                await self._actor.put_messages.remote(batch)

    async def _receive(self, wire: Wire, silence: SilenceTimer) -> None:
        while True:
            batch = await self._actor.take_messages.remote()
            silence.reset(_SILENT_S)
            await wire.incoming(batch, self)

    async def _lose(self, wire: Wire, reason: str) -> None:
        log.error("replica %d on %s is lost: %s", self.number, self.node, reason)
        self.losses += 1
        self.health = Health(has_been_ready=self.health.has_been_ready, last_fault=reason)
        await wire.cut()
        while self._unmade_clips:
            self._alerts.clips.give_up(self._unmade_clips.pop())
        for alert in list(self._unannounced.values()):  # stored, and still waiting for a description
            with suppress(InputError):
                await self.complete_alert(alert)
        for output in self.calls.values():
            output.put_nowait(InputError("engine_failed", "the replica that was answering was lost"))
        self.wire = None
