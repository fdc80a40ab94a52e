"""Runs the queries with `each`: one request for each of a round's objects, and then one result."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from engine import Event, Request, Result
from engine.config import ModelInfo
from stream_service.limits import Limits
from stream_service.scheduling.lane import Lane, Preparation
from stream_service.scheduling.objects import Round
from stream_service.scheduling.outcomes import Outcomes
from stream_service.scheduling.standing import Run, StandingQuery
from stream_service.scheduling.window import FrameTile
from stream_service.sources.views import TileView
from stream_service.streams.received import ReceivedFrame

Submit = Callable[[Request, Callable[[Event], None]], None]


class Rounds:
    """Runs one stream's rounds. Each request takes one of the stream's credits, so a GPU batches them."""

    def __init__(
        self, stream_id: str, lane: Lane, limits: Limits, outcomes: Outcomes, submit: Submit
    ) -> None:
        self._stream_id, self._lane, self._limits = stream_id, lane, limits
        self._outcomes, self._submit = outcomes, submit

    def start(self, standing: StandingQuery, newest: ReceivedFrame, info: ModelInfo) -> Preparation:
        """Cuts all the round's crops at once, since the frame can be read only while it is the newest."""
        objects = standing.objects_in(newest)
        assert objects and standing.objects
        received = max(newest, objects.received, key=attrgetter("serial"))  # `watch` tracks frames in between
        standing.take(received)
        tiles: deque[tuple[int, FrameTile]] = deque()
        for track, crop in standing.objects.next_crops(objects).items():
            tiles.append(
                (track, tile := FrameTile.of(received, TileView(info.tiling, crop, has_siblings=True)))
            )
            tile.ignore_unread_error()
        standing.run = Run(standing, received, round=Round(objects, standing.objects, tiles, len(tiles)))
        return self.ask_next(standing.run) if tiles else self._end_empty(standing.run)

    def ask_next(self, run: Run) -> Preparation:
        """Takes one of the round's unsent crops, and returns the work that submits it."""
        assert run.round
        return self._ask(run, run.round, *run.round.unsent.popleft())

    def drop_unsent(self, run: Run) -> None:
        assert run.round
        dropped, run.round.unsent = len(run.round.unsent), deque()
        self._count_down(run, dropped)

    async def _end_empty(self, run: Run) -> None:
        if run.is_wanted:
            self._count_down(run, 0)

    async def _ask(self, run: Run, round: Round, track: int, tile: FrameTile) -> None:
        started, standing = time.monotonic(), run.standing
        await asyncio.wait([tile.making])
        if not run.is_wanted:
            return
        if not (self._outcomes.is_readable(run.received, tile) and self._lane.link.info):
            self._count_down(run, 1)
            return
        run.preprocess_ms += (time.monotonic() - started) * 1e3
        standing.draft = round.answers.draft(track)
        request = Request([tile.making.result()], [standing.branch(self._limits)], owner=self._stream_id)
        run.branches.append((request.id, 0))
        self._submit(request, partial(self._on_output, run, round, track))

    def _on_output(self, run: Run, round: Round, track: int, output: Event) -> None:
        if not (run.is_wanted and isinstance(output, Result)):
            return
        run.branches.remove((output.request, 0))
        if output.error:  # the others would fail alike
            for branch in run.branches:
                self._lane.link.cancel(*branch)
            self._outcomes.fail(run, output)
            return
        round.answers.note(track, run.received.frame.index, output)
        round.outputs.append(output)
        self._count_down(run, 1)

    def _count_down(self, run: Run, answers: int) -> None:
        """Notes that these answers have come or never will, and after the last one publishes the result."""
        round = run.round
        assert round
        round.awaited -= answers
        if round.awaited:
            return
        try:
            if round.outputs or not round.objects.clear:
                self._outcomes.publish(run, round.total, round.answers.value(round.objects), reused=False)
        finally:
            self._outcomes.end(run)
