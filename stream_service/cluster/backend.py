"""The backend on Ray. It places streams on replicas, and moves them when one is lost and when it is back."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager, closing, contextmanager, suppress
from typing import Any, NoReturn

import ray
from prometheus_client import Metric

from stream_service.alerts.problems import Findings
from stream_service.app.backend import Backend, Health
from stream_service.app.front import Front
from stream_service.app.node import Node, StreamState
from stream_service.cluster.inbox import LOST
from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.metrics import merged
from stream_service.cluster.placement import StreamPlacement
from stream_service.cluster.remotes import RemoteCall, RemoteSocket, remote_preview
from stream_service.cluster.replica import Replica
from stream_service.errors import InputError
from stream_service.events import PreviewMessage, StreamEvent
from stream_service.limits import Limits
from stream_service.queries.examples import Example
from stream_service.queries.schedule import ModeName
from stream_service.streams import events
from stream_service.streams.manager import check_new_stream, no_such_stream
from stream_service.streams.stream import Stream
from stream_service.tasks import Tasks, first_to_end

log = logging.getLogger(__name__)

_GATHER_S = 30.0
_MOST_EXTRA_CALLS = 1  # that a session's replica may have open, beyond those of the least loaded
_REFILL_EACH_S, _RETRY_MOVE_S = 0.5, 30.0
_RESTART_S, _RELOAD_S = 1.0, 30.0  # before a lost replica is replaced, and one whose model failed to load


class ClusterBackend(Backend):
    """Has a replica for each of `starters`, each of which starts an actor whenever it is called."""

    def __init__(self, starters: Sequence[Callable[[], Any]], front: Front, limits: Limits) -> None:
        self.limits = limits
        self._starters, self._front, self._summaries = starters, front, front.streams.summaries
        self._links = [self._new_link(number) for number in range(len(starters))]
        self._placements: dict[str, StreamPlacement] = {}
        self._to_refill: set[int] = set()  # the replicas that have been absent, and lack their share
        self._open_calls = self._refused_calls = 0
        self._linking = Tasks()
        front.mode.follow(self._set_mode)

    async def run(self) -> NoReturn:
        """Keeps the replicas running. Raises LoadError if none can load.

        It stops the streams when it is cancelled, so that sockets that close afterwards end no alert.
        """
        linking = [self._linking.start(self._keep_replica(link.number)) for link in self._links]
        try:  # the links outlast this, for `aclose`
            await first_to_end(self._refill(), *map(_result_of, linking))
        finally:
            for link in self._links:
                link.channel.send(Replica.stop_streams)

    async def aclose(self) -> None:
        """Lets the replicas finish their alerts and clips."""
        await self._ask_all(Node.aclose)
        await self._linking.cancel()

    async def gather(self) -> None:
        """Waits for all replicas, so that streams spread evenly; or, after a while, for one."""
        deadline = time.monotonic() + _GATHER_S
        while absent := {link.number for link in self._links if not link.is_running}:
            if len(absent) < len(self._links) and time.monotonic() > deadline:
                self._to_refill |= absent
                return
            await asyncio.sleep(0.05)

    def health(self) -> Health:
        return max((link.health for link in self._links), key=lambda h: (bool(h.info), h.has_been_ready))

    def replicas(self) -> list[dict[str, Any]]:
        loads = self._loads()
        return [
            {"replica": link.number, "node": link.address, "streams": loads[link], "losses": link.losses}
            | {"status": link.health.status if link.is_running else "absent"}
            for link in self._links
        ]

    async def metrics(self) -> list[Metric]:
        theirs = await self._ask_all(lambda node: node.metrics.collect())
        return merged(theirs, self.replicas(), self._refused_calls)

    async def run_on_node(
        self,
        stream_id: str,
        work: Callable[[Node], object],
        *,
        creates: bool = False,
        describes: bool = False,
    ) -> Any:
        async with self._using(stream_id, creates=creates) as placement:
            result = await (link := placement.link).request(work)
            return result | {"replica": link.number} if describes else result

    async def describe(self, stream_id: str, /) -> dict[str, Any]:
        try:
            return await super().describe(stream_id)
        except InputError as error:
            if error.code != "engine_failed":
                raise
            return self._describe_waiting(stream_id)

    async def describe_all(self) -> list[dict[str, Any]]:
        before = {name: placement.link for name, placement in self._placements.items()}
        replies = await self._ask_all(lambda node: node.streams.describe_all())
        found = {s["id"]: s | {"replica": number} for number, streams in replies.items() for s in streams}
        between_replicas = {
            name
            for name, each in self._placements.items()
            if each.moving.locked()
            or not each.link.is_running
            or each.link is not before.get(name, each.link)
        }
        listed = (name for name in self._summaries if name in found or name in between_replicas)
        return [found.get(name) or self._describe_waiting(name) for name in listed]

    async def problems(self) -> dict[str, Findings]:
        replies = await self._ask_all(Node.problems)
        return {stream_id: found for reply in replies.values() for stream_id, found in reply.items()}

    def _set_mode(self, mode: ModeName) -> None:
        for link in self._links:
            link.channel.send(Replica.set_mode, mode)

    async def teach(self, stream_id: str, /, query_id: str, examples: tuple[Example, ...]) -> None:
        with suppress(InputError):  # a stream that has no replica now gets its examples with the next
            async with self._using(stream_id) as placement, placement.teaching:
                await super().teach(stream_id, query_id, examples)

    async def preview(self, stream_id: str) -> AsyncGenerator[PreviewMessage, None]:
        link = None
        while not link or stream_id in self._summaries:  # a replica's preview also ends when its stream moves
            async with self._using(stream_id) as placement:
                if link is placement.link:
                    return
                if not (link := placement.link).is_running:
                    raise InputError("engine_failed", LOST)
            async with aclosing(remote_preview(stream_id, link)) as preview:
                async for message in preview:
                    yield message

    @asynccontextmanager
    async def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AsyncIterator[RemoteSocket]:
        async with self._using(stream_id, creates=True) as placement:
            with closing(RemoteSocket(stream_id, placement.link, tokens=tokens, tracks=tracks)) as socket:
                placement.sockets.append(socket)
                try:
                    await placement.link.request(
                        lambda _: None
                    )  # the stream's summary comes before the reply
                    yield socket
                finally:
                    placement.sockets.remove(socket)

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

    # Placing streams and calls

    @asynccontextmanager
    async def _using(self, stream_id: str, *, creates: bool = False) -> AsyncIterator[StreamPlacement]:
        """Yields a stream's placement once the stream is not moving, and keeps it from being forgotten."""
        while (placement := self._placements.get(stream_id)) and placement.moving.locked():
            async with placement.moving:
                pass
        if not placement:
            if not creates:
                raise no_such_stream(stream_id)
            check_new_stream(stream_id, len(self._placements), self.limits)
            link = self._least_loaded(can_wait=True)
            link.channel.send(Replica.take_over, stream_id, self._state_of(stream_id))
            placement = self._placements[stream_id] = StreamPlacement(link)
        placement.users += 1
        try:
            yield placement
        finally:
            placement.users -= 1
            self._forget_if_unused(stream_id)

    def _forget_if_unused(self, stream_id: str) -> None:
        placement = self._placements.get(stream_id)
        if placement and not (placement.users or stream_id in self._summaries):
            del self._placements[stream_id]

    def _state_of(self, stream_id: str) -> StreamState:
        front, summary = self._front, self._summaries.get(stream_id)
        return StreamState(
            summary.config if summary else None,
            [alert for alert in front.alerts.unended() if alert.event["stream"] == stream_id],
            front.counts.tallies.get(stream_id, {}),
            dict(front.examples.by_stream.get(stream_id, {})),
        )

    def _loads(self) -> Counter[ReplicaLink]:
        return Counter(each.link for each in self._placements.values() if each.link.is_running)

    def _least_loaded(self, *, can_wait: bool = False) -> ReplicaLink:
        """Returns the replica with the least to do.

        With `can_wait`, one in its first load counts too, or the first to be ready would get every stream.
        """

        def rank(link: ReplicaLink) -> tuple[bool, int]:
            is_starting = not (link.health.has_been_ready or link.losses)
            return not (link.health.info or (can_wait and is_starting)), loads[link] + len(link.inbox.calls)

        loads = self._loads()
        if not (running := [link for link in self._links if link.is_running]):
            raise InputError("not_ready", "no replica is running; /healthz says more")
        return min(running, key=rank)

    def _replica_for_call(self, session: str | None) -> ReplicaLink:
        """Returns the replica that has a session's patches, or else the least loaded.

        A session's replica follows from its key, so the front remembers nothing, and a replica's loss moves
        only its own sessions. A caller that sends many calls at once still gets every replica.
        """
        least, ready = self._least_loaded(), [link for link in self._links if link.health.info]
        if session is None or not ready:
            return least
        link = max(ready, key=lambda each: hash((session, each.number)))
        return least if len(link.inbox.calls) > len(least.inbox.calls) + _MOST_EXTRA_CALLS else link

    # Moving streams

    def _new_link(self, number: int) -> ReplicaLink:
        return ReplicaLink(number, self._front, self._publish, self._forget_if_unused)

    async def _keep_replica(self, number: int) -> NoReturn:
        """Starts a replica, and another whenever it is lost."""
        while True:
            lost, actor = self._links[number], self._starters[number]()
            failure = await lost.run(actor, self._move_orphans)
            if failure and not self.health().has_been_ready:
                raise failure
            self._links[number] = self._new_link(number)
            self._links[number].succeed(lost)
            self._to_refill.add(number)
            self._move_orphans()
            await asyncio.to_thread(ray.kill, actor)
            await asyncio.sleep(_RELOAD_S if failure else _RESTART_S)

    def _move_orphans(self) -> None:
        """Moves the streams of replaced links. A link is replaced only when all its alerts are stored."""
        for stream_id, placement in self._placements.items():
            if placement.link in self._links:
                continue
            if not placement.is_loss_published:
                self._publish(events.error(stream_id, "engine_failed", LOST))
                self._publish(events.status(stream_id, "connecting", LOST))
            placement.is_loss_published = True
            try:
                self._move(stream_id, placement)
            except InputError as error:
                log.warning("%s waits for a replica: %s", stream_id, error)

    async def _refill(self) -> NoReturn:
        """Moves streams, one at a time, to each replica that has come back, until it has its share."""
        while True:
            loads = self._loads()
            ready = {n: loads[link] for n in self._to_refill if (link := self._links[n]).health.info}
            least = min(ready.values(), default=math.inf)
            surplus = {name: each for name, each in self._placements.items() if loads[each.link] > least + 1}
            if not surplus:
                self._to_refill -= ready.keys()
            if free := [name for name, placement in surplus.items() if placement.may_move]:
                await self._move_running(max(reversed(free), key=lambda name: loads[surplus[name].link]))
            else:
                await asyncio.sleep(_REFILL_EACH_S)

    async def _move_running(self, stream_id: str) -> None:
        async with self._using(stream_id) as placement, placement.moving:
            placement.stays_until, link = time.monotonic() + _RETRY_MOVE_S, placement.link
            with ExitStack() as held:
                for socket in placement.sockets:
                    held.enter_context(socket.holding())
                try:
                    if await link.request(lambda node: node.release(stream_id)) and placement.link is link:
                        self._move(stream_id, placement)
                        placement.stays_until = 0.0
                except InputError as error:
                    log.warning("%s could not move: %s", stream_id, error)

    def _move(self, stream_id: str, placement: StreamPlacement) -> None:
        """Starts a stream that runs nowhere on the least loaded replica, and connects its sockets there."""
        link = placement.link = self._least_loaded()
        placement.is_loss_published = False
        link.channel.send(Replica.take_over, stream_id, self._state_of(stream_id))
        # A brief connection of our own: when it closes, a temporary stream without sockets ends, with its
        # alerts, and so do the queries of sockets that have left.
        with closing(RemoteSocket(stream_id, link, tokens=False, tracks=False)):
            for socket in placement.sockets:
                socket.move(link)
        log.info("%s has moved to replica %d", stream_id, link.number)

    def _publish(self, event: StreamEvent) -> None:
        self._front.listeners.publish(event)
        for socket in placement.sockets if (placement := self._placements.get(event["stream"])) else []:
            socket.events.put(event)

    def _describe_waiting(self, stream_id: str) -> dict[str, Any]:
        if not (summary := self._summaries.get(stream_id)):
            raise no_such_stream(stream_id)
        stream = Stream(stream_id)
        stream.configure(summary.config)
        opened = (alert.event for alert in self._front.alerts.open.values())
        alerting = sorted({alert["query"] for alert in opened if alert["stream"] == stream_id})
        beside = {"alerting": alerting, "counts": self._front.counts.of(stream_id), "replica": None}
        return stream.describe() | beside | {"reason": LOST}

    async def _ask_all(self, work: Callable[[Node], object]) -> dict[int, Any]:
        """Runs `work` on every running replica, and returns the results by replica."""
        results = {}

        async def ask(link: ReplicaLink) -> None:
            with suppress(InputError):
                results[link.number] = await link.request(work)

        await asyncio.gather(*map(ask, self._links))
        return results


async def _result_of(task: asyncio.Task[NoReturn]) -> NoReturn:
    """Waits for a task. Cancelling this leaves the task running."""
    await asyncio.shield(task)
