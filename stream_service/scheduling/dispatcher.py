"""Turns a stream's due queries into requests to one model."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import attrgetter

from engine import Event, Picture, Request, Timing, Token
from engine.config import ModelInfo
from engine.events import Reuse
from engine.process.arena import Lease
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.spec import Query
from stream_service.scheduling.change_gate import GatedAnswer, thumbnails
from stream_service.scheduling.lane import Lane, Preparation
from stream_service.scheduling.lookouts import Lookouts
from stream_service.scheduling.news import NewsQueue
from stream_service.scheduling.outcomes import Outcomes
from stream_service.scheduling.rounds import Rounds
from stream_service.scheduling.standing import QueryRun, StandingQuery
from stream_service.scheduling.window import FrameTile
from stream_service.sources.threads import in_thread
from stream_service.sources.views import Crop, TileView
from stream_service.streams import events
from stream_service.streams.listeners import Listeners
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.tracking.stream_tracking import StreamTracking

_REPEAT_FAILURE_S = 5.0
# In turns: for news, for a return to the usual scene, and for the news that a busy view has all the time.
_LEAD, _USUAL_LEAD, _ROUTINE_LEAD = 2.5, 1.75, 0.5
_LAST_SERIAL, _IS_WANTED = attrgetter("last_serial"), attrgetter("is_wanted")
_request_numbers = count()


@dataclass(eq=False)
class _CropState:
    """The state that a stream's queries on one crop share. It is built when they change, not per frame."""

    crop: Crop
    has_window: bool = False
    view: TileView | None = None
    name: str | None = None  # the name under which the engine keeps this crop's patches
    last_serial: float = math.inf  # of the last frame that was submitted


