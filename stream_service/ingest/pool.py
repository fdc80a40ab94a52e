"""Spreads sources and peers over workers, which start as the count grows and end when they have none."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from stream_service.errors import InputError
from stream_service.ingest.link import WorkerLink
from stream_service.ingest.messages import Ended, NewPieces, SdpAnswer
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, Status
from stream_service.sources.reader import FIRST_RETRY_S, LONGEST_RETRY_S
from stream_service.sources.tap import Tap

Deliver = Callable[[Frame | Status], None]

FEEDS_PER_WORKER = 4  # before another is started: four WebRTC peers take most of a core
SPARE_WORKERS = 8
_IDLE_S = 5.0  # long enough that a reloaded page finds its worker still there
_CRASHES_UNTIL_ALONE = 2


class Ingest:
    """The pool of workers. `host` is the address on which WebRTC peers are received.

    `spare_workers` may run beyond `max_workers`, to isolate cameras whose workers keep ending.
    """

    def __init__(self, limits: Limits, *, host: str, max_workers: int, spare_workers: int = 0) -> None:
        self.workers: list[WorkerLink] = []
        self._limits = Limits(**{name: getattr(limits, name) for name in Limits.model_fields})  # no secrets
        self._host, self._max_workers, self._spare_workers = host, max_workers, spare_workers
        self._idle: dict[WorkerLink, asyncio.TimerHandle] = {}

    async def follow(self, source: Source, deliver: Deliver, tap: Tap | None = None) -> NoReturn:
        """Delivers a source's frames until cancelled. If its worker ends, it goes on in another."""
        crashes = 0
        while True:
            started = time.monotonic()
            # Whichever stream keeps bringing its worker down must stop taking its neighbours along.
            alone = crashes >= _CRASHES_UNTIL_ALONE
            ended = await self._run(source, deliver, lambda _: None, tap or Tap(), alone=alone)
            deliver(Status("offline", ended.reason))
            crashes = 1 + crashes * (time.monotonic() - started < 20 * LONGEST_RETRY_S)
            await asyncio.sleep(min(FIRST_RETRY_S * crashes**2, LONGEST_RETRY_S))

    async def receive(
        self, offer: str, answer: Callable[[str], None], deliver: Deliver, tap: Tap | None = None
    ) -> str:
        """Delivers a WebRTC peer's frames until it is gone, and returns why. Raises InputError."""
        ended = await self._run(offer, deliver, answer, tap or Tap(), alone=False)
        if ended.code:
            raise InputError(ended.code, ended.reason)
        return ended.reason

    async def aclose(self) -> None:
        for link in self.workers:
            link.end()
        await asyncio.gather(*(link.task for link in self.workers), return_exceptions=True)

    async def _run(
        self, origin: Source | str, deliver: Deliver, answer: Callable[[str], None], tap: Tap, *, alone: bool
    ) -> Ended:
        ended: asyncio.Future[Ended] = asyncio.get_running_loop().create_future()

        def on_item(item: Frame | Status | SdpAnswer | Ended | NewPieces) -> None:
            if ended.done():  # or cancelled
                return
            if isinstance(item, Ended):
                ended.set_result(item)
            elif isinstance(item, SdpAnswer):
                answer(item.sdp)
            elif isinstance(item, NewPieces):
                tap.put(item.pieces)
            else:
                deliver(item)

        link = self._choose(alone)
        if timer := self._idle.pop(link, None):
            timer.cancel()
        feed = link.open(origin, on_item, is_tapped=tap.receiver is not None)
        tap.followers.add(follower := partial(link.set_tap, feed))
        try:
            return await ended
        finally:
            tap.followers.remove(follower)
            link.close(feed)
            if link.accepting and not link.feeds:
                self._idle[link] = asyncio.get_running_loop().call_later(_IDLE_S, link.end)

    def _choose(self, alone: bool) -> WorkerLink:
        """Returns the worker for a new feed. One that should be `alone` shares only if there is no room."""
        running = [link for link in self.workers if link.accepting]
        alike = [link for link in running if link.exclusive == alone]
        least = min(alike or running, key=lambda link: len(link.feeds), default=None)
        if least and len(running) >= self._max_workers + self._spare_workers:
            return least
        if (
            least
            and alike
            and not alone
            and (len(least.feeds) < FEEDS_PER_WORKER or len(alike) >= self._max_workers)
        ):
            return least
        link = WorkerLink(self._limits, self._host, exclusive=alone)
        self.workers.append(link)
        link.task.add_done_callback(lambda _: self._forget(link))
        return link

    def _forget(self, link: WorkerLink) -> None:
        self.workers.remove(link)
        self._idle.pop(link, None)
