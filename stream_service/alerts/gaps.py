"""An open alert's gaps: the times in which nothing could be seen of its subject."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from stream_service.events import now_as_text, time_as_text
from stream_service.queries.spec import Query
from stream_service.streams.stream import Stream


@dataclass(eq=False)
class Gap:
    """Whether an alert is in a gap. It is while its stream is not live, and while its answers are missing."""

    since: str | None = None  # the start of the present gap
    missing_since: str | None = None  # from when answers are missing, which may lie ahead
    missing_moment: float | None = None  # on a recording, of the first frame whose answer said nothing
    answered_at: str | None = None  # the time of the last frame whose answer said something
    is_since_sight: bool = False  # there has been a gap since the rule was last met
    _timer: asyncio.TimerHandle | None = None

    def miss(self, after_s: float = 0.0) -> None:
        """Notes that answers are missing: from now, or from when the next is due if that is later."""
        now = datetime.now(UTC)
        due = datetime.fromisoformat(self.answered_at) if self.answered_at else now
        time = time_as_text(max(now, min(due, now) + timedelta(seconds=after_s)))
        self.missing_since = min(self.missing_since or time, time)

    def update(self, *, is_live: bool) -> None:
        now = now_as_text()
        is_unseen = not is_live or (self.missing_since is not None and self.missing_since <= now)
        self.since = (self.since or now) if is_unseen else None
        self.is_since_sight |= is_unseen

    def call_after(self, time: str, seconds: float, callback: Callable[[], None]) -> None:
        passed_s = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
        self._timer = asyncio.get_running_loop().call_later(seconds - passed_s, callback)

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()


def interval_s(stream: Stream, query: Query) -> float:
    """Returns how long a query waits between answers, by its own `max_fps` or that of one it follows."""
    names = (query.id, query.when, query.each)
    rates = [other.max_fps for other in stream.config.queries if other.id in names and other.max_fps]
    return min(1 / min(rates), 366 * 86400) if rates else 0.0
