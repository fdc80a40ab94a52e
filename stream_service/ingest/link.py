"""The service's end of one ingest worker. It owns the shared memory in which tiles come back."""

import asyncio
import logging
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from engine import Picture
from engine.process.arena import Arena, Lease, SharedPicture
from engine.process.messages import Attach
from engine.process.spawning import READ_BYTES, Decoder, encode, spawned
from stream_service.errors import InputError
from stream_service.ingest import messages as m
from stream_service.ingest import worker
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, ImageLost, Status
from stream_service.sources.motion import Motion, MotionMeter
from stream_service.sources.tap import Tap
from stream_service.sources.threads import in_thread
from stream_service.sources.views import JpegView, MotionView, TileView
from stream_service.tasks import SilenceTimer, first_to_end

log = logging.getLogger(__name__)
Deliver = Callable[[Frame | Status], None]

_START_S = 60.0
_IDLE_S = 5.0  # that a worker without feeds lasts, so that a reloaded page finds it still there
SILENT_S = 10 * m.HEARTBEAT_S


class WorkerLink:
    """Starts one worker, opens feeds in it, and passes their frames on."""

    def __init__(self, limits: Limits, host: str, *, exclusive: bool) -> None:
        self.exclusive = exclusive  # it isolates a feed that is suspected of crashing workers
        self.accepting = True
        self.feeds: dict[int, Callable[[Frame | m.Item], None]] = {}
        self.pid: int | None = None
        self._newest: dict[int, int] = {}  # by feed, the serial of its newest frame
        self._kept: set[tuple[int, int]] = (
            set()
        )  # the feeds and serials of older frames that the worker holds
        self._numbers = count()
        self._renderings: dict[int, _Rendering] = {}
        self._arenas: dict[int, Arena] = {}  # by the size of their buffers
        self._early = bytearray()  # sent before the process had started
        self._writer: asyncio.StreamWriter | None = None
        self._idle: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._run(limits, host))

    async def run_feed(
        self, origin: Source | str, deliver: Deliver, tap: Tap, answer: Callable[[str], None] = lambda _: None
    ) -> m.Ended:
        """Runs a source or a WebRTC offer in the worker until it ends. `answer` gets the offer's answer."""
        loop, feed = asyncio.get_running_loop(), next(self._numbers)
        ended: asyncio.Future[m.Ended] = loop.create_future()

        def on_item(item: Frame | m.Item) -> None:
            if ended.done():  # or cancelled
                return
            if isinstance(item, m.Ended):
                ended.set_result(item)
            elif isinstance(item, m.SdpAnswer):
                answer(item.sdp)
            elif isinstance(item, m.NewPieces):
                tap.put(item.pieces)
            else:
                deliver(item)

        if self._idle:
            self._idle.cancel()
        self.feeds[feed] = on_item
        self._send(m.Open(feed, origin, is_tapped=tap.receiver is not None))
        tap.followers.add(follower := lambda is_tapped: self._send(m.SetTap(feed, is_tapped)))
        try:
            return await ended
        finally:
            tap.followers.remove(follower)
            del self.feeds[feed]
            self._newest.pop(feed, None)
            self._send(m.Close(feed))
            if not self.feeds:
                self._idle = loop.call_later(_IDLE_S, self.end)

    def end(self) -> None:
        if self.accepting:
            self.accepting = False
            self.task.cancel()

    def render(
        self, feed: int, serial: int, view: m.View, model_lease: Lease | None = None
    ) -> asyncio.Future[Any]:
        """Asks the worker for a view of a frame. A tile is also copied into `model_lease`."""
        made, lease = asyncio.get_running_loop().create_future(), None
        if not (self.accepting and (self._newest.get(feed) == serial or (feed, serial) in self._kept)):
            made.set_exception(ImageLost())
            return made
        if isinstance(view, TileView):
            size = view.tiling.max_bytes
            if size not in self._arenas:
                self._arenas[size] = Arena(size, lambda name: self._send(Attach(name)))
            lease = self._arenas[size].lease()
        ticket = next(self._numbers)
        self._renderings[ticket] = _Rendering(made, lease, model_lease)
        self._send(m.Render(feed, serial, ticket, view, lease.buffer if lease else None))
        return made

    def keep(self, feed: int, serial: int) -> "_WorkerImage":
        """Returns a frame's image, which the worker holds for as long as it is referred to."""
        image, loop = _WorkerImage(self, feed, serial), asyncio.get_running_loop()

        def drop() -> None:
            self._kept.remove((feed, serial))
            self._send(m.Drop(feed, serial))

        if self._newest.get(feed) == serial and (feed, serial) not in self._kept:
            self._kept.add((feed, serial))
            self._send(m.Keep(feed, serial))
            weakref.finalize(image, lambda: loop.is_closed() or loop.call_soon_threadsafe(drop))
        return image

    def _send(self, message: m.ToWorker) -> None:
        if self.accepting and not self._writer:
            self._early += encode(message)
        elif self.accepting and self._writer and not self._writer.is_closing():  # uvloop raises if it is
            self._writer.write(encode(message))

    async def _run(self, limits: Limits, host: str) -> None:
        reason = "its ingest worker was stopped"
        try:
            async with spawned(worker.main, limits, host) as (process, reader, writer):
                self.pid, self._writer = process.pid, writer
                writer.write(self._early)
                hung = await self._read_messages(reader)
                self.accepting = False
            reason = f"its ingest worker {'hung' if hung else process.ending}"
            log.error("%d streams lost their connection: %s", len(self.feeds), reason)
        finally:
            self.accepting = False
            for arena in self._arenas.values():
                arena.close()
            for on_item in list(self.feeds.values()):
                on_item(m.Ended(reason))
            for rendering in self._renderings.values():
                rendering.settle(None, ImageLost())
            self._renderings.clear()

    async def _read_messages(self, reader: asyncio.StreamReader) -> bool:
        """Handles the worker's messages. Returns True if it fell silent, and False if it ended."""
        decoder, silence = Decoder(), SilenceTimer(_START_S)

        async def read() -> None:
            with suppress(ConnectionError):
                while data := await reader.read(READ_BYTES):
                    silence.reset(SILENT_S)
                    for message in decoder.feed(data):
                        self._handle(message)

        try:
            await first_to_end(read(), silence.run())
        except TimeoutError:
            return True
        return False

    def _handle(self, message: m.FromWorker) -> None:
        match message:
            case m.Announce(feed, serial, fields) if feed in self.feeds:
                self._newest[feed] = serial
                self._send(m.Seen(feed, serial))
                self.feeds[feed](Frame(image=_WorkerImage(self, feed, serial), **fields))
            case m.Update(feed, item) if feed in self.feeds:
                self.feeds[feed](item)
            case m.Rendered(ticket, rendered, error):
                rendering = self._renderings.pop(ticket)
                if rendering.lease and isinstance(rendered, SharedPicture):
                    copying = in_thread(_copy_out, rendering.lease, rendered, rendering.model_lease)
                    copying.add_done_callback(rendering.copied)
                else:
                    rendering.settle(rendered, InputError("bad_frame", error) if error else None)


