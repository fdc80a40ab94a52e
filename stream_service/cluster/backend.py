"""The backend on Ray. It places streams on replicas, and moves them when one is lost and when it is back."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from typing import Any

from prometheus_client import Metric

from stream_service.app.backend import Health, Teaching
from stream_service.app.front import Front
from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.metrics import merged
from stream_service.cluster.placement import Place
from stream_service.cluster.remotes import RemoteCall, RemoteSocket, numbers
from stream_service.cluster.channel import LOST, Wire
from stream_service.errors import InputError
from stream_service.events import OpenAlert, PreviewEvent, PreviewMessage, StreamEvent
from stream_service.limits import Limits
from stream_service.queries.examples import Example
from stream_service.queries.spec import Query, StreamSpec
from stream_service.streams import events
from stream_service.streams.config import StreamConfig
from stream_service.streams.manager import check_new_stream, no_such_stream
from stream_service.streams.stream import Stream
from stream_service.tasks import first_to_end

log = logging.getLogger(__name__)

_GATHER_S = 30.0
_MOST_EXTRA_CALLS = 1  # that a session's replica may have open, beyond those of the least loaded
_REFILL_EACH_S, _RETRY_MOVE_S = 0.5, 30.0


class ClusterBackend:
    def __init__(self, actors: list[Any], front: Front, limits: Limits) -> None:
        self.limits = limits
        self._front, self._summaries = front, front.streams.summaries
        self._links = [
            ReplicaLink(n, actor, front, self._publish, self._forget_if_unused)
            for n, actor in enumerate(actors)
        ]
        self._places: dict[str, Place] = {}
        self._changed = asyncio.Event()
        self._to_refill: set[ReplicaLink] = set()  # replicas that have been absent, and lack their share
        self._open_calls = self._refused_calls = 0

    async def run(self) -> int:
        """Keeps the links and moves streams until cancelled. Raises LoadError."""

        def has_any_loaded() -> bool:
            return any(link.health.has_been_ready for link in self._links)

        return await first_to_end(
            self._move_streams(),
            self._refill(),
            *(link.run(self._changed.set, has_any_loaded) for link in self._links),
        )

    async def gather(self) -> None:
        """Waits for all replicas, so that streams spread evenly; or, after a while, for one."""
        deadline = time.monotonic() + _GATHER_S
        while not all(present := [link.wire for link in self._links]):
            if any(present) and time.monotonic() > deadline:
                self._to_refill |= {link for link in self._links if not link.wire}
                return
            await asyncio.sleep(0.05)

    def health(self) -> Health:
        return max((link.health for link in self._links), key=lambda h: (bool(h.info), h.has_been_ready))

    def replicas(self) -> list[dict[str, Any]]:
        loads = self._loads()
        return [
            {"replica": link.number, "node": link.node, "streams": loads[link], "losses": link.losses}
            | {"status": link.health.status if link.wire else "absent"}
            for link in self._links
        ]

    async def metrics(self) -> list[Metric]:
        return merged(await self._ask_all("metrics"), self.replicas(), self._refused_calls)

    async def put(self, stream_id: str, spec: StreamSpec, from_settings: bool = False) -> dict[str, Any]:
        async with self._using(stream_id, make=True) as place:
            return {
                **await place.wire.call("put", stream_id, spec, from_settings),
                "replica": place.link.number,
            }

    async def restore(self, stream_id: str, config: StreamConfig) -> None:
        async with self._using(stream_id, make=True) as place:
            await place.wire.call("restore", stream_id, config)

    async def set_query(self, stream_id: str, query_id: str, query: Query | None) -> dict[str, Any]:
        async with self._using(stream_id) as place:
            return {
                **await place.wire.call("set_query", stream_id, query_id, query),
                "replica": place.link.number,
            }

    async def remove(self, stream_id: str) -> None:
        await self._call("remove", stream_id)

    async def describe(self, stream_id: str) -> dict[str, Any]:
        async with self._using(stream_id) as place:
            if place.wire.is_cut:
                return self._describe_waiting(stream_id)
            return {**await place.wire.call("describe", stream_id), "replica": place.link.number}

    async def describe_all(self) -> list[dict[str, Any]]:
        replies = await self._ask_all("describe_all")
        found = {s["id"]: s | {"replica": number} for number, streams in replies.items() for s in streams}
        waiting = {name for name, place in self._places.items() if place.wire.is_cut or place.moving.locked()}
        listed = (name for name in self._summaries if name in found or name in waiting)
        return [found.get(name) or self._describe_waiting(name) for name in listed]

    async def snapshot(self, stream_id: str) -> tuple[PreviewEvent, bytes]:
        tag, jpeg = await self._call("snapshot", stream_id)
        return tag, jpeg

    async def preview(self, stream_id: str) -> AsyncGenerator[PreviewMessage, None]:
        number, wire = next(numbers), None
        while not wire or stream_id in self._summaries:  # a preview also ends when its stream moves
            async with self._using(stream_id) as place:
                if wire is place.wire:
                    return
                wire = place.wire
            try:
                while (item := await wire.call("next_preview", number, stream_id)) is not None:
                    yield item
            finally:
                wire.cast("close", number)

    @asynccontextmanager
    async def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AsyncIterator[RemoteSocket]:
        async with self._using(stream_id, make=True) as place:
            with closing(RemoteSocket(tokens=tokens, tracks=tracks)) as socket:
                place.sockets.append(socket)
                try:
                    await socket.open(stream_id, place.link, place.wire)
                    yield socket
                finally:
                    place.sockets.remove(socket)

    async def accept_peer(self, stream_id: str, offer: str, takes_over: bool = False) -> tuple[str, str]:
        async with self._using(stream_id, make=True) as place:
            answer, session = await place.wire.call("accept_peer", stream_id, offer, takes_over)
            return answer, session

    async def end_peer(self, stream_id: str, session: str) -> None:
        await self._call("end_peer", stream_id, session)

    async def teach(self, stream_id: str, query_id: str, examples: tuple[Example, ...]) -> None:
        with suppress(InputError):  # a stream that has no replica now gets its examples with the next
            await self._call("teach", stream_id, query_id, examples)

    async def lesson(self, stream_id: str, query: Query) -> Teaching:
        teaching: Teaching = await self._call("lesson", stream_id, query)
        return teaching

    async def answered_frame(
        self, stream_id: str, query_id: str, frame: int | None, is_labelled: bool
    ) -> bytes:
        jpeg: bytes = await self._call("answered_frame", stream_id, query_id, frame, is_labelled)
        return jpeg

    @contextmanager
    def call(self) -> Iterator[RemoteCall]:
        """Opens a call. `max_calls` is for the whole service, since every body passes through here."""
        self._refused_calls += self._open_calls >= self.limits.max_calls
        self.limits.admit_call(self._open_calls)
        self._open_calls += 1
        try:
            with closing(RemoteCall(self._replica_for_call)) as call:
                yield call
        finally:
            self._open_calls -= 1

    @asynccontextmanager
    async def _using(self, stream_id: str, *, make: bool = False) -> AsyncIterator[Place]:
        """Yields a stream's place once the stream is not moving, and keeps it from being forgotten."""
        while (place := self._places.get(stream_id)) and place.moving.locked():
            async with place.moving:
                pass
        with self._holding(stream_id, make=make) as place:
            yield place

    @contextmanager
    def _holding(self, stream_id: str, *, make: bool = False) -> Iterator[Place]:
        if stream_id not in self._places:
            if not make:
                raise no_such_stream(stream_id)
            check_new_stream(stream_id, len(self._places), self.limits)
            self._places[stream_id] = Place(*self._replica_for(stream_id))
        place = self._places[stream_id]
        place.users += 1
        try:
            yield place
        finally:
            place.users -= 1
            self._forget_if_unused(stream_id)

    def _forget_if_unused(self, stream_id: str) -> None:
        place = self._places.get(stream_id)
        if place and not (place.users or stream_id in self._summaries):
            del self._places[stream_id]

    def _loads(self) -> Counter[ReplicaLink]:
        return Counter(place.link for place in self._places.values() if not place.wire.is_cut)

    def _least_loaded(self, *, can_wait: bool = False) -> tuple[ReplicaLink, Wire]:
        """Returns the replica with the least to do.

        With `can_wait`, one in its first load counts too, or the first to be ready would get every stream.
        """

        def rank(link: ReplicaLink) -> tuple[bool, int]:
            is_starting = not (link.health.has_been_ready or link.losses)
            return not (link.health.info or (can_wait and is_starting)), loads[link] + len(link.calls)

        loads = self._loads()
        present = [(link, link.wire) for link in self._links if link.wire and not link.wire.is_cut]
        if not present:
            raise InputError("not_ready", "no replica is running; /healthz says more")
        return min(present, key=lambda pair: rank(pair[0]))

    def _replica_for_call(self, session: str | None) -> tuple[ReplicaLink, Wire]:
        """Returns the replica that has a session's patches, or else the least loaded.

        A session's replica follows from its key, so the front remembers nothing, and a replica's loss moves
        only its own sessions. A caller that sends many calls at once still gets every replica.
        """
        least = self._least_loaded()
        ready = [(link, wire) for link in self._links if link.health.info and (wire := link.wire)]
        if session is None or not ready:
            return least
        link, wire = max(ready, key=lambda pair: hash((session, pair[0].number)))
        is_busy = len(link.calls) > len(least[0].calls) + _MOST_EXTRA_CALLS
        return least if is_busy or wire.is_cut else (link, wire)

    def _replica_for(self, stream_id: str) -> tuple[ReplicaLink, Wire]:
        link, wire = self._least_loaded(can_wait=stream_id not in self._places)
        unended = self._front.alerts.unended()  # with those that await their verifier
        wire.cast("adopt", stream_id, [alert for alert in unended if alert.event["stream"] == stream_id])
        wire.cast("adopt_counts", stream_id, self._front.counts.tallies.get(stream_id, {}))
        wire.cast("adopt_examples", stream_id, dict(self._front.examples.by_stream.get(stream_id, {})))
        return link, wire

    def _open_alerts(self, stream_id: str) -> list[OpenAlert]:
        return [alert for alert in self._front.alerts.open.values() if alert.event["stream"] == stream_id]

    async def _move_streams(self) -> int:
        while True:
            await self._changed.wait()
            self._changed.clear()
            self._to_refill |= {link for link in self._links if link.losses and not link.wire}
            # A link lets go of its wire once all its alerts are stored, and only then may another adopt them.
            lost = {name: place for name, place in self._places.items() if place.wire is not place.link.wire}
            for stream_id, place in lost.items():
                if not place.is_loss_published:
                    self._publish(events.error(stream_id, "engine_failed", LOST))
                    self._publish(events.status(stream_id, "connecting", LOST))
                place.is_loss_published = True
            for stream_id in lost:
                try:
                    async with self._using(stream_id) as place, place.moving:
                        if place.wire is not place.link.wire:
                            await self._move(stream_id, place)
                except InputError as error:
                    log.warning("%s waits for a replica: %s", stream_id, error)

    async def _refill(self) -> int:
        """Moves streams, one at a time, to each replica that has come back, until it has its share."""
        while True:
            loads = self._loads()
            ready = [link for link in self._to_refill if link.wire and link.health.info]
            least = min((loads[link] for link in ready), default=math.inf)
            surplus = {name: place for name, place in self._places.items() if loads[place.link] > least + 1}
            free = [name for name, place in surplus.items() if place.may_move]
            if not surplus:
                self._to_refill.difference_update(ready)
            if not free:
                await asyncio.sleep(_REFILL_EACH_S)
                continue
            stream_id = max(reversed(free), key=lambda name: loads[surplus[name].link])
            try:
                await self._move_running(stream_id)
            except InputError as error:
                log.warning("%s could not move: %s", stream_id, error)

    async def _move_running(self, stream_id: str) -> None:
        async with self._using(stream_id) as place, place.moving:
            place.stays_until = time.monotonic() + _RETRY_MOVE_S
            with ExitStack() as held:
                for socket in place.sockets:
                    held.enter_context(socket.holding())
                if await place.wire.call("release", stream_id):
                    await self._move(stream_id, place)
                    place.stays_until = 0.0

    async def _move(self, stream_id: str, place: Place) -> None:
        """Starts a stream that runs nowhere on the least loaded replica, and connects its sockets there."""
        place.link, place.wire = self._replica_for(stream_id)
        place.is_loss_published = False
        if summary := self._summaries.get(stream_id):
            await place.wire.call("restore", stream_id, summary.config)
        # The front connects too, for a moment. When it leaves, a peer's stream ends, with its alerts.
        with closing(RemoteSocket(tokens=False)) as ours:
            await ours.open(stream_id, place.link, place.wire)
            for socket in list(place.sockets):
                if socket in place.sockets:
                    await socket.open(stream_id, place.link, place.wire)
        log.info("%s has moved to replica %d", stream_id, place.link.number)

    def _publish(self, event: StreamEvent) -> None:
        self._front.listeners.publish(event)
        for socket in place.sockets if (place := self._places.get(event["stream"])) else []:
            socket.events.put(event)

    def _describe_waiting(self, stream_id: str) -> dict[str, Any]:
        if not (summary := self._summaries.get(stream_id)):
            raise no_such_stream(stream_id)
        stream = Stream(stream_id)
        stream.configure(summary.config)
        alerting = sorted({alert.event["query"] for alert in self._open_alerts(stream_id)})
        beside = {"alerting": alerting, "counts": self._front.counts.of(stream_id), "replica": None}
        return stream.describe() | beside | {"reason": LOST}

    async def _call(self, method: str, stream_id: str, *arguments: Any) -> Any:
        async with self._using(stream_id) as place:
            return await place.wire.call(method, stream_id, *arguments)

    async def _ask_all(self, method: str) -> dict[int, Any]:
        """Calls a method on every replica that is there, and returns the replies by replica."""
        replies = {}

        async def ask(link: ReplicaLink) -> None:
            with suppress(InputError):
                if link.wire:
                    replies[link.number] = await link.wire.call(method)

        await asyncio.gather(*map(ask, self._links))
        return replies
