"""Picks the moments that a stream with `remember` keeps: a frame for each thing that comes or goes."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from stream_service.errors import InputError
from stream_service.scheduling.lookouts import new_view
from stream_service.sources.frame import ImageLost
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.views import Crop, JpegView
from stream_service.streams.listeners import LocalListener
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.tasks import Tasks, first_to_end

_PICTURE = JpegView(longest_side=448, quality=90)  # at 70, the artefacts take a score down tenfold
_LOOK_S, _SLOWEST_LOOK_S = 0.2, 1.0  # between two signatures
_CORE_SHARE = 0.01  # that one stream's signatures may take, with decoding. Large frames get fewer
_CHOOSING_S = 1.0  # the first frame with news shows a thing only in part, so a later one may take its place
# A camera that never rests gets a moment this often, after a burst of so many.
_RESTLESS_S, _BURST = 4.0, 8


class Moment(NamedTuple):
    stream: str
    time: float
    jpeg: bytes


Remember = Callable[[Moment], Awaitable[None]]  # returns once it can take the stream's next moment


class MomentPicker(LocalListener):
    """Watches each stream that has `remember`, and passes its moments on. Without a receiver it idles."""

    def __init__(self, remember: Remember | None) -> None:
        self._remember, self._tasks = remember, Tasks()
        self._watching: dict[Stream, asyncio.Task[NoReturn]] = {}

    def on_stream(self, stream: Stream) -> None:
        is_wanted = stream.config.remember and not stream.is_removed
        if is_wanted and self._remember and stream not in self._watching:
            self._watching[stream] = self._tasks.start(_Watch(stream, self._remember).run())
        elif not is_wanted and stream in self._watching:
            self._watching.pop(stream).cancel()

    async def aclose(self) -> None:
        await self._tasks.cancel()


class _Candidate(NamedTuple):
    received: ReceivedFrame
    signature: Signature


class _Watch:
    """Holds one candidate, which a better frame replaces. So a slow index gets fewer, and no queue."""

    def __init__(self, stream: Stream, remember: Remember) -> None:
        self._stream, self._remember = stream, remember
        self._candidate: _Candidate | None = None
        self._taken: Signature | None = None  # of the last moment
        self._has_candidate, self._found_at = asyncio.Event(), 0.0

    @property
    def _is_held_up(self) -> bool:
        """Whether its candidate is overdue, so that more looks would find only what cannot be kept."""
        return bool(self._candidate) and time.monotonic() > self._found_at + _CHOOSING_S

    async def run(self) -> NoReturn:
        await first_to_end(self._look(), self._pass_on())

    async def _look(self) -> NoReturn:
        last, cost_s, view, meter = None, 0.0, new_view(Crop()), SignatureMeter()
        with self._stream.watch() as changed:
            while True:
                while not (received := self._stream.newest) or received is last:
                    changed.clear()
                    await changed.wait()
                if last and received.scene != last.scene:
                    view, meter, self._taken = new_view(Crop()), SignatureMeter(), None
                last = received
                received.keep_image()
                with suppress(Exception):  # a bad frame is reported if a query takes it
                    signature = await received.frame.image.signature(view, meter)
                    cost_s += 0.1 * (signature.cost_s - cost_s)
                    self._consider(_Candidate(received, signature))
                pause_s = min(max(_LOOK_S, cost_s / _CORE_SHARE), _SLOWEST_LOOK_S)
                await asyncio.sleep(_SLOWEST_LOOK_S if self._is_held_up else pause_s)

    def _consider(self, new: _Candidate) -> None:
        now, taken, held = new.signature, self._taken, self._candidate
        if held and held.received.scene == new.received.scene:
            is_better = now.places.sum() >= held.signature.places.sum()
        else:
            is_better = taken is None or now.adds_to(taken) or taken.adds_to(now)
        if is_better:
            self._candidate, self._found_at = new, self._found_at if held else time.monotonic()
            self._has_candidate.set()

    async def _pass_on(self) -> NoReturn:
        due = -math.inf
        while True:
            await self._has_candidate.wait()
            await asyncio.sleep(max(_CHOOSING_S, due - time.monotonic()))
            due = max(due, time.monotonic() - _BURST * _RESTLESS_S) + _RESTLESS_S
            assert self._candidate
            (received, self._taken), self._candidate = self._candidate, None
            self._has_candidate.clear()
            with suppress(InputError, ImageLost):
                assert received.kept_image
                jpeg = await received.kept_image.jpeg(_PICTURE)
                await self._remember(Moment(self._stream.id, received.frame.time.timestamp(), jpeg))
