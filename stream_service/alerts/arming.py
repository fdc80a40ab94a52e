"""Whether a rule is armed, by the local clock and the service's mode."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

from stream_service.queries.rule import Rule
from stream_service.queries.schedule import ModeName, weekly_minutes

_SLACK_S = 0.01  # a timer may fire a little early
_CLOCK_STEP = 15  # minutes; a zone's clock is only ever changed at a multiple of this
_LOOKAHEAD = 15 * 24 * 60  # minutes; daylight saving may skip a weekly span once


class Arming:
    """The time zone and the mode that a node's rules go by. A zone of None is the machine's."""

    def __init__(self, zone: tzinfo | None = None, clock: Callable[[], float] = time.time) -> None:
        self.zone, self.clock = zone, clock
        self.mode: ModeName = "home"
        self._waiting: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def set_mode(self, mode: ModeName) -> None:
        self.mode = mode
        self._wake()

    def is_armed(self, rule: Rule) -> bool:
        if rule.modes and self.mode in rule.modes:
            return True
        return _is_during(tuple(rule.during), self.zone, self._minute) if rule.during else not rule.modes

    def next_change(self, rule: Rule) -> datetime | None:
        """Returns when the clock next arms or disarms a rule, or None if in this mode it never does."""
        if not rule.during or self.mode in (rule.modes or ()):
            return None
        return _next_change(tuple(rule.during), self.zone, self._minute)

    def call_when_changed(self, callback: Callable[[], None]) -> None:
        """Calls back once, when a rule may have become armed: at a new mode, or at the next minute."""
        self._waiting[callback] = None
        if not self._timer:
            wait_s = 60 - self.clock() % 60 + _SLACK_S
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._wake)

    def close(self) -> None:
        self._waiting.clear()

    @property
    def _minute(self) -> int:
        return int(self.clock() // 60)

    def _wake(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, {}, None
        for callback in waiting:
            callback()


def _local(minute: int, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(60 * minute, UTC).astimezone(zone)


def _is_during(during: tuple[str, ...], zone: tzinfo | None, minute: int) -> bool:
    """Goes by what the clock shows, also in an hour that it repeats."""
    local = _local(minute, zone)
    return bool(weekly_minutes(during)[(local.weekday() * 24 + local.hour) * 60 + local.minute])


@lru_cache(maxsize=1024)
def _next_change(during: tuple[str, ...], zone: tzinfo | None, now: int) -> datetime | None:
    """Tries only the minutes at which a span can start or end, or the clock can be changed."""
    week, is_during = weekly_minutes(during), _is_during(during, zone, now)
    if 0 not in week:
        return None
    edges = {0} | {
        step for step in range(1, _CLOCK_STEP) if week[step::_CLOCK_STEP] != week[step - 1 :: _CLOCK_STEP]
    }
    later = (minute for minute in range(now + 1, now + _LOOKAHEAD) if minute % _CLOCK_STEP in edges)
    return next((_local(m, zone) for m in later if _is_during(during, zone, m) != is_during), None)
