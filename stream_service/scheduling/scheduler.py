"""Sends each stream's queries, and each call, down the lane of the model that can answer them."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain

from engine import EngineInfo
from stream_service.alerts.monitor import Alerting
from stream_service.alerts.sink import Keeper
from stream_service.app.metrics import Metrics
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call, CallShare
from stream_service.scheduling.dispatcher import StreamShare
from stream_service.scheduling.lane import Lane, ModelLink
from stream_service.sources.views import TileView
from stream_service.streams.stream import Arrival, Standing, Stream


class Scheduler:
    def __init__(
        self, engine: ModelLink, detector: ModelLink, limits: Limits, metrics: Metrics, keeper: Keeper
    ) -> None:
        self._limits, self._metrics = limits, metrics
        self._engine, self._detector = Lane(engine, self._note_loading), Lane(detector, self._note_outage)
        self._locating = self._engine  # until the engine has loaded and said that it cannot
        self._shares: dict[Stream, list[StreamShare]] = {}
        self._call_shares = {lane: CallShare(lane) for lane in (self._engine, self._detector)}
        self._open_calls = self._restarts = 0
        self.alerting = Alerting(keeper, lambda: Call(self._call_share), limits, metrics)
        self.engine_has_loaded = asyncio.Event()
        self._note_loading()

    def offer(self, stream: Stream) -> None:
        """Call when a stream has a new frame."""
        if stream.newest:
            self.remember(stream, stream.newest)
        for share in self._shares.get(stream, []):
            if share.standing:
                share.lane.link.want()
                share.lane.nominate(share)
                share.lane.spend_credits()

    def remember(self, stream: Stream, arrival: Arrival) -> None:
        """A frame can be had only while it is the newest, so windows take theirs as they pass."""
        if info := self._engine.link.info:
            for standing in stream.standing.values():
                if standing.window and standing.window.wants(arrival.frame.moment):
                    view = TileView(info.tiling, standing.crop, stream.has_several_views)
                    standing.window.keep(shot := arrival.shot(view))
                    # No one may ever ask for it, and asyncio would then log its error.
                    shot.making.add_done_callback(lambda making: making.cancelled() or making.exception())

    def check(self, queries: list[Query]) -> None:
        """Raises InputError for a query that its model is known to refuse."""
        for index, query in enumerate(queries):
            try:
                self._lane_of(query).check(to_branch(query, self._limits), query.frames or 1)
            except InputError as error:
                message = f"the query {query.id!r}: {error}"
                raise InputError(error.code, message, param=f"queries[{index}]") from None

    def set_queries(self, stream: Stream, queries: list[Query]) -> None:
        """Those that did not change run on undisturbed. Nothing more is heard of the others."""
        former, stream.standing = stream.standing, {}
        for query in queries:
            unchanged = query.id in former and former[query.id].query == query
            stream.standing[query.id] = former.pop(query.id) if unchanged else Standing(query)
        for query_id, standing in former.items():
            run, standing.run = standing.run, None
            if run and run.cancel:
                run.cancel()
            stream.latest.pop(query_id, None)
        if stream.state != "live":
            stream.newest = None  # a new query must not pass an old picture off as the present
        if stream not in self._shares:
            lanes = (self._engine, self._detector)
            self._shares[stream] = [
                StreamShare(stream, lane, self._lane_of, self._limits, self._metrics, self.alerting)
                for lane in lanes
            ]
        for share in self._shares[stream]:
            share.note_queries()
        stream.progressed.set()
        self.offer(stream)

    def want_tokens(self, stream: Stream) -> None:
        """Call when a listener for tokens joins, since answers may be running without them."""
        for standing in stream.standing.values():
            if standing.run and standing.run.request:
                self._lane_of(standing.query).link.want_tokens(standing.run.request)

    def withdraw(self, stream: Stream) -> None:
        for share in self._shares.pop(stream, []):
            share.lane.withdraw(share)

    @contextmanager
    def call(self) -> Iterator[Call]:
        """Leaving cancels it."""
        if self._open_calls >= self._limits.max_calls:
            self._metrics.errors.labels("busy").inc()
        self._limits.admit_call(self._open_calls)
        self._open_calls += 1
        try:
            with closing(Call(self._call_share)) as call:
                yield call
        finally:
            self._open_calls -= 1

    def _call_share(self, locates: bool) -> CallShare:
        lane = self._locating if locates else self._engine
        if lane is self._engine and not lane.link.info:
            raise InputError("not_ready", "the model is not ready; /healthz says how far it is")
        return self._call_shares[lane]

    def _lane_of(self, query: Query) -> Lane:
        return self._locating if query.locates else self._engine

    def _note_outage(self) -> None:
        if self._restarts != (restarts := self._engine.link.restarts + self._detector.link.restarts):
            self._restarts = restarts
            for stream in self._shares:
                stream.pause_timers()

    def _note_loading(self) -> None:
        self._note_outage()
        if not self.engine_has_loaded.is_set() and isinstance(info := self._engine.link.info, EngineInfo):
            self.engine_has_loaded.set()
            self._locating = self._engine if info.locates else self._detector
            for share in chain.from_iterable(self._shares.values()):
                share.note_queries()
            for stream in self._shares:
                self.offer(stream)
