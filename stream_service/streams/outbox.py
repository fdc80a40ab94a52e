"""The events that one consumer has yet to read. A slow consumer loses old events, and delays no one."""

import asyncio
import time
from collections import deque

from stream_service.events import StreamEvent

MAX_WAITING = 4096
MAX_WAIT_S = 2.0
_NEVER_DROPPED = ("alert", "crossing", "visit")


class Outbox:
    """A bounded queue of events, read with `async for`."""

    def __init__(self, *, tokens: bool, tracks: bool = False) -> None:
        self.has_overflowed = False
        self.wants_tokens, self.wants_tracks = tokens, tracks
        self._events: deque[StreamEvent] = deque()
        self._waiting_since = 0.0  # when the queue was last empty, or last thinned out
        self._cut_answers: dict[str, int] = {}  # by query, the frame whose further tokens are dropped
        self._closed = False
        self._changed = asyncio.Event()

    def put(self, event: StreamEvent) -> None:
        if self._closed:
            return
        if event["type"] == "tracks":
            if not self.wants_tracks:
                return
            query = event["query"]  # only a query's newest `tracks` event is kept
            self._events = deque(e for e in self._events if e["type"] != "tracks" or e["query"] != query)
        now = time.monotonic()
        if not self._events:
            self._waiting_since = now
        elif len(self._events) >= MAX_WAITING or now - self._waiting_since > MAX_WAIT_S:
            self._keep_newest()
            self._waiting_since = now
        if event["type"] == "token":
            if not self.wants_tokens or self._cut_answers.get(event["query"]) == event["frame"]:
                return
        elif event["type"] == "result" or event["type"] == "error":
            self._cut_answers.pop(event.get("query", ""), None)
        self._events.append(event)
        self._changed.set()

    def _keep_newest(self) -> None:
        """Drops every token, and every event that a newer one replaces. `_NEVER_DROPPED` stay."""
        newest: dict[tuple[str, object, object], StreamEvent] = {}
        for event in self._events:
            if event["type"] == "token":
                self._cut_answers[event["query"]] = event["frame"]
                continue
            subject: tuple[str, object, object]
            if event["type"] == "alert":
                subject = ("alert", event["id"], event["state"])
            elif event["type"] in _NEVER_DROPPED:
                subject = (event["type"], id(event), "")
            else:
                self._cut_answers.pop(str(event.get("query", "")), None)
                subject = (event["type"], event.get("query", ""), event.get("code", ""))
            newest.pop(subject, None)  # so that the newest takes its place in the order
            newest[subject] = event
        spare = len(newest) - MAX_WAITING // 2
        for subject in [subject for subject in newest if subject[0] not in _NEVER_DROPPED][: max(spare, 0)]:
            del newest[subject]
        self._events = deque(newest.values())
        if len(newest) > MAX_WAITING // 2:  # too many that must stay: closing tells the consumer so
            self.has_overflowed = self._closed = True

    def close(self) -> None:
        """Takes no more events. Those that are waiting can still be read."""
        self._closed = True
        self._changed.set()

    def take_all(self) -> list[StreamEvent]:
        events, self._events = self._events, deque()
        return list(events)

    def __aiter__(self) -> "Outbox":
        return self

    async def __anext__(self) -> StreamEvent:
        while not self._events:
            if self._closed:
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        return self._events.popleft()
