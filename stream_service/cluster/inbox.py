"""What a replica sends to the front: the `Inbox` that takes it there, and the replica's sink for alerts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import engine
from stream_service.cluster.channel import RpcChannel
from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert, PictureFields, PreviewMessage, StreamEvent
from stream_service.search.picker import Moment
from stream_service.storage.alerts import Links
from stream_service.streams.listeners import StreamSummary
from stream_service.streams.outbox import Outbox
from stream_service.tasks import Tasks

if TYPE_CHECKING:  # a replica imports this file, and has no use for the front's libraries
    from stream_service.app.front import Front

log = logging.getLogger(__name__)
T = TypeVar("T")

LOST = "its replica was lost"


class Inbox:
    """Takes one replica's messages in the front. `announce` gets each alert once it is stored."""

    def __init__(
        self,
        front: "Front",
        announce: Callable[[AlertEvent], None],
        on_removal: Callable[[str], None],
        reply: Callable[[int, object], None],
    ) -> None:
        self.sockets: dict[int, Outbox] = {}  # by number
        self.calls: dict[int, asyncio.Queue[engine.Event | InputError]] = {}
        self.previews: dict[int, asyncio.Queue[PreviewMessage | InputError | None]] = {}
        self.alerts, self._listeners = front.alerts, front.listeners
        self.remember = front.indexer.remember
        self._announce, self._on_removal, self._reply = announce, on_removal, reply
        self._unannounced: dict[str, AlertEvent] = {}  # stored, and waiting for a description
        self._unmade_clips: set[str] = set()  # by alert
        self._unchosen_pictures: set[str] = set()  # by alert
        self._serving = Tasks()

    def publish(self, event: StreamEvent) -> None:
        self._listeners.publish(event)

    def note_summary(self, summary: StreamSummary) -> None:
        self._listeners.summary(summary)
        if summary.is_removed:
            self._on_removal(summary.id)

    def to_socket(self, number: int, event: StreamEvent | None) -> None:
        """Passes an event to a socket, or with None closes it."""
        if outbox := self.sockets.get(number):
            outbox.put(event) if event else outbox.close()

    def to_call(self, number: int, output: engine.Event | InputError) -> None:
        if number in self.calls:
            self.calls[number].put_nowait(output)

    def to_preview(self, number: int, message: PreviewMessage | None) -> None:
        """Passes a message to a preview, or with None ends it."""
        if number in self.previews:
            self.previews[number].put_nowait(message)

    async def serve(self, ticket: int, work: Callable[["Inbox"], Awaitable[object]]) -> None:
        """Starts work for the replica's sink, and later replies with its result or its error."""

        async def run() -> None:
            try:
                self._reply(ticket, await work(self))
            except InputError as error:
                self._reply(ticket, error)
            except Exception as error:
                log.exception("a replica's alert could not be recorded")
                self._reply(ticket, RuntimeError(type(error).__name__))

        self._serving.start(run())
        await asyncio.sleep(0)  # so that it begins before the next message

    async def start_alert(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        links = await self.alerts.start(alert, jpeg, cooldown_s)
        self._unannounced[alert["id"]] = {**alert, **links}
        if jpeg:
            self._listeners.alert_picture(alert["stream"], jpeg)
        return links

    async def complete_alert(self, alert: AlertEvent) -> None:
        await self.alerts.complete(alert)
        del self._unannounced[alert["id"]]
        self._announce(alert)

    async def end_alert(self, alert: AlertEvent) -> None:
        if alert["id"] in self.alerts.open:  # a stream's name may have gone to another replica meanwhile
            await self.alerts.end(alert)
            self._announce(alert)

    def note_gap(self, alert_id: str, since: str | None) -> None:
        self.alerts.note_gap(alert_id, since)

    def expect_picture(self, alert_id: str) -> None:
        self._unchosen_pictures.add(alert_id)
        self.alerts.expect_picture(alert_id)

    async def store_picture(
        self, alert: AlertEvent, fields: PictureFields | None, jpeg: bytes | None
    ) -> None:
        self._unchosen_pictures.discard(alert["id"])
        await self.alerts.store_picture(alert, fields, jpeg)

    def expect_clip(self, alert_id: str, within_s: float) -> None:
        self._unmade_clips.add(alert_id)
        self.alerts.clips.expect(alert_id, within_s)

    async def store_clip(self, alert: AlertEvent, mp4: bytes | None) -> None:
        self._unmade_clips.discard(alert["id"])
        await self.alerts.clips.store(alert, mp4)

    async def settle(self) -> None:
        """Finishes what a lost replica left: announces its stored alerts, and fails the rest."""
        await self._serving.wait()
        for alert_id in self._unmade_clips:
            self.alerts.clips.give_up(alert_id)
        for alert_id in self._unchosen_pictures:
            self.alerts.stop_expecting_picture(alert_id)
        for alert in list(self._unannounced.values()):
            with suppress(InputError):
                await self.complete_alert(alert)
        for output in self.calls.values():
            output.put_nowait(InputError("engine_failed", "the replica that was answering was lost"))
        for preview in self.previews.values():
            preview.put_nowait(InputError("engine_failed", LOST))


class FrontSink:
    """A replica's `AlertSink` and `ClipSink`, which passes everything to the front's."""

    retries, reads_source = True, False

    def __init__(self, channel: RpcChannel[Inbox], closing_s: float) -> None:
        self.clips, self.closing_s = self, closing_s
        self._channel, self._tickets = channel, count()
        self._replies: dict[int, asyncio.Future[Any]] = {}  # by ticket

    def unended(self) -> list[OpenAlert]:
        return []  # they come with each stream's state

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        copy = alert.copy()  # a message is pickled later, when the alert may have changed
        await self._ask(lambda inbox: inbox.alerts.hold(copy, jpeg))

    async def reject(self, alert: AlertEvent) -> None:
        await self._ask(lambda inbox: inbox.alerts.reject(alert))

    async def snapshot(self, alert_id: str) -> bytes | None:
        return await self._ask(lambda inbox: inbox.alerts.snapshot(alert_id))

    def expect_picture(self, alert_id: str) -> None:
        self._channel.send(Inbox.expect_picture, alert_id)

    async def store_picture(
        self, alert: AlertEvent, fields: PictureFields | None, jpeg: bytes | None
    ) -> None:
        await self._ask(lambda inbox: inbox.store_picture(alert, fields, jpeg))

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        return await self._ask(lambda inbox: inbox.start_alert(alert, jpeg, cooldown_s))

    async def complete(self, alert: AlertEvent) -> None:
        await self._ask(lambda inbox: inbox.complete_alert(alert))

    async def end(self, alert: AlertEvent) -> None:
        await self._ask(lambda inbox: inbox.end_alert(alert))

    def note_gap(self, alert_id: str, since: str | None) -> None:
        self._channel.send(Inbox.note_gap, alert_id, since)

    def expect(self, alert_id: str, within_s: float) -> None:
        self._channel.send(Inbox.expect_clip, alert_id, within_s)

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        await self._ask(lambda inbox: inbox.store_clip(alert, mp4))

    async def remember(self, moment: Moment) -> None:
        await self._ask(lambda inbox: inbox.remember(moment))

    def note_reply(self, ticket: int, result: object) -> None:
        if not (reply := self._replies.pop(ticket)).cancelled():
            reply.set_exception(result) if isinstance(result, Exception) else reply.set_result(result)

    def _ask(self, work: Callable[[Inbox], Awaitable[T]]) -> asyncio.Future[T]:
        """Runs `work` in the front. That is no actor, so Ray cannot call it."""
        reply = self._replies[ticket := next(self._tickets)] = asyncio.Future[T]()
        self._channel.send(Inbox.serve, ticket, work)
        return reply
