"""A model on an OpenAI-compatible server, behind the same calls as `Engine`."""

import asyncio
import time
from dataclasses import replace

from PIL import Image

from engine.errors import cause
from engine.events import Cause, Event, Result, Usage
from engine.request import Picture, Pixels, Request
from engine.runners.answers import Answer, Outbox
from engine.runners.remote.client import CallError
from engine.runners.remote.config import RemoteConfig, RemoteInfo
from engine.runners.remote.monitor import Monitor
from engine.runners.remote.question import DataUrl, Question
from engine.runners.remote.server import Server, data_url
from engine.runners.turns import to_turns
from engine.vision.tiling import NoTiling

_WAIT_S = 0.01  # the longest that a tick waits for the server


class RemoteRunner:
    """Makes a call for each branch. It starts even if the server is down, which `info.outage` then says.

    The calls run on an event loop of its own, which turns only within `tick`.
    """

    def __init__(self, config: RemoteConfig) -> None:
        self.info = RemoteInfo(model=config.model, tiling=NoTiling(config.max_edge))
        self.fault: str | None = None  # never set, since a new process would cure nothing
        self.usage = Usage()  # of the last tick
        self._config = config
        self._server, self._outbox = Server(config), Outbox()
        self._loop = asyncio.new_event_loop()
        self._monitor = Monitor(self._server, self._loop, config.timeout_s)
        self._calls: dict[Answer, asyncio.Task[None]] = {}
        self._in_flight = asyncio.Semaphore(config.max_calls)

    @property
    def busy(self) -> bool:
        return bool(self._outbox.busy or self._calls)

    @property
    def credits(self) -> int:
        """It asks for a frame only when a call can go out at once, so that the frame is the newest."""
        return 0 if self._server.pause_left_s else max(self._config.max_calls - len(self._calls), 0)

    def submit(self, request: Request) -> None:
        """Queues a request. Bad input comes back as results with `finish="error"`."""
        is_live = any(isinstance(part, Picture) and part.live for part in request.prefix)
        turns = None
        for answer in self._outbox.open(request):
            try:
                self.info.check_branch(answer.branch)
                turns = turns or to_turns(request.prefix, self._to_data_url)
            except ValueError as error:
                answer.end("error", error=str(error), cause=Cause.REQUEST)
                continue
            question = Question(self._config, self._server, answer, turns, is_live)
            self._calls[answer] = self._loop.create_task(self._answer(question, time.monotonic()))

    def cancel(self, request: str, branch: int | None = None) -> None:
        """Ends one branch, or all, and closes their connections, which is how a server is told to stop."""
        for answer in self._outbox.find(request, branch):
            answer.end("cancelled")
            if call := self._calls.get(answer):
                call.cancel()

    def forget(self, stream: str) -> None:
        """Does nothing, since nothing of a stream is kept."""

    def share_cores(self, is_shared: bool) -> None:
        """Does nothing, since the model runs elsewhere."""

    def tick(self) -> list[Event]:
        """Advances the calls for a moment, and returns what happened since the last tick."""
        self.usage = Usage()
        if self._calls:
            self._monitor.postpone()
            wait_s = 0.0 if self._outbox.events else _WAIT_S
            first = asyncio.wait(self._calls.values(), timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
            self._loop.run_until_complete(first)
            self._calls = {answer: call for answer, call in self._calls.items() if not call.done()}
        elif not self._outbox.busy:
            self._monitor.advance(_WAIT_S)
        sentences, outage = tuple(self._server.dialect.sentences.values()), self._server.failure
        if (sentences, outage) != (self.info.fallbacks, self.info.outage):
            self.info = replace(self.info, fallbacks=sentences, outage=outage)
        return self._outbox.take()

    def generate(self, request: Request) -> list[Result]:
        """Runs a request, and returns its results in the order of its branches."""
        self.submit(request)
        results: list[Result] = []
        while self.busy:
            results += [event for event in self.tick() if isinstance(event, Result)]
        return sorted((each for each in results if each.request == request.id), key=lambda each: each.branch)

    def close(self) -> None:
        """Closes the connections of a runner that is not busy."""
        self._monitor.postpone()
        self._loop.run_until_complete(self._server.client.close())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _to_data_url(self, pixels: Pixels) -> DataUrl:
        return DataUrl(data_url(Image.fromarray(self.info.tiling.cut(pixels).pixels)))

    async def _answer(self, question: Question, submitted_at: float) -> None:
        answer, server, timeout_s = question.answer, self._server, self._config.timeout_s
        async with self._in_flight:
            answer.start()
            started_at, finish, why = time.monotonic(), None, None
            try:
                if question.is_live and server.timed_out_at > submitted_at:
                    raise CallError("the frame grew old while the model's server gave no answer")
                async with asyncio.timeout(timeout_s):
                    finish = await question.ask()
            except TimeoutError:
                server.timed_out_at = time.monotonic()
                why = f"the model's server gave no answer within {timeout_s:g} s (timeout_s)"
                if server.pause_left_s and server.failure:
                    why += f"; {server.failure}"
                else:
                    server.failure = why
            except CallError as error:
                why = str(error)
            except Exception as error:  # a traceback is not logged, since its message may quote the server
                why = server.client.quote(str(error) if type(error) is ValueError else cause(error))
        answer.device_s = time.monotonic() - started_at
        answer.end(finish or "error", error=why, cause=None if finish else Cause.MODEL, **question.fields)
        rows, pictures, seconds = self.usage.rows, self.usage.pictures, self.usage.seconds
        share = answer.device_s / self._config.max_calls  # so that all calls together are at most always busy
        self.usage = Usage(rows=rows + 1, pictures=pictures + question.pictures, seconds=seconds + share)