class _Rendering(NamedTuple):
    """A view that a worker was asked for."""

    made: asyncio.Future[Any]
    lease: Lease | None  # where the worker writes a tile
    model_lease: Lease | None  # where the model will read it

    def copied(self, copying: asyncio.Future[Picture]) -> None:
        error = copying.exception()
        self.settle(None if error else copying.result(), error)

    def settle(self, result: object, error: BaseException | None) -> None:
        if self.lease:
            self.lease.release()
        if error and not self.made.done():
            self.made.set_exception(error)
        elif not self.made.done():
            self.made.set_result(result)


def _copy_out(lease: Lease, shared: SharedPicture, model_lease: Lease | None) -> Picture:
    tile = lease.read(shared)
    if model_lease:
        model_lease.fill(tile)
    return tile


@dataclass(frozen=True)
class _WorkerImage:
    """A `FrameImage` whose pixels are in a worker."""

    link: WorkerLink
    feed: int
    serial: int

    def tile(self, view: TileView, lease: Lease | None = None) -> asyncio.Future[Picture]:
        return self.link.render(self.feed, self.serial, view, lease)

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]:
        return self.link.render(self.feed, self.serial, view)

    def motion(self, view: MotionView, meter: MotionMeter) -> asyncio.Future[Motion]:
        return self.link.render(self.feed, self.serial, view)

    def keep(self) -> "_WorkerImage":
        return self.link.keep(self.feed, self.serial)
