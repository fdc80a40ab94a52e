"""One stream's queries across all lanes: their dispatchers, their tracking, and who waits for whom."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from graphlib import TopologicalSorter

from engine import Result
from stream_service.limits import Limits
from stream_service.queries.spec import Query, tracked_ids
from stream_service.scheduling.dispatcher import StreamDispatcher
from stream_service.scheduling.lane import Lane
from stream_service.scheduling.standing import Dependency, QueryVerdict, StandingQuery
from stream_service.sources.views import Crop
from stream_service.streams import events
from stream_service.streams.counts import LineCounts
from stream_service.streams.listeners import Listeners, LocalResult
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.teaching.lesson import TaughtClassifier
from stream_service.tracking.stream_tracking import Objects, StreamTracking

_NO_OUTPUT = Result(request="", branch=0, finish="cancelled")


class StreamSchedule:
    """Has a dispatcher in each of the `lanes` that its queries have used."""

    def __init__(
        self,
        stream: Stream,
        lanes: Mapping[str, Lane],
        limits: Limits,
        listeners: Listeners,
        counts: LineCounts,
    ) -> None:
        self._stream, self._lanes, self._limits, self._listeners = stream, lanes, limits, listeners
        self._tracking = StreamTracking(stream, counts, listeners, self._is_awaited, self._on_progress)
        self._dispatchers: dict[Lane, StreamDispatcher] = {}
        self._linked: list[tuple[StandingQuery, StreamDispatcher]] = []  # each after those that it names
        self._is_tracking = False
        self._progressed = asyncio.Event()

    def update(self, lane_of: Callable[[Query], Lane], classifiers: Mapping[str, TaughtClassifier]) -> None:
        """Schedules the stream's present queries, with the classifiers of those that have examples."""
        queries = self._stream.config.queries
        views = {(query.crop or Crop(), lane_of(query), query.each) for query in queries}
        for lane in map(lane_of, queries):
            if lane not in self._dispatchers:
                self._dispatchers[lane] = StreamDispatcher(
                    self._stream, lane, self._limits, self._listeners, self._tracking, self._on_progress
                )
        for lane, dispatcher in self._dispatchers.items():
            own = [query for query in queries if lane_of(query) is lane]
            dispatcher.set_queries(own, has_siblings=len(views) > 1)
            for standing in dispatcher.standing:
                standing.taught = classifiers.get(standing.query.id)
        tracked = tracked_ids(queries)
        self._tracking.set_queries([query for query in queries if query.id in tracked])
        self._is_tracking = bool(tracked)
        self._link(tracked)
        self.offer()
        self._on_progress()

    def offer(self) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.offer()
        if self._is_tracking and (newest := self._stream.newest):
            self._tracking.offer(newest)
            if not newest.frame.can_wait:  # live tracks are due in milliseconds, and models fill every core
                for lane in self._lanes.values():
                    lane.link.give_way(is_urgent=True)

    def offer_unanswered(self, received: ReceivedFrame) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.offer_to_windows(received)
        self._tracking.offer(received)

    def want_tokens(self) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.want_tokens()

    def end_visits(self) -> None:
        self._tracking.end_visits()

    async def wait_until_answered(self) -> None:
        while self._tracking.is_busy or any(dispatcher.is_busy for dispatcher in self._dispatchers.values()):
            self._progressed.clear()
            await self._progressed.wait()

    def _link(self, tracked: set[str]) -> None:
        placed = {s.query.id: (s, d) for d in self._dispatchers.values() for s in d.standing}
        names = {name: {s.query.when, s.query.each} - {None} for name, (s, _) in placed.items()}
        named = set().union(*names.values())

        def link(former: Dependency | None, name: str | None) -> Dependency | None:
            if name is None:
                return None
            return former if former and former.named is placed[name][0] else Dependency(placed[name][0])

        for name, (standing, _) in placed.items():
            query = standing.query
            standing.when, standing.each = link(standing.when, query.when), link(standing.each, query.each)
            standing.is_tracked, standing.is_named = name in tracked, name in named
            if not standing.looks_for_news:
                standing.news = None
            if standing.when and not standing.takes_kept_frames:
                standing.when.kept.clear()
            if not standing.is_named:
                standing.verdict = None
            elif standing.verdict is None and not standing.run:  # it must answer the newest frame once more
                standing.last_serial = -1
            if query.each:
                standing.objects_in = partial(self._objects_in, query.each)
        in_order = TopologicalSorter(names).static_order()
        self._linked = [placed[name] for name in in_order if name and names[name]]

    def _objects_in(self, query_id: str, received: ReceivedFrame) -> Objects | None:
        """Returns a query's objects. On a live stream they may be from a frame just before this one."""
        objects = self._tracking.objects(query_id)
        if not objects or objects.received.scene != received.scene:
            return None
        return None if received.frame.can_wait and objects.received.serial < received.serial else objects

    def _is_awaited(self, received: ReceivedFrame) -> bool:
        return received is self._stream.newest and any(
            not standing.objects and (standing.run or standing.wants(received))
            for dispatcher in self._dispatchers.values()
            for standing in dispatcher.standing
        )

    def _on_progress(self) -> None:
        """Lets the queries and the tracks that were waiting for another query go on."""
        self._progressed.set()
        for standing, dispatcher in self._linked:
            if standing.when:
                self._follow(standing, standing.when, dispatcher.lane)
        for standing, dispatcher in self._linked:
            if (newest := self._stream.newest) and standing.next_frame(newest):
                dispatcher.offer()
        if self._is_tracking:
            self._tracking.resume()

    def _follow(self, standing: StandingQuery, when: Dependency, lane: Lane) -> None:
        """Skips a query for each no of its `when`, once it has answered the frames before that."""
        if standing.takes_kept_frames:
            when.keep_verdict()
        if standing.run:
            return
        while (newest := self._stream.newest) and (kept := standing.kept_verdict(newest)):
            if kept.is_yes:
                return
            when.used = when.kept.popleft()
            self._skip(standing, lane, kept)
        if (verdict := when.named.verdict) and not (verdict.is_yes or verdict is when.used):
            when.used = verdict
            self._skip(standing, lane, verdict)

    def _skip(self, standing: StandingQuery, lane: Lane, verdict: QueryVerdict) -> None:
        stream, query, received = self._stream, standing.query, verdict.received
        if stream.newest and standing.last_serial > received.serial:  # its results must not go back in time
            received = stream.newest
        event = events.skipped(stream.id, query, received.frame)
        event["model"] = lane.name
        standing.skipped_serial = received.serial
        standing.verdict = verdict._replace(received=received) if standing.is_named else None
        if not standing.is_skipping:
            standing.is_skipping = True
            self._tracking.end_tracks(query.id)
            stream.publish_result(event, received)
        self._listeners.skip(LocalResult(stream, query, received, event, _NO_OUTPUT, verdict.is_glimpse))
