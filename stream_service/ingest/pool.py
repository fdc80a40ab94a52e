"""Spreads sources and WebRTC peers over ingest workers, and starts workers as they are needed."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from stream_service.errors import InputError
from stream_service.ingest.link import Deliver, WorkerLink
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Status
from stream_service.sources.reader import FIRST_RETRY_S, LONGEST_RETRY_S
from stream_service.sources.tap import Tap
from stream_service.tasks import Backoff

FEEDS_PER_WORKER = 4  # before another is started: four WebRTC peers take most of a core
SPARE_WORKERS = 8
_CRASHES_UNTIL_ALONE = 2  # a source then gets its own worker, in case it is what crashes them
_STABLE_S = 300.0  # after this long without a crash, earlier ones are forgotten


class Ingest:
    """The pool of workers. `host` is the address on which WebRTC peers are received.

    `spare_workers` may run beyond `max_workers`, to isolate cameras whose workers keep crashing.
    """

    def __init__(self, limits: Limits, *, host: str, max_workers: int, spare_workers: int = 0) -> None:
        self.workers: list[WorkerLink] = []
        self._limits = Limits(**{name: getattr(limits, name) for name in Limits.model_fields})  # no secrets
        self._host, self._max_workers, self._spare_workers = host, max_workers, spare_workers

    async def follow(self, source: Source, deliver: Deliver, tap: Tap | None = None) -> NoReturn:
        """Delivers a source's frames until cancelled. If its worker ends, it goes on in another."""
        crashes, backoff = 0, Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)
        while True:
            started = time.monotonic()
            ended = await self._choose(crashes >= _CRASHES_UNTIL_ALONE).run_feed(
                source, deliver, tap or Tap()
            )
            deliver(Status("offline", ended.reason))
            if time.monotonic() - started > _STABLE_S:
                crashes = 0
                backoff.reset()
            crashes += 1
            await backoff.sleep()

    async def receive(
        self, offer: str, answer: Callable[[str], None], deliver: Deliver, tap: Tap | None = None
    ) -> str:
        """Delivers a WebRTC peer's frames until it is gone, and returns why. Raises InputError."""
        ended = await self._choose(alone=False).run_feed(offer, deliver, tap or Tap(), answer)
        if ended.code:
            raise InputError(ended.code, ended.reason)
        return ended.reason

    async def aclose(self) -> None:
        for link in self.workers:
            link.end()
        await asyncio.gather(*(link.task for link in self.workers), return_exceptions=True)

    def _choose(self, alone: bool) -> WorkerLink:
        """Returns the worker for a new feed. One that should be `alone` shares only if there is no room."""
        running = [link for link in self.workers if link.accepting]
        alike = [link for link in running if link.exclusive == alone]
        least = min(alike or running, key=lambda link: len(link.feeds), default=None)
        if least and len(running) >= self._max_workers + self._spare_workers:
            return least
        may_share = alike and not alone
        if least and may_share and (len(least.feeds) < FEEDS_PER_WORKER or len(alike) >= self._max_workers):
            return least
        link = WorkerLink(self._limits, self._host, exclusive=alone)
        self.workers.append(link)
        link.task.add_done_callback(lambda _: self.workers.remove(link))
        return link
