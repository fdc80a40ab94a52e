"""The service's end of one ingest worker."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from engine import Picture
from engine.process.arena import Arena, Lease, SharedPicture
from engine.process.segments import MappedSegments, Segment
from engine.process.spawning import READ_BYTES, Decoder, encode, spawned
from stream_service.errors import InputError
from stream_service.ingest import messages as m
from stream_service.ingest import worker
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, ImageLost, Status
from stream_service.sources.motion import Motion, MotionMeter
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.tap import Tap
from stream_service.sources.threads import in_thread
from stream_service.sources.views import JpegView, MotionView, SignatureView, TileView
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
        self._held: dict[int, _HeldFrames] = {}  # by feed, and for a closed one until nothing is kept
        self._numbers = count()
        self._renderings: dict[int, _Rendering] = {}
        self._arenas: dict[int, Arena] = {}  # for tiles that no model waits for, by the size of their buffers
        self._mapped = MappedSegments(self._send)
        self._unsent = bytearray()
        self._is_handling = False  # the replies to what was read in one go are written in one go
        self._writer: asyncio.StreamWriter | None = None
        self._idle: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._run(limits, host))
        self.task.add_done_callback(lambda _: self._mapped.close())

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
        self.feeds[feed], self._held[feed] = on_item, (held := _HeldFrames())
        self._send(m.Open(feed, origin, is_tapped=tap.receiver is not None))
        tap.followers.add(follower := lambda is_tapped: self._send(m.SetTap(feed, is_tapped)))
        try:
            return await ended
        finally:
            tap.followers.remove(follower)
            del self.feeds[feed]
            held.newest = 0
            self._send(m.Close(feed, held.report()))
            if not self.feeds:
                self._idle = loop.call_later(_IDLE_S, self.end)

    def end(self) -> None:
        if self.accepting:
            self.accepting = False
            self.task.cancel()

    def render(
        self, feed: int, serial: int, view: m.View, model_lease: Lease | None = None
    ) -> asyncio.Future[Any]:
        """Asks the worker for a view of a frame.

        The worker writes a tile straight into `model_lease`, so hold that until the future is done.
        """
        made, held = asyncio.get_running_loop().create_future(), self._held.get(feed)
        if not (self.accepting and held and (serial == held.newest or serial in held.kept)):
            made.set_exception(ImageLost())
            return made
        lease = (model_lease or self._lease(view.tiling.max_bytes)) if isinstance(view, TileView) else None
        into = lease.buffer if lease and self._mapped.add(lease.segment) else None
        if model_lease and into:
            model_lease.has_only_copy = True
        ticket = next(self._numbers)
        self._renderings[ticket] = _Rendering(made, lease, is_own=not model_lease)
        self._send(m.Render(feed, serial, ticket, view, into))
        return made

    def _lease(self, size: int) -> Lease | None:
        if size not in self._arenas:
            self._arenas[size] = Arena(size, Segment.unlink)
        return self._arenas[size].lease()

    def keep(self, feed: int, serial: int) -> "_WorkerImage":
        """Returns a frame's image, which the worker holds for as long as it is referred to."""
        image, held = _WorkerImage(self, feed, serial), self._held.get(feed)
        if held and (serial == held.newest or serial in held.kept):
            return held.kept.setdefault(serial, image)
        return image

    def _send(self, message: m.ToWorker) -> None:
        if self.accepting:
            self._unsent += encode(message)
            if not self._is_handling:
                self._flush()

    def _flush(self) -> None:
        if self._unsent and self._writer and not self._writer.is_closing():  # uvloop raises if it is
            self._writer.write(bytes(self._unsent))
            self._unsent.clear()

    async def _run(self, limits: Limits, host: str) -> None:
        reason = "its ingest worker was stopped"
        try:
            async with spawned(worker.main, self._mapped.childs_end, limits, host) as (
                process,
                reader,
                writer,
            ):
                self._mapped.childs_end.close()
                self.pid, self._writer = process.pid, writer
                self._flush()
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
            for rendering in self._renderings.values():  # only now can the worker write no more
                rendering.settle(None, ImageLost())
            self._renderings.clear()

    async def _read_messages(self, reader: asyncio.StreamReader) -> bool:
        """Handles the worker's messages. Returns True if it fell silent, and False if it ended."""
        decoder, silence = Decoder(), SilenceTimer(_START_S)

        async def read() -> None:
            with suppress(ConnectionError):
                while data := await reader.read(READ_BYTES):
                    silence.reset(SILENT_S)
                    self._is_handling = True
                    for message in decoder.feed(data):
                        self._handle(message)
                    self._is_handling = False
                    self._flush()

        try:
            await first_to_end(read(), silence.run())
        except TimeoutError:
            return True
        return False

    def _handle(self, message: m.FromWorker) -> None:
        match message:
            case m.Announce(feed, serial, fields) if feed in self.feeds:
                self._held[feed].newest = serial
                self._send(m.Seen(feed, serial, self._held[feed].report()))
                self.feeds[feed](Frame(image=_WorkerImage(self, feed, serial), **fields))
            case m.Update(feed, item) if feed in self.feeds:
                self.feeds[feed](item)
            case m.Rendered(ticket, rendered, error):
                self._renderings.pop(ticket).finish(rendered, error)
            case None:
                self._free_unused()

    def _free_unused(self) -> None:
        """Frees a lost model's memory, and the frames that are no longer kept of feeds that send no more."""
        self._mapped.remove_closed()
        for feed, held in list(self._held.items()):
            if held.has_stale_report:
                self._send(m.Seen(feed, held.newest, held.report()))
            if feed not in self.feeds and not held.reported:
                del self._held[feed]


