"""Decides when receivers are told that a stream is down, and when that it is back.

The times here are for an `offline_s` of a minute or more, and shrink with a shorter one.
"""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn, get_args

from stream_service.alerts.problems import Fault, Findings, watched_rules
from stream_service.errors import InputError
from stream_service.events import HealthEvent, Problem, now_as_text
from stream_service.storage.health import HealthStore
from stream_service.streams.listeners import StreamSummary

log = logging.getLogger(__name__)

_PROBLEMS: tuple[Problem, ...] = get_args(Problem)
_CHECK_S = 1.0
_STEADY_S = (10.0, 300.0, 1800.0)  # how long it must work to be back: at first, and after each relapse
_RELAPSE_S = 3600.0  # a problem that returns within this time is a relapse
_GATHER_S = 20.0  # the wait for other streams, which may reconnect up to 15 s later
_SPACING_S = 60.0  # between two messages of the same state

Key = tuple[str, Problem]  # a stream, and one of its problems


@dataclass
class _Outage:
    """One problem of one stream, from when it is first seen until it is over."""

    fault: Fault
    since: str = field(default_factory=now_as_text)
    told: HealthEvent | None = None
    bad_s: float = 0.0
    well_s: float = 0.0  # without a break
    well_since: str = ""


class HealthWatch:
    """Follows the problems of `streams`, which the front keeps up to date."""

    def __init__(self, store: HealthStore, offline_s: float, streams: Mapping[str, StreamSummary]) -> None:
        self._store, self._offline_s, self._streams = store, offline_s, streams
        self._scale = min(offline_s / 60, 1)
        self._outages = {
            (told["stream"], told["problem"]): _Outage(
                Fault(told["cause"], told["queries"]), told["since"], told
            )
            for told in store.unended()
        }
        self._now = 0.0  # the seconds that have been watched
        self._returns: dict[Key, tuple[float, int]] = {}  # when it was last back, and how often in a row
        self._due_at: dict[str, float] = {}  # by state, when the oldest unsent event became due
        self._sent_at = {"down": -math.inf, "back": -math.inf}

    @property
    def is_needed(self) -> bool:
        return bool(self._offline_s and self._store.targets)

    async def run(self, find: Callable[[], Awaitable[dict[str, Findings]]]) -> NoReturn:
        """`find` gives the findings by stream. One that it leaves out runs nowhere."""
        checked_at = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_S * min(max(10 * self._scale, 0.05), 1))
            found = await find()
            passed_s = min(time.monotonic() - checked_at, 5 * _CHECK_S)  # or a hang of ours would count
            checked_at = time.monotonic()
            with suppress(InputError):  # the database has logged it, and the next check tries again
                await self.check(found, passed_s)

    async def check(self, found: Mapping[str, Findings], passed_s: float) -> None:
        """Takes the findings of this long after the last, and sends what is due. Raises InputError."""
        self._now += passed_s
        watched = {key: rules for key, each in self._streams.items() if (rules := watched_rules(each.config))}
        for stream, rules in watched.items():
            nowhere: Findings = {"model": Fault("no replica runs it", [rule.id for rule in rules])}
            known = found.get(stream, nowhere)
            for problem in _PROBLEMS:
                if problem in known:
                    self._note((stream, problem), known[problem], passed_s)
                elif (outage := self._outages.get((stream, problem))) and not self._is_due(outage):
                    del self._outages[stream, problem]
        self._returns = {
            key: last
            for key, last in self._returns.items()
            if key in self._outages or self._now - last[0] < self._scale * _RELAPSE_S
        }
        self._outages = {key: each for key, each in self._outages.items() if each.told or key[0] in watched}
        told = {key: each for key, each in self._outages.items() if each.told}
        untold = {key: each for key, each in self._outages.items() if not each.told}

        back = [
            key for key, each in told.items() if key[0] not in watched or each.well_s >= self._steady_s(key)
        ]
        if self._is_time_for("back", back, told):
            await self._send({key: self._back_event(told[key], key[0] in watched) for key in back})
        down = [key for key, each in untold.items() if self._is_due(each)]
        if self._is_time_for("down", down, untold):
            await self._send({key: self._down_event(key) for key in down})

    def _note(self, key: Key, fault: Fault | None, passed_s: float) -> None:
        if not (outage := self._outages.get(key)):
            if fault:
                self._outages[key] = _Outage(fault)
        elif fault:
            outage.fault, outage.bad_s, outage.well_s = fault, outage.bad_s + passed_s, 0.0
        else:
            outage.well_since = outage.well_since if outage.well_s else now_as_text()
            outage.well_s += passed_s
            if self._is_due(outage):
                return
            # A camera that works only for moments is down too, so a moment makes up for only a part.
            outage.bad_s -= self._offline_s * passed_s / (self._scale * _STEADY_S[0])
            if outage.bad_s <= 0 or key[1] == "unfamiliar":
                del self._outages[key]

    def _is_due(self, outage: _Outage) -> bool:
        """Returns whether it has lasted long enough to be told, or has been told."""
        return bool(outage.told) or outage.bad_s >= self._offline_s

    def _steady_s(self, key: Key) -> float:
        _, relapses = self._returns.get(key, (0, 0))
        return self._scale * _STEADY_S[min(relapses, len(_STEADY_S) - 1)]

    def _is_time_for(self, state: str, due: list[Key], candidates: Mapping[Key, _Outage]) -> bool:
        """Holds events back a little while others may follow, so that they make one message."""
        if not due:
            self._due_at.pop(state, None)
            return False
        has_waited = self._now - self._due_at.setdefault(state, self._now) >= self._scale * _GATHER_S
        is_spaced = self._now - self._sent_at[state] >= self._scale * _SPACING_S
        return is_spaced and (has_waited or len(due) == len(candidates))

    def _down_event(self, key: Key) -> HealthEvent:
        (stream, problem), outage = key, self._outages[key]
        return {
            "type": "health",
            "id": uuid.uuid4().hex,
            "state": "down",
            "stream": stream,
            "stream_name": self._streams[stream].config.name,
            "problem": problem,
            "cause": outage.fault.cause,
            "queries": outage.fault.queries,
            "since": outage.since,
            "time": now_as_text(),
            "removed": False,
        }

    def _back_event(self, outage: _Outage, is_watched: bool) -> HealthEvent:
        assert outage.told
        ended = outage.well_since if is_watched else now_as_text()
        return {**outage.told, "state": "back", "time": ended, "removed": not is_watched}

    async def _send(self, events: dict[Key, HealthEvent]) -> None:
        await self._store.send(list(events.values()))
        for key, event in events.items():
            log.info("%s: receivers are told that it is %s (%s)", key[0], event["state"], event["problem"])
            self._sent_at[event["state"]] = self._now
            self._due_at.pop(event["state"], None)
            if event["state"] == "down":
                self._outages[key].told = event
            else:
                del self._outages[key]
                self._returns[key] = self._now, 1 + self._returns.get(key, (0, 0))[1]
