"""Gives a run a thread and an event loop of its own, so that its caller may block, or have a loop too."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress

from stream_service.watching.feeds import FrameRequest
from stream_service.watching.output import Event
from stream_service.watching.run import Run


class RunThread:
    """Any thread may call its methods. On Linux, the models' processes cannot outlive this thread."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock = threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._main, name="watch", daemon=True)
        self._is_stopped, self._stopping = False, asyncio.Event()
        self._closing_error: Exception | None = None

    def take(self) -> Future[Event | FrameRequest | None]:
        """Returns the future of the run's next item, which is None at the end. The first call starts it."""
        with self._lock:
            if self._is_stopped:
                (ended := Future[Event | FrameRequest | None]()).set_result(None)
                return ended
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                _running.add(self)
                self._thread.start()
            return asyncio.run_coroutine_threadsafe(self._take(), self._loop)

    async def _take(self) -> Event | FrameRequest | None:
        with suppress(asyncio.CancelledError):  # another thread has closed the run
            return await self._run.take()
        return None

    def stop(self) -> None:
        """Has the run end, without waiting for that."""
        with self._lock:
            if self._loop and not self._is_stopped:
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._is_stopped = True

    def close(self) -> None:
        """Ends the run and waits for it. Raises what went wrong in ending it, such as a full disk."""
        self.stop()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        error, self._closing_error = self._closing_error, None
        if error:
            raise error

    def _main(self) -> None:
        loop = self._loop
        assert loop
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._run_until_stopped())
        except Exception as error:
            self._closing_error = error
        _running.discard(self)

    async def _run_until_stopped(self) -> None:
        running = self._run.start()
        await self._stopping.wait()
        if running.cancel():
            with suppress(asyncio.CancelledError):
                await running


def _close_all() -> None:
    for thread in list(_running):
        thread.close()


_running: set[RunThread] = set()
# `atexit` would be too late: by then the thread pools that finish a run's files take no more work.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
