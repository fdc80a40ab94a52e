"""Collects the changes of stored streams' answers, and writes them in batches."""

import asyncio
import json
import logging
import time
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

from stream_service.errors import InputError
from stream_service.events import ChangeEvent, CrossingEvent, StatusEvent, VisitEvent
from stream_service.queries.spec import Query
from stream_service.settings.model import Settings
from stream_service.storage.database import Database
from stream_service.storage.results.file import ResultFile
from stream_service.storage.results.rows import (
    GAP,
    SECOND_US,
    VISIT,
    ChangeRow,
    Content,
    Series,
    to_microseconds,
)
from stream_service.streams.listeners import Listener, StreamSummary

log = logging.getLogger(__name__)

_WRITE_EACH_S = 1.0
_NOTE_EACH_S = 5.0  # without changes, so after a kill a gap begins at most this much too early
_MOST_WAITING_BYTES = 4_000_000  # of rows, as the file would hold them
_CLOCK_STEP_US = 60 * SECOND_US  # a smaller correction of the system's clock is passed over
_OF_SERIES = ("type", "stream", "query", "prompt")  # the fields of a visit that its row need not hold


def _now() -> int:
    return time.time_ns() // 1000


class ResultRecorder(Listener):
    """The front's listener for the history of answers. With a `history_mb` of 0 it records nothing."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.file = ResultFile(database.path.parent, database.clock, settings.history_mb * 1e6)
        self._is_on = settings.history_mb > 0
        self._had_file = self.file.path.exists()  # a service without stored streams makes none
        self._streams: dict[str, dict[str, Query]] = {}  # those that are recorded, with their own queries
        self._present: dict[Series, ChangeRow] = {}  # each series' newest row
        self._changed_at: dict[tuple[str, str], int] = {}  # by stream and query, whatever its wording
        self._waiting: dict[Series, list[ChangeRow]] = {}
        self._waiting_bytes = 0
        self._dropped: set[Series] = set()  # those that lost rows for want of memory, and are in a gap
        self._writing = asyncio.Lock()
        self._has_written = False
        self._noted_at = -_NOTE_EACH_S
        self._openings = 1  # of the file; each further one begins gaps
        self._checked_at = _now()
        self._boot_time = self._checked_at - time.monotonic_ns() // 1000  # moves when the clock is set
        self._overlap_ends: int | None = None  # the clock has gone back, and was at this time before

    def is_recording(self, stream_id: str) -> bool:
        return stream_id in self._streams

    def wording(self, stream_id: str, query_id: str) -> tuple[str, str | None] | None:
        """Returns the kind and the prompt under which a query is being recorded, if it is."""
        query = self._streams.get(stream_id, {}).get(query_id)
        return (query.kind, query.prompt) if query else None

    def has_line(self, stream_id: str, query_id: str) -> bool:
        query = self._streams.get(stream_id, {}).get(query_id)
        return bool(query and query.line)

    def on_summary(self, summary: StreamSummary) -> None:
        if summary.is_removed:
            self._streams.pop(summary.id, None)
        elif self._is_on and summary.config.origin != "socket":
            self._streams[summary.id] = {query.id: query for query in summary.config.own_queries}
        for series, row in list(self._present.items()):
            is_asked = self.wording(series.stream, series.query) == (series.kind, series.prompt)
            if series.stream == summary.id and row.mark == GAP and not is_asked:
                del self._present[series]
                if not self.wording(series.stream, series.query):
                    self._changed_at.pop((series.stream, series.query), None)

    def on_change(self, event: ChangeEvent) -> None:
        if event["stream"] not in self._streams:
            return
        text = json.dumps(event["value"], ensure_ascii=False, separators=(",", ":"))
        # An answer in JSON can spell half of a surrogate pair as an escape.
        value = None if event["mark"] else text.encode(errors="replace").decode()
        moment = min(to_microseconds(datetime.fromisoformat(event["time"])), self._follow_clock())
        row = ChangeRow(moment, event["pts"], value, event["probability"], event["count"], event["mark"])
        self._record(Series(event["stream"], event["query"], event["kind"], event["prompt"]), row)

    def on_crossing(self, event: CrossingEvent) -> None:
        wording = self.wording(event["stream"], event["query"])
        if wording and self._waiting_bytes < _MOST_WAITING_BYTES:
            moment = min(to_microseconds(datetime.fromisoformat(event["time"])), _now())
            row = ChangeRow(moment, event["pts"], json.dumps(event["direction"]))
            self._queue(Series(event["stream"], event["query"], *wording, Content.CROSSINGS), row)

    def on_visit(self, event: VisitEvent) -> None:
        """Visits have room of their own, so that a flood of answers costs none."""
        stream_id, query_id = event["stream"], event["query"]
        if self.wording(stream_id, query_id) and self._waiting_bytes < 2 * _MOST_WAITING_BYTES:
            own = {name: value for name, value in event.items() if name not in _OF_SERIES}
            moment = min(to_microseconds(datetime.fromisoformat(event["left"])), _now())
            row = ChangeRow(moment, value=json.dumps(own, separators=(",", ":")), mark=VISIT)
            self._queue(Series(stream_id, query_id, "detect", event["prompt"], Content.VISITS), row)

    def on_status(self, event: StatusEvent) -> None:
        """Begins the gaps of a stream whose replica is lost. Any other outage comes as changes."""
        if event["state"] == "connecting":
            self._begin_gaps([each for each in self._present if each.stream == event["stream"]], _now())

    async def run(self) -> NoReturn:
        while True:
            await self.tick()
            await asyncio.sleep(_WRITE_EACH_S)

    async def tick(self) -> None:
        """Writes what is waiting, or now and then only that the service runs, and applies the limits."""
        self._follow_clock()
        is_due = time.monotonic() - self._noted_at >= _NOTE_EACH_S
        if self._waiting or (is_due and (self._streams or self.file.openings or self._had_file)):
            self._noted_at = time.monotonic()
            await self._write(even_if_empty=bool(self._streams))
            try:
                await self.file.read(self.file.prune)
            except InputError as error:
                self.file.note_failure(error)

    async def flush(self) -> None:
        """Writes what is waiting, so that a read finds it. After a failure it goes on waiting."""
        await self._write(even_if_empty=False)

    async def rename(self, stream_id: str, new_id: str) -> None:
        """Moves a removed stream's history to another id. A fault of the file must not block a new stream."""
        if self._waiting or self.file.path.exists():
            await self.flush()
            with suppress(InputError):
                await self.file.read(self.file.rename, stream_id, new_id)

    async def erase(self, stream_id: str) -> None:
        """Deletes a stream's history. Its present answers, if it runs, begin anew. Raises InputError."""
        await self.flush()
        await self.file.read(self.file.erase, stream_id)
        self._repeat([series for series in self._present if series.stream == stream_id], _now())

    async def aclose(self) -> None:
        self._begin_gaps(list(self._present), self._follow_clock())
        if self._waiting:
            await self.flush()
        await asyncio.to_thread(self.file.close)

    def _record(self, series: Series, row: ChangeRow) -> None:
        """Makes a row the series' newest, and queues it."""
        former, query = self._present.get(series), (series.stream, series.query)
        if row.mark == GAP and (not former or former.mark == GAP):
            return
        # Its frame may be older than the gap before it, which may be another wording's.
        row = row._replace(time=max(row.time, former.time if former else self._changed_at.get(query, 0) + 2))
        self._present[series], self._changed_at[query] = row, row.time
        if self._waiting_bytes < _MOST_WAITING_BYTES and series not in self._dropped:
            self._queue(series, row)
        elif series not in self._dropped:
            if not self._dropped:
                log.warning("too many changes of answers wait to be stored, so the history will have a gap")
            self._dropped.add(series)
            self._queue(series, ChangeRow(row.time, mark=GAP))

    def _queue(self, series: Series, row: ChangeRow) -> None:
        self._waiting.setdefault(series, []).append(row)
        self._waiting_bytes += row.size

    def _begin_gaps(self, several: list[Series], moment: int) -> None:
        for series in several:
            self._record(series, ChangeRow(moment, mark=GAP))

    def _repeat(self, several: list[Series], moment: int) -> None:
        """Stores these series' present answers again at this time, where the file would not show them."""
        for series in several:
            if present := self._present.get(series):
                self._present[series] = row = present._replace(time=moment)
                if row.mark != GAP:
                    self._queue(series, row)

    def _follow_clock(self) -> int:
        """Returns the time. If the clock was set, or the machine slept, the answers go on at the new time."""
        now, before = _now(), self._checked_at
        boot_time = now - time.monotonic_ns() // 1000
        step, self._boot_time, self._checked_at = boot_time - self._boot_time, boot_time, now
        if abs(step) > _CLOCK_STEP_US:
            for series, present in self._present.items():
                if present.mark != GAP:
                    self._queue(series, ChangeRow(max(before, present.time), mark=GAP))
            self._repeat(list(self._present), now)
            self._overlap_ends = before if step < 0 else self._overlap_ends
        elif self._overlap_ends and now > self._overlap_ends:
            self._overlap_ends = None
            self._repeat(list(self._present), now)
        return now

    async def _write(self, *, even_if_empty: bool) -> None:
        # A request that is cancelled must not abandon a batch.
        await asyncio.shield(self._write_in_turn(even_if_empty))

    async def _write_in_turn(self, even_if_empty: bool) -> None:
        async with self._writing:
            if self._has_written and not (self._waiting or even_if_empty):
                return
            batch, size, self._waiting = self._waiting, self._waiting_bytes, {}
            try:
                await self.file.write(self.file.append, batch, _now())
            except InputError:  # the file has logged it
                for series, later in self._waiting.items():
                    later[:0] = batch.get(series, [])
                self._waiting = batch | self._waiting
                return
            self._waiting_bytes -= size
            if not self._has_written and self.file.last_write > _now():
                self._overlap_ends = self.file.last_write
            self._has_written = True
            dropped, self._dropped = self._dropped, set()
            if self._openings != self.file.openings:
                self._openings = self.file.openings
                dropped |= self._present.keys() - batch.keys() - self._waiting.keys()
            self._repeat(list(dropped), _now())
