"""Spreads sources and peers over workers, which start as the count grows and end when they have none."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from stream_service.errors import InputError
from stream_service.ingest.link import WorkerLink
from stream_service.ingest.messages import Answer, Over
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, Status
from stream_service.sources.reader import FIRST_RETRY_S, LONGEST_RETRY_S

Tell = Callable[[Frame | Status], None]

FEEDS_PER_WORKER = 4  # before another is started: four WebRTC peers take most of a core
_IDLE_S = 5.0  # long enough that a reloaded page finds its worker still there
_CRASHES_UNTIL_ALONE = 2


class Ingest:
    def __init__(self, limits: Limits, *, host: str, max_workers: int) -> None:
        """`host` is the address on which WebRTC peers are received."""
        self.workers: list[WorkerLink] = []
        self._limits = Limits(**{name: getattr(limits, name) for name in Limits.model_fields})  # no secrets
        self._host, self._max_workers = host, max_workers
        self._idle: dict[WorkerLink, asyncio.TimerHandle] = {}

    async def follow(self, source: Source, tell: Tell) -> NoReturn:
        """Until cancelled. A worker reconnects by itself; this replaces the worker."""
        crashes = 0
        while True:
            started = time.monotonic()
            # Whichever stream keeps bringing its worker down must stop taking its neighbours along.
            over = await self._run(source, tell, lambda _: None, alone=crashes >= _CRASHES_UNTIL_ALONE)
            tell(Status("offline", over.reason))
            crashes = 1 + crashes * (time.monotonic() - started < 20 * LONGEST_RETRY_S)
            await asyncio.sleep(min(FIRST_RETRY_S * crashes**2, LONGEST_RETRY_S))

    async def receive(self, offer: str, answer: Callable[[str], None], tell: Tell) -> str:
        """Until the WebRTC peer is gone, and then says why. Raises InputError."""
        over = await self._run(offer, tell, answer, alone=False)
        if over.code:
            raise InputError(over.code, over.reason)
        return over.reason

    async def aclose(self) -> None:
        for link in self.workers:
            link.end()
        await asyncio.gather(*(link.task for link in self.workers), return_exceptions=True)

    async def _run(
        self, origin: Source | str, tell: Tell, answer: Callable[[str], None], *, alone: bool
    ) -> Over:
        over: asyncio.Future[Over] = asyncio.get_running_loop().create_future()

        def listen(news: Frame | Status | Answer | Over) -> None:
            if over.done():  # or cancelled
                return
            if isinstance(news, Over):
                over.set_result(news)
            elif isinstance(news, Answer):
                answer(news.sdp)
            else:
                tell(news)

        link = self._choose(alone)
        if timer := self._idle.pop(link, None):
            timer.cancel()
        feed = link.open(origin, listen)
        try:
            return await over
        finally:
            link.close(feed)
            if link.accepting and not link.feeds:
                self._idle[link] = asyncio.get_running_loop().call_later(_IDLE_S, link.end)

    def _choose(self, alone: bool) -> WorkerLink:
        shared = [link for link in self.workers if link.accepting and not link.exclusive]
        least = min(shared, key=lambda link: len(link.feeds), default=None)
        if least and not alone and (len(least.feeds) < FEEDS_PER_WORKER or len(shared) >= self._max_workers):
            return least
        link = WorkerLink(self._limits, self._host, exclusive=alone)
        self.workers.append(link)
        link.task.add_done_callback(lambda _: self._forget(link))
        return link

    def _forget(self, link: WorkerLink) -> None:
        self.workers.remove(link)
        self._idle.pop(link, None)
