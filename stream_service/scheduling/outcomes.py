"""Turns the outcome of a query's run into a result or an error on its stream."""

from collections.abc import Callable, Sequence
from typing import Any

from engine import Result
from stream_service.errors import InputError
from stream_service.queries.answers import to_value
from stream_service.scheduling.lane import Lane, error_of
from stream_service.scheduling.standing import QueryRun, QueryVerdict
from stream_service.scheduling.window import FrameTile
from stream_service.sources.faults import PreparationError
from stream_service.sources.frame import ImageLost
from stream_service.streams import events
from stream_service.streams.listeners import Listeners, LocalResult
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.tracking.stream_tracking import StreamTracking


class Outcomes:
    """Ends the runs of one stream in one lane. `on_end` is called after each."""

    def __init__(
        self,
        stream: Stream,
        lane: Lane,
        listeners: Listeners,
        tracking: StreamTracking,
        on_end: Callable[[], None],
    ) -> None:
        self._stream, self._lane, self._listeners = stream, lane, listeners
        self._tracking, self._on_end = tracking, on_end

    def is_readable(self, received: ReceivedFrame, tile: FrameTile) -> bool:
        """Returns whether the tile could be made. If not, the stream drops the frame."""
        try:
            tile.making.result()
            return True
        except ImageLost:  # its source reports that
            self._stream.discard(received, None)
        except (InputError, ValueError, MemoryError) as error:
            self._stream.discard(received, str(error) or "there is not enough memory for the frame")
        except Exception as error:
            self._stream.discard(received, str(PreparationError.logged(error)))
        return False

    def abandon(self, runs: Sequence[QueryRun], error: Exception) -> None:
        """Ends runs whose request could not be made. The stream drops their frame, and goes on."""
        self._stream.discard(runs[0].received, str(PreparationError.logged(error)))
        for run in runs:
            if run.is_wanted:
                self.end(run)

    def fail(self, run: QueryRun, output: Result) -> None:
        self._tracking.end_tracks(run.standing.query.id)
        try:
            self._stream.publish_error(error_of(output), run.standing.query.id, run.received)
        finally:
            self.end(run)

    def finish(self, run: QueryRun, output: Result, *, reused: bool) -> None:
        """Publishes an answer and ends its run. A tracked query's boxes first get their ids."""

        def publish(ids: Sequence[int | None] | None) -> None:
            try:
                self.publish(run, output, to_value(run.standing.query, output, ids), reused=reused)
            finally:
                self.end(run)

        def publish_later(ids: Sequence[int | None]) -> None:
            if run.is_wanted:
                publish(ids)
                self._lane.spend_credits()

        if run.standing.is_tracked:
            self._tracking.correct(run.standing.query.id, run.received, output, publish_later)
        else:
            publish(None)

    def publish(self, run: QueryRun, output: Result, value: Any, *, reused: bool) -> None:
        stream, query, info = self._stream, run.standing.query, self._lane.link.info
        # Zeros from a model that counts no work would say that its answer was free.
        work = events.work(output) if reused or not info or info.counts_work else None
        event = events.result(
            stream.id,
            query,
            run.received.frame,
            output,
            value,
            run.preprocess_ms,
            run.frames,
            reused=reused,
            work=work,
        )
        event["model"] = self._lane.name
        if run.standing.taught:
            run.standing.taught.apply(event, output)
        if run.standing.is_named:
            is_yes = any(each["value"] for each in value) if query.each else bool(event["value"])
            run.standing.verdict = QueryVerdict(run.received, is_yes, run.standing.is_glimpse)
        stream.publish_result(event, run.received)
        self._listeners.answer(
            LocalResult(stream, query, run.received, event, output, run.standing.is_glimpse)
        )

    def end(self, run: QueryRun) -> None:
        run.standing.run = None
        self._on_end()
