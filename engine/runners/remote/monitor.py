"""Checks a server while no call does, so that its state is known."""

import asyncio
import time
from contextlib import suppress

from engine.runners.remote.client import CallError
from engine.runners.remote.server import Server

_FIRST_WAIT_S, _LONGEST_WAIT_S = 1.0, 30.0  # between checks; each one that finds a failure doubles it


class Monitor:
    """Runs one check at a time, on the runner's event loop.

    A server that has failed is asked a question. One that works is only connected to, since a question
    costs money, and any request may wake a hosted model.
    """

    def __init__(self, server: Server, loop: asyncio.AbstractEventLoop, timeout_s: float) -> None:
        self._server, self._loop, self._timeout_s = server, loop, timeout_s
        self._check: asyncio.Task[None] | None = None
        self._idle_since = time.monotonic() - _LONGEST_WAIT_S
        self._wait_s = _FIRST_WAIT_S

    def advance(self, wait_s: float) -> None:
        """Starts a check if one is due, and lets it run for at most this long."""
        if not self._server.failure:
            self._wait_s = _FIRST_WAIT_S
        idle_s = time.monotonic() - max(self._idle_since, self._server.paused_until)
        if not self._check and idle_s >= (self._wait_s if self._server.failure else _LONGEST_WAIT_S):
            self._check = self._loop.create_task(self._run())
        if self._check:
            self._loop.run_until_complete(asyncio.wait([self._check], timeout=wait_s))
            if self._check.done():
                self.postpone()

    def postpone(self) -> None:
        """Ends the running check, and starts the wait for the next one anew."""
        if check := self._check:
            check.cancel()
            self._loop.run_until_complete(asyncio.wait([check]))
        self._check, self._idle_since = None, time.monotonic()

    async def _run(self) -> None:
        server = self._server
        with suppress(CallError, TimeoutError):  # the server keeps its own failure
            if server.failure:
                self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)
                async with asyncio.timeout(self._timeout_s):
                    await server.probe(is_live=True)
            else:
                await server.connect()
