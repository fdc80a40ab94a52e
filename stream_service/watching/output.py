"""What a run of `watch` makes of its stream's events: its caller's queue, the CSV, and lines of progress."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from datetime import tzinfo
from typing import Any, cast

from stream_service.errors import Code, InputError
from stream_service.events import ResultEvent, StreamEvent
from stream_service.sources.frame import Frame
from stream_service.storage.results.csv_format import CsvFormat
from stream_service.storage.results.sheets import VISIT_COLUMNS, video_time, visit_row
from stream_service.streams.changes import count_of
from stream_service.streams.outbox import Outbox
from stream_service.watching.feeds import Feed, FrameRequest
from stream_service.watching.plan import Plan
from stream_service.watching.spans import Spans
from stream_service.watching.table import Table

Event = dict[str, Any]  # as its type has it. From a folder, it also has its `file`

_PROGRESS_EVERY_S = 10.0
_MOST_UNTAKEN = 16  # events, beyond which the run waits for its caller


class QueryFailed(InputError):
    """A query has failed, which ends the run."""


class Output:
    """Takes a stream's events. A bad frame is counted and skipped, and a failed query raises QueryFailed."""

    def __init__(
        self, plan: Plan, feed: Feed, inform: Callable[[str], None], zone: tzinfo | None = None
    ) -> None:
        self.queue: asyncio.Queue[Event | FrameRequest | None] = asyncio.Queue()
        self._plan, self._feed, self._inform = plan, feed, inform
        self._spans = Spans(plan.spec.queries) if plan.options.spans else None
        self._table: Table | None = None
        self._visits: Table | None = None
        self._zone = zone  # of the visits' times; None is the machine's
        self._results = self._bad_frames = 0
        self._reported_at = 0.0

    def open_files(self, closings: ExitStack) -> None:
        if csv := self._plan.options.csv:
            self._table = Table(closings.enter_context(csv.open("wb")), CsvFormat())
        if visits := self._plan.options.visits:
            self._visits = Table(closings.enter_context(visits.open("wb")), CsvFormat(VISIT_COLUMNS, "comma"))

    @property
    def _is_recording(self) -> bool:
        return self._feed.can_wait and not self._plan.options.live

    def note(self, frame: Frame) -> None:
        if self._spans:
            self._spans.note(frame, is_recording=self._feed.is_recording)

    async def wait_for_caller(self) -> None:
        if self.queue.qsize() > _MOST_UNTAKEN:
            await self.queue.join()

    async def take_all(self, events: Outbox) -> None:
        """If the caller is slow, a live source's events stay in the outbox, which drops the old ones."""
        self._reported_at = time.monotonic()
        async for event in events:
            self.take(event)
            if not self._feed.can_wait:
                await self.wait_for_caller()
        if events.has_overflowed:
            raise InputError("busy", "too many alerts, crossings or visits were left unread")
        self._end_spans()
        self._inform(f"Results: {self._results}")
        if self._bad_frames:
            raise InputError("bad_source", f"frames that could not be read: {self._bad_frames}")

    def rest(self) -> list[Event]:
        """Ends the open spans of a run that is over, and returns the events that the caller has not taken."""
        self._end_spans()
        items = [self.queue.get_nowait() for _ in range(self.queue.qsize())]
        return [item for item in items if isinstance(item, dict)]

    def take(self, event: StreamEvent) -> None:
        frame, files = event.get("frame"), self._feed.files
        named = {"file": files[frame].name} if files and isinstance(frame, int) else {}
        if event["type"] == "error" and "query" in event:
            raise QueryFailed(cast(Code, event["code"]), f"the query {event['query']!r}: {event['message']}")
        if event["type"] == "error":
            self._inform(f"error: {named.get('file', f'frame {frame}')}: {event['message']}")
            self._bad_frames += 1
        elif event["type"] == "status":
            if event["state"] == "offline":
                self._end_spans()
        elif event["type"] == "result":
            self._record(event, named.get("file"))
            self._put(self._spans.add(event) if self._spans else [{**event, **named}])
        elif not (self._spans and event["type"] == "tracks"):
            self._put([{**event, **named}])
        if event["type"] == "visit" and self._visits:
            self._visits.add(visit_row(event, self._zone, is_recording=self._is_recording))

    def _record(self, result: ResultEvent, file: str | None) -> None:
        self._results += 1
        if self._table:
            query = next(query for query in self._plan.spec.queries if query.id == result["query"])
            time_text = video_time(result["pts"] or 0) if self._is_recording and not file else result["time"]
            self._table.add({**result, "time": time_text, "count": count_of(query, result["value"])})
        if result["pts"] and time.monotonic() - self._reported_at > _PROGRESS_EVERY_S:
            self._inform(f"At {file}" if file else f"At {result['pts']:.1f} s of the video")
            self._reported_at = time.monotonic()

    def _end_spans(self) -> None:
        self._put(self._spans.end() if self._spans else [])

    def _put(self, events: Iterable[Mapping[str, Any]]) -> None:
        for event in events:
            self.queue.put_nowait(deepcopy(dict(event)))  # the caller may change it, and the stream keeps it
