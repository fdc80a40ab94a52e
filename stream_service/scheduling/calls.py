"""Calls: one-off questions, as the OpenAI and Moondream routes ask them."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from engine import Branch, Event, Picture, Request, Result, Role
from engine.config import ModelInfo
from engine.request import Locate
from stream_service.errors import InputError
from stream_service.scheduling.lane import Lane, Preparation, error_of
from stream_service.scheduling.sessions import Session, Sessions
from stream_service.sources.faults import PreparationError
from stream_service.sources.frame import LocalImage
from stream_service.sources.views import Crop, TileView

Part = str | Role | LocalImage | Picture

_OWNER = "/calls"  # the engine gives each owner one share. No stream's id has a slash
_MOST_IMAGES = 32  # no call is submitted while unanswered ones hold this many in shared memory


class CallQueue:
    """A lane's calls, first come first served. Together they get one stream's share of the model."""

    lead = 0.0  # calls have no news

    def __init__(self, lane: Lane, on_result: Callable[[Result], None]) -> None:
        self.device_ms, self.last_ms = 0.0, math.inf
        self.lane, self._on_result = lane, on_result
        self.sessions = Sessions(lane.link.forget)
        self.decoding = asyncio.Lock()  # one image at a time, which leaves threads and memory for frames
        self._waiting: deque[Call] = deque()
        self._running: set[Call] = set()

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, call: "Call") -> None:
        self._waiting.append(call)
        self.lane.nominate(self)
        self.lane.spend_credits()

    def remove(self, call: "Call") -> None:
        if call in self._waiting:
            self._waiting.remove(call)
        elif call in self._running:
            self._running.remove(call)
            self.lane.link.cancel(call.request.id)
            self.lane.nominate(self)
            self.lane.spend_credits()

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        if not self._waiting or sum(call.tiles_held for call in self._running) >= _MOST_IMAGES:
            return None
        call = self._waiting.popleft()
        self._running.add(call)
        self.lane.nominate(self)
        return self._submit(call)

    def give_up(self, reason: str) -> None:
        while self._waiting:
            self._waiting.popleft().output.put_nowait(InputError("model_failed", reason))

    async def _submit(self, call: "Call") -> None:
        if call not in self._running:
            return
        if self.lane.link.info:
            self.lane.submit(self, call.request, [partial(self._on_output, call)])
        else:
            call.output.put_nowait(InputError("engine_failed", "the engine stopped, and is starting again"))

    def _on_output(self, call: "Call", event: Event) -> None:
        call.output.put_nowait(error_of(event) if isinstance(event, Result) and event.error else event)
        if isinstance(event, Result):
            self._running.discard(call)
            self._on_result(event)
            if call.session:
                call.session.note_answer(event)
        if call.tiles_held or isinstance(event, Result):
            call.tiles_held = 0
            self.lane.nominate(self)


class Call:
    """One question and its answer. `queue_for` takes a model's name, and whether it is to locate."""

    request: Request

    def __init__(self, queue_for: Callable[[str | None, bool], CallQueue]) -> None:
        self.output: asyncio.Queue[Event | InputError] = asyncio.Queue()
        self.tiles_held = 0  # its tiles, until the model's first output shows that it has read them
        self.session: Session | None = None
        self._closing = ExitStack()
        self._queue_for = queue_for

    async def model_info(self, model: str | None) -> ModelInfo:
        """Waits until the model of that name is loaded, and describes it. Raises InputError."""
        return await self._queue_for(model, False).lane.loaded()

    async def ask(
        self, parts: Sequence[Part], branch: Branch, model: str | None = None, session: str | None = None
    ) -> None:
        """Prepares the images and queues the question for the model of that name. Raises InputError.

        Calls that give the same key as `session` reuse each other's patches and answers. Others stand alone.
        """
        queue = self._queue_for(model, isinstance(branch.constraint, Locate))
        info = await queue.lane.loaded()
        queue.lane.check(branch, sum(isinstance(part, LocalImage | Picture) for part in parts))
        prefix: list[str | Role | Picture] = []
        for part in parts:
            if isinstance(part, LocalImage):
                async with queue.decoding:
                    prefix.append(await _tile(part, info))
            else:
                prefix.append(part)
        self.session = self._closing.enter_context(queue.sessions.using(session))
        if self.session:
            prefix, branch = self.session.named(prefix), replace(branch, draft=self.session.draft)
        self.request = Request(prefix, [branch], owner=_OWNER)
        self._closing.callback(queue.remove, self)
        self.tiles_held = sum(len(p.pixels) if p.grid else 1 for p in prefix if isinstance(p, Picture))
        queue.add(self)

    async def next_event(self) -> Event:
        """Returns the next token, or at last the result. Raises InputError."""
        output = await self.output.get()
        if isinstance(output, InputError):
            raise output
        return output

    def close(self) -> None:
        self._closing.close()


async def _tile(image: LocalImage, info: ModelInfo) -> Picture:
    """Returns an image as the model sees it. Any fault is raised as an InputError."""
    try:
        return await image.tile(TileView(info.tiling, Crop()))
    except InputError:
        raise
    except Exception as error:
        raise PreparationError.logged(error) from None
