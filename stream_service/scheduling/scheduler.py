"""Sends each stream's queries, and each call, to the lane of the model that can answer them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from engine import EngineConfig, Result
from engine.process.parent import EngineProcess
from stream_service.errors import InputError
from stream_service.events import StatusEvent
from stream_service.limits import DEFAULT, DETECTOR, Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.refusals import check_wording
from stream_service.queries.spec import Query
from stream_service.scheduling import present
from stream_service.scheduling.calls import Call, CallQueue
from stream_service.scheduling.lane import Lane, ModelLink
from stream_service.scheduling.stream_schedule import StreamSchedule
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import encoded_image
from stream_service.sources.views import Crop
from stream_service.streams.counts import LineCounts
from stream_service.streams.listeners import Listeners
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.teaching.teacher import Teacher


class Scheduler:
    """Has a lane for each model in `links`, which maps their names to their processes."""

    def __init__(
        self, links: Mapping[str, ModelLink], limits: Limits, listeners: Listeners, counts: LineCounts
    ) -> None:
        self.refused_calls = 0
        self.on_call_result: Callable[[Result], None] = lambda _: None
        self.teacher = Teacher(self._read_example, self.update, limits)
        self._limits, self._listeners, self._counts = limits, listeners, counts
        self._lanes = {name: Lane(link, self._on_model_change, name) for name, link in links.items()}
        self._call_queues = {
            name: CallQueue(lane, lambda result: self.on_call_result(result))
            for name, lane in self._lanes.items()
        }
        self._has_named_models = bool(links.keys() - {DEFAULT, DETECTOR})
        for lane in self._lanes.values() if self._has_named_models else ():
            lane.on_submit = self._share_cores
        self._locator = DEFAULT  # the model for boxes and points; see `_on_model_change`
        self._streams: dict[Stream, StreamSchedule] = {}
        self._open_calls = self._restarts = 0
        self._has_loaded = asyncio.Event()
        listeners.subscribe("status", self._on_status)
        self._on_model_change()

    def check(self, stream_id: str, queries: Sequence[Query]) -> None:
        """Raises InputError for a query that its model is known to refuse, or to be unable to answer.

        Any wording passes if the query has examples. It then fails on its stream until they teach it.
        """
        for index, query in enumerate(queries):
            try:
                self._lane_of(query).check(to_branch(query, self._limits), query.frames or 1)
                if not self.teacher.has_examples(stream_id, query):
                    check_wording(query, self._lane_of(query).link.info)
                if query.alert and (verify := query.alert.verify) and verify.prompt:
                    info = self._lane(verify.model, locates=False).link.info
                    check_wording(Query(kind="yes_no", prompt=verify.prompt), info)
            except InputError as error:
                message = f"the query {query.id!r}: {error}"
                raise InputError(error.code, message, param=f"queries[{index}]") from None

    def update(self, stream: Stream) -> None:
        """Schedules the stream's present queries, and cancels its former ones."""
        if stream not in self._streams:
            self._streams[stream] = StreamSchedule(
                stream, self._lanes, self._limits, self._listeners, self._counts
            )
        self._streams[stream].update(self._lane_of, self.teacher.classifiers(stream))
        if stream.is_removed:
            del self._streams[stream]

    def offer(self, stream: Stream) -> None:
        """Offers the stream's newest frame to its queries."""
        if schedule := self._streams.get(stream):
            schedule.offer()

    def offer_unanswered(self, stream: Stream, received: ReceivedFrame) -> None:
        """Offers a frame only to the windows of earlier frames that some queries keep, and to tracking."""
        if schedule := self._streams.get(stream):
            schedule.offer_unanswered(received)

    def want_tokens(self, stream: Stream) -> None:
        """Turns on the tokens of the stream's running answers, since a subscriber now wants them."""
        if schedule := self._streams.get(stream):
            schedule.want_tokens()

    async def wait_until_loaded(self, stream: Stream) -> None:
        """Waits for the default model's first load, and for the detector if the stream needs it."""
        await self._has_loaded.wait()
        if any(self._lane_of(query).name == DETECTOR for query in stream.config.queries):
            with suppress(InputError):  # its queries report that
                await self._lanes[DETECTOR].loaded()

    async def wait_until_answered(self, stream: Stream) -> None:
        """Waits until every query that wants the stream's newest frame has answered it."""
        if schedule := self._streams.get(stream):
            await schedule.wait_until_answered()

    @contextmanager
    def call(self) -> Iterator[Call]:
        """Opens a client's call, under `max_calls`. Leaving cancels it."""
        self.refused_calls += self._open_calls >= self._limits.max_calls
        self._limits.admit_call(self._open_calls)
        self._open_calls += 1
        try:
            with closing(Call(partial(self._call_queue, can_wait=False))) as call:
                yield call
        finally:
            self._open_calls -= 1

    def new_call(self) -> Call:
        """Returns a call of the service's own, which `max_calls` does not count. Close it afterwards."""
        return Call(self._call_queue)

    async def answer(self, stream: Stream, query: Query, *, wants_jpeg: bool) -> present.Answer:
        """Answers a query once, on the stream's present frame. Raises InputError."""
        model, taught = self._lane_of(query).name, self.teacher.classifiers(stream).values()
        with closing(Call(partial(self._call_queue, can_wait=False))) as call:
            return await present.answer(
                call, stream, query, model, taught, self._limits, wants_jpeg=wants_jpeg
            )

    def why_unteachable(self, query: Query) -> str | None:
        """Returns why examples would not change this query's answers, if that is known."""
        if not query.taught_values:
            return "only a yes_no or choice query can be taught, and not one with frames"
        if (info := self._lane_of(query).link.info) and not info.has_features:
            return f"this model cannot be taught, since the {info.runner} runner gives no image features"
        return None

    async def _read_example(self, query: Query, jpeg: bytes) -> Result:
        """Asks a query about an example, and returns the output with its features. Raises InputError."""
        await self._lane_of(query).loaded()
        if cause := self.why_unteachable(query):
            raise InputError("bad_query", cause)
        whole, crop = encoded_image(jpeg, self._limits), query.crop or Crop()
        branch = replace(to_branch(query, self._limits), features=True)
        with closing(self.new_call()) as call:
            await call.ask([LocalImage(lambda: crop.cut(whole.pixels()))], branch, query.model)
            while not isinstance(event := await call.next_event(), Result):
                pass
        return event

    def _call_queue(self, model: str | None, locates: bool, *, can_wait: bool = True) -> CallQueue:
        """Returns a model's queue. Clients wait only for a detector, or they would fill `max_calls`."""
        lane = self._lane(model, locates)
        if lane.link.failure:
            raise InputError("model_failed", lane.link.failure)
        if not lane.link.info and (lane.name == DEFAULT or not (can_wait or lane.name == DETECTOR)):
            raise InputError("not_ready", "the model is not ready; /healthz says how far it is")
        return self._call_queues[lane.name]

    def link_of(self, query: Query) -> ModelLink:
        return self._lane_of(query).link

    def _lane_of(self, query: Query) -> Lane:
        return self._lane(query.model, query.locates)

    def _lane(self, model: str | None, locates: bool) -> Lane:
        name = model or (self._locator if locates else DEFAULT)
        if name not in self._lanes:  # a stored query names a model that has left the settings
            missing = EngineProcess(EngineConfig())  # it is never started
            missing.failure = f"the settings have no model {name!r}: add it to `models`, or use another"
            self._lanes[name] = Lane(missing, self._on_model_change, name)
        return self._lanes[name]

    def _on_status(self, event: StatusEvent) -> None:
        for stream, schedule in self._streams.items() if event["state"] != "live" else ():
            if stream.id == event["stream"]:
                schedule.end_visits()

    def _share_cores(self) -> None:
        """Halves the threads of models that compute on the CPU at once, so that they do not compete."""
        if len(computing := [lane for lane in self._lanes.values() if lane.is_computing_on_cpu]) > 1:
            for lane in computing:
                lane.link.give_way(is_urgent=False)

    def _on_model_change(self) -> None:
        """Notices restarts, and the default model's first load, which shows whether it needs the detector."""
        if self._has_named_models:
            self._share_cores()
        if self._restarts != (restarts := sum([lane.link.restarts for lane in self._lanes.values()])):
            self._restarts = restarts
            self._listeners.model_restart()
        if not self._has_loaded.is_set() and (info := self._lanes[DEFAULT].link.info):
            self._has_loaded.set()
            self._locator = DEFAULT if info.locates else DETECTOR
            for stream in self._streams:
                self.update(stream)