class StreamDispatcher:
    """One stream's part in one lane. It owns the standing queries that go to that lane's model.

    `on_progress` is called whenever a run ends.
    """

    def __init__(
        self,
        stream: Stream,
        lane: Lane,
        limits: Limits,
        listeners: Listeners,
        tracking: StreamTracking,
        on_progress: Callable[[], None],
    ) -> None:
        self.device_ms, self.last_ms = 0.0, math.inf
        self.lane = lane
        self._stream, self._limits = stream, limits
        self._tracking, self._on_progress = tracking, on_progress
        self._outcomes = Outcomes(stream, lane, listeners, tracking, self._on_run_end)
        self._rounds = Rounds(
            stream.id, lane, limits, self._outcomes, partial(lane.submit, self, tokens=False)
        )
        self._lookouts = Lookouts(self._on_look)
        self.standing: list[StandingQuery] = []
        self._crops: dict[StandingQuery, _CropState] = {}
        self._scene = stream.scene
        self._has_siblings = False
        self._has_put_news_first = False  # at its last credit, before a query that had waited longer

    def set_queries(self, queries: Sequence[Query], *, has_siblings: bool) -> None:
        """Replaces the queries. Unchanged ones keep running, and the others are cancelled.

        `has_siblings` says that the stream's frames are cut more than once, in this lane or another.
        """
        former = {id(standing.query): standing for standing in self.standing}
        self.standing = [former.pop(id(q)) if id(q) in former else StandingQuery(q) for q in queries]
        for standing in former.values():
            run, standing.run = standing.run, None
            for branch in run.branches if run else ():
                self.lane.link.cancel(*branch)
        self._has_siblings = has_siblings
        self._group_by_crop()
        self._lookouts.set_queries(self.standing)
        if not self.standing:
            self.lane.withdraw(self)

    def _group_by_crop(self) -> None:
        former = {state.crop: state for state in self._crops.values()}
        states = {s.crop: former.get(s.crop) or _CropState(s.crop) for s in self.standing}
        self._crops = {standing: states[standing.crop] for standing in self.standing}
        for crop, state in states.items():
            state.has_window, state.view = any(s.window and s.crop == crop for s in self.standing), None
        for crop, state in former.items():
            if crop not in states:
                self._forget(state)

    def _forget(self, state: _CropState) -> None:
        if state.name:
            self.lane.link.forget(state.name)
        state.name = None

    def _start_new_scene(self, scene: str) -> None:
        """Drops what was kept from before an outage."""
        self._scene = scene
        self._lookouts.clear()
        for standing, state in self._crops.items():
            standing.forget_scene()
            self._forget(state)

    @property
    def running(self) -> int:
        return len([standing for standing in self.standing if standing.run])

    @property
    def lead(self) -> float:
        return max((_lead(s.news) for s in self.standing if s.has_news and not s.run), default=0.0)

    @property
    def is_busy(self) -> bool:
        """Whether a query is running, or has yet to take the newest frame."""
        newest = self._stream.newest
        return any(s.run or (newest and (s.awaits_examples or s.next_frame(newest))) for s in self.standing)

    def offer(self) -> None:
        """Asks the lane for a credit, since the stream may have a new frame."""
        if self.standing:
            if self._stream.newest:
                self.offer_to_windows(self._stream.newest)
            self.lane.link.want()
            self.lane.nominate(self)
            self.lane.spend_credits()
            if (newest := self._stream.newest) and not newest.frame.can_wait and self.lane.link.info:
                self._lookouts.offer(newest)

    def _on_look(self) -> None:
        if self.lead:
            self.lane.nominate(self)
            self.lane.spend_credits()

    def offer_to_windows(self, received: ReceivedFrame) -> None:
        """Lets windows take this frame now, since it can be read only while it is the newest."""
        if self._scene != received.scene:
            self._start_new_scene(received.scene)
        for standing in self.standing:
            window = standing.window
            if window and (info := self.lane.link.info) and window.wants(received.frame.moment):
                window.keep(tile := FrameTile.of(received, self._view(self._crops[standing], info)))
                tile.ignore_unread_error()

    def want_tokens(self) -> None:
        for standing in self.standing:
            if standing.run and standing.run.branches and not standing.objects:
                self.lane.link.want_tokens(standing.run.branches[0][0])

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        """Starts a request for the query that has waited longest, and those that see the same images."""
        for standing in self.standing:
            if standing.run and standing.run.has_unsent:
                self.lane.nominate(self)
                return self._rounds.ask_next(standing.run)
        if not (newest := self._stream.newest):
            return None
        if self._scene != newest.scene:
            self._start_new_scene(newest.scene)
        if newest.serial == self._stream.flushed_serial:
            for standing in self.standing:
                standing.save_turn_for_newest()
        due = {standing: frame for standing in self.standing if (frame := standing.next_frame(newest))}
        if not due or self._skip_unaskable(due, newest, info):
            return None
        first = self._first(due)
        received, is_news = due[first], first.has_news
        if first.objects:
            self.lane.nominate(self)
            return self._rounds.start(first, received, info)
        state, earlier, runs = self._crops[first], first.earlier(received), []
        for standing in due:
            if standing is first or (
                self._crops[standing] is state
                and due[standing] is received
                and not standing.objects
                and standing.earlier(received) == earlier
            ):
                standing.take(received)
                standing.run = QueryRun(standing, received, is_news=is_news)
                runs.append(standing.run)
        if len(runs) < len(due):
            self.lane.nominate(self)
        started = time.monotonic()  # the tile may be done before the task runs
        lease = None if state.has_window else self.lane.link.lease()  # a window's tile outlasts a lease
        self._stream.count_taken(received)
        tile = FrameTile.of(received, self._view(state, info), lease)
        for run in runs:
            if run.standing.window:
                run.standing.window.take(tile)
        return self._submit_when_ready(runs, [*earlier, tile], lease, started)

    def _first(self, due: Collection[StandingQuery]) -> StandingQuery:
        """Returns the query that has waited longest. One with news goes before it, but not twice in a row."""
        first = min(due, key=_LAST_SERIAL)
        with_news = [] if first.has_news or self._has_put_news_first else [s for s in due if s.has_news]
        self._has_put_news_first = bool(with_news)
        return min(with_news, key=_LAST_SERIAL) if with_news else first

    def _skip_unaskable(
        self, due: Collection[StandingQuery], received: ReceivedFrame, info: ModelInfo
    ) -> bool:
        """Skips the queries that cannot be asked about this frame, and returns whether there were any.

        Those are the refused ones, and those whose window has no earlier frame yet.
        """
        passed = [s for s in due if s.refusal(info) or (s.window and not s.earlier(received))]
        for standing in passed:
            standing.move_to(received)
            standing.verdict, moment = None, received.frame.moment
            if (cause := standing.refusal(info)) and abs(moment - standing.refused_at) >= _REPEAT_FAILURE_S:
                standing.refused_at = moment
                self._stream.publish_error(InputError("bad_query", cause), standing.query.id, received)
        if passed:
            self.offer_to_windows(received)  # it may have come before the model was ready
            self._on_run_end()
        return bool(passed)

    def _view(self, state: _CropState, info: ModelInfo) -> TileView:
        if state.view is None or state.view.tiling is not info.tiling:
            state.view = TileView(info.tiling, state.crop, self._has_siblings)
        return state.view

    def give_up(self, reason: str) -> None:
        for standing in self.standing:
            if standing.run and standing.run.has_unsent:
                self._rounds.drop_unsent(standing.run)
        if received := self._stream.newest:
            for standing in self.standing:
                if standing.wants(received):
                    standing.take(received)
                    self._tracking.end_tracks(standing.query.id)
                    standing.due_at = max(standing.due_at, received.frame.moment + _REPEAT_FAILURE_S)
                    self._stream.publish_error(
                        InputError("model_failed", reason), standing.query.id, received
                    )
        self._on_progress()

    async def _submit_when_ready(
        self, runs: list[QueryRun], wanted: list[FrameTile], lease: Lease | None, started: float
    ) -> None:
        tiles = []
        for tile in wanted:
            try:
                await tile.making
                tiles.append(tile)
            except Exception:  # a window does without that frame; the newest one's fault is reported below
                continue
        try:
            is_readable = self._outcomes.is_readable(runs[0].received, wanted[-1])
            small = None
            if self._is_gated(runs[0].received):
                small = await in_thread(thumbnails, [tile.making.result() for tile in tiles])
            for run in runs:
                run.preprocess_ms = (time.monotonic() - started) * 1e3
                run.frames, run.thumbnails = [tile.frame for tile in tiles], small
            if asking := self._still_asking(runs, wanted[-1], is_readable):
                self._submit(asking, tiles, lease)
        except Exception as error:
            self._outcomes.abandon(runs, error)
        finally:
            if lease:
                lease.release()

    def _is_gated(self, received: ReceivedFrame) -> bool:
        """Whether the change gate is on. Unless it is set, it is on for live video to a remote model."""
        if (chosen := self._stream.config.change_gate) is not None:
            return chosen
        info, frame = self.lane.link.info, received.frame
        # If the frame before was flushed, this one's flush may be on its way.
        may_be_flushed = self._stream.flushed_serial in (received.serial, received.serial - 1)
        return bool(info and info.runner == "remote") and not (frame.can_wait or may_be_flushed)

    def _still_asking(self, runs: list[QueryRun], newest: FrameTile, is_readable: bool) -> list[QueryRun]:
        """Ends the runs that cannot be asked or that the change gate answers, and returns the others."""
        asking = []
        for run in filter(_IS_WANTED, runs):
            gated, small = run.standing.gated, run.thumbnails
            if gated and gated.result.features is None and run.standing.is_taught:
                gated = None
            if not is_readable or self.lane.link.info is None:  # nothing was asked, so the query is due again
                run.standing.last_serial, run.standing.due_at = -1, newest.moment
                self._outcomes.end(run)
            elif run.standing.window and len(run.frames) < 2:  # its earlier frames were unreadable
                run.standing.due_at = newest.moment
                self._outcomes.end(run)
            elif small and gated and gated.stands(newest.moment, small):
                self.lane.charge(self, 0.0)
                self._outcomes.finish(run, replace(gated.result, timing=Timing(), reuse=Reuse()), reused=True)
            else:
                asking.append(run)
        return asking

    def _submit(self, runs: list[QueryRun], tiles: list[FrameTile], lease: Lease | None) -> None:
        state = self._crops[runs[0].standing]
        state.name = state.name or f"{self._scene} {state.crop}"
        live, images = not runs[0].received.frame.can_wait, []
        # A sender that waits for each answer may be showing frames that were taken far apart.
        is_timed = runs[0].received.frame.pts is not None or tiles[-1].serial > state.last_serial + 1
        state.last_serial = tiles[-1].serial
        for tile in tiles:
            # Only what a window may hold gets a key, or every frame would push those out of the engine.
            made, key = tile.making.result(), f"{state.name} {tile.serial}" if state.has_window else None
            images.append(
                Picture(made.pixels, key, made.grid, state.name, live, tile.moment if is_timed else None)
            )
        branches = [run.standing.branch(self._limits) for run in runs]
        request = Request(images, branches, id=str(next(_request_numbers)), owner=self._stream.id)
        callbacks = []
        for index, run in enumerate(runs):
            run.branches = [(request.id, index)]
            callbacks.append(partial(self._on_output, run))
        self.lane.submit(
            self, request, callbacks, lease=lease, tokens=self._stream.wants_tokens, is_news=runs[0].is_news
        )

    def _on_output(self, run: QueryRun, output: Event) -> None:
        stream, standing, frame = self._stream, run.standing, run.received.frame
        if not run.is_wanted:
            return
        if isinstance(output, Token):
            stream.publish(events.token(stream.id, standing.query, frame, output.text), run.received)
            return
        run.branches = []
        if output.error:
            self._outcomes.fail(run, output)
            return
        standing.draft = output.tokens
        standing.gated = GatedAnswer(frame.moment, run.thumbnails, output) if run.thumbnails else None
        self._outcomes.finish(run, output, reused=False)

    def _on_run_end(self) -> None:
        self._on_progress()
        self.lane.nominate(self)


def _lead(news: NewsQueue | None) -> float:
    """A `when` query has news without a queue of its own."""
    if news and not news.has_unusual:
        return _USUAL_LEAD
    return _ROUTINE_LEAD if news and not news.has_striking else _LEAD