class _HeldFrames:
    """The serials of the frames that the worker holds for one feed.

    The worker learns which are kept from the `Seen` of the next frame, before which it drops none.
    """

    def __init__(self) -> None:
        self.newest = 0  # serials start at 1
        self.kept: WeakValueDictionary[int, _WorkerImage] = WeakValueDictionary()
        self.reported: tuple[int, ...] = ()
        self._reported_at = 0.0

    def report(self) -> tuple[int, ...]:
        """Returns the kept serials, which the caller must send to the worker."""
        self.reported, self._reported_at = tuple(self.kept), time.monotonic()
        return self.reported

    @property
    def has_stale_report(self) -> bool:
        """Whether the worker holds a frame in vain, and no new frame has come for a while to tell it so."""
        is_quiet = time.monotonic() - self._reported_at > m.HEARTBEAT_S
        return is_quiet and any(serial not in self.kept for serial in self.reported)


class _Rendering(NamedTuple):
    """A view that a worker was asked for."""

    made: asyncio.Future[Any]
    lease: Lease | None  # where the worker writes a tile
    is_own: bool  # the lease is the link's, and not a model's

    def finish(self, rendered: object, error: str | None) -> None:
        if not (self.lease and isinstance(rendered, SharedPicture)):
            self.settle(rendered, InputError("bad_frame", error) if error else None)
        elif self.is_own:
            in_thread(self.lease.read, rendered).add_done_callback(self._copied)
        else:
            self.settle(self.lease.view(rendered), None)

    def _copied(self, copying: asyncio.Future[Picture]) -> None:
        error = copying.exception()
        self.settle(None if error else copying.result(), error)

    def settle(self, result: object, error: BaseException | None) -> None:
        if self.lease and self.is_own:
            self.lease.release()
        if error and not self.made.done():
            self.made.set_exception(error)
        elif not self.made.done():
            self.made.set_result(result)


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

    def signature(self, view: SignatureView, meter: SignatureMeter) -> asyncio.Future[Signature]:
        return self.link.render(self.feed, self.serial, view)

    def keep(self) -> "_WorkerImage":
        return self.link.keep(self.feed, self.serial)
