"""An ingest worker's process: a thread for each camera, and an event loop for the WebRTC peers."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache, partial
from mmap import mmap
from typing import Any

import cv2

from engine.process.segments import Map, Unmap
from engine.process.spawning import READ_BYTES, Decoder, encode
from stream_service.errors import InputError
from stream_service.ingest import messages as m
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.footage import Piece
from stream_service.sources.frame import Frame, FrameImage, LocalImage, Status
from stream_service.sources.motion import MotionMeter
from stream_service.sources.reader import follow
from stream_service.sources.signature import SignatureMeter
from stream_service.sources.tap import Tap
from stream_service.sources.views import MotionView, SignatureView, TileView
from stream_service.tasks import Tasks

log = logging.getLogger(__name__)
Send = Callable[[m.FromWorker], None]

_MOST_SIGNATURE_METERS = 64  # of one feed, which needs one for each crop and model


def main(connection: socket.socket, descriptors: socket.socket, limits: Limits, host: str) -> None:
    cv2.setNumThreads(1)  # the streams already run in parallel
    asyncio.run(_Worker(descriptors, limits, host).serve(connection))


class _Feed:
    """One source's or peer's frames. Only the newest waits to be announced."""

    def __init__(self, number: int, send: Send) -> None:
        self.held: dict[int, Frame] = {}  # by serial: the service's newest, and those on their way to it
        self.meter = MotionMeter()
        self.signature_meter = lru_cache(_MOST_SIGNATURE_METERS)(lambda _view: SignatureMeter())
        self.stop = threading.Event()
        self.peer: asyncio.Task[None] | None = None
        self._number, self._send = number, send
        self._waiting: Frame | None = None
        self._announced = self._seen = 0
        self._tap = Tap()
        self._footage: list[Piece] = []  # not yet sent

    def set_tap(self, is_tapped: bool) -> None:
        self._tap.connect(self._collect if is_tapped else None)

    def is_tapped(self) -> bool:
        return self._tap.receiver is not None

    def put(self, item: Frame | m.Item) -> None:
        if self.stop.is_set():
            return
        if isinstance(item, Frame):
            self._waiting = item
            self.see(self._seen)
            if self._tap.receiver:
                self._tap.take(item)
        else:
            self._send_footage()
            self._announce()  # the last frame must arrive before the feed's end
            self._send(m.Update(self._number, item))

    def see(self, serial: int) -> None:
        self._seen = serial
        self.held.pop(serial - 1, None)
        if serial == self._announced:
            self._announce()

    def _announce(self) -> None:
        if frame := self._waiting:
            self._announced += 1
            self.held[self._announced], self._waiting = frame, None
            fields = {name: value for name, value in vars(frame).items() if name not in ("image", "packets")}
            self._send(m.Announce(self._number, self._announced, fields))

    def _collect(self, pieces: list[Piece]) -> None:
        """Gathers pieces into few messages, since each costs the service's event loop some time."""
        if not self._footage:
            asyncio.get_running_loop().call_later(m.FOOTAGE_EACH_S, self._send_footage)
        self._footage += pieces

    def _send_footage(self) -> None:
        if self._footage:
            self._send(m.Update(self._number, m.NewPieces(self._footage)))
            self._footage = []


class _Worker:
    def __init__(self, descriptors: socket.socket, limits: Limits, host: str) -> None:
        self._descriptors, self._limits, self._host = descriptors, limits, host
        self._segments: dict[str, mmap] = {}  # by name
        self._feeds: dict[int, _Feed] = {}
        self._kept: dict[int, dict[int, FrameImage]] = {}  # by feed and serial, of closed feeds too
        self._peers = Tasks()  # a peer's task outlives its feed while the peer closes

    async def serve(self, connection: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=connection)
        self._beat()
        decoder = Decoder()
        with suppress(ConnectionError):
            while data := await reader.read(READ_BYTES):
                for message in decoder.feed(data):
                    self._handle(message)
        os._exit(0)  # an orderly exit would wait for reads that may be stalled

    def _send(self, message: m.FromWorker) -> None:
        self._writer.write(encode(message))

    def _beat(self) -> None:
        self._send(None)
        asyncio.get_running_loop().call_later(m.HEARTBEAT_S, self._beat)

    def _handle(self, message: m.ToWorker) -> None:
        match message:
            case m.Open(number, origin, is_tapped):
                feed = self._feeds[number] = _Feed(number, self._send)
                feed.set_tap(is_tapped)
                if isinstance(origin, Source):
                    loop = asyncio.get_running_loop()
                    threading.Thread(target=self._read, args=(origin, feed, loop), daemon=True).start()
                else:
                    feed.peer = self._peers.start(self._receive(origin, feed))
            case Map(name):
                self._segments[name] = message.open(self._descriptors)
            case Unmap(name):
                del self._segments[name]
            case m.SetTap(number, is_tapped):
                self._feeds[number].set_tap(is_tapped)
            case m.Seen(number, serial, kept):
                self._keep(number, kept)
                if number in self._feeds:
                    self._feeds[number].see(serial)
            case m.Render():
                self._render(message)
            case m.Close(number, kept):
                self._keep(number, kept)
                feed = self._feeds.pop(number)
                feed.stop.set()
                feed.held.clear()
                if feed.peer:
                    feed.peer.cancel()

    def _keep(self, number: int, serials: tuple[int, ...]) -> None:
        """Holds these frames of a feed, in place of those that were kept before."""
        former = self._kept.pop(number, {})
        if serials:
            self._kept[number] = {
                serial: former.get(serial) or self._feeds[number].held[serial].image.keep()
                for serial in serials
            }

    def _render(self, render: m.Render) -> None:
        feed, view = self._feeds.get(render.feed), render.view  # a kept frame may have outlived its feed
        frame = feed.held.get(render.serial) if feed else None
        image = frame.image if frame else self._kept[render.feed][render.serial]
        making: asyncio.Future[Any]
        if isinstance(view, MotionView):
            making = image.motion(view, feed.meter if feed else MotionMeter())
        elif isinstance(view, SignatureView):
            making = image.signature(view, feed.signature_meter(view) if feed else SignatureMeter())
        elif isinstance(view, TileView):
            if isinstance(image, LocalImage):
                image.keep_tiles()  # the service has no copy of a model's tile, so a later query asks again
            making = image.tile(view)
        else:
            making = image.jpeg(view)
        mapping = self._segments[render.into.memory] if render.into else None  # now, since `Unmap` may follow
        making.add_done_callback(partial(self._deliver, render, mapping))

    def _deliver(self, render: m.Render, mapping: mmap | None, made: asyncio.Future[Any]) -> None:
        if error := made.exception():
            self._send(m.Rendered(render.ticket, error=str(error) or type(error).__name__))
        elif render.into and mapping:
            self._send(m.Rendered(render.ticket, render.into.write(mapping, made.result())))
        else:
            self._send(m.Rendered(render.ticket, made.result()))

    def _read(self, source: Source, feed: _Feed, loop: asyncio.AbstractEventLoop) -> None:
        def put(item: Frame | m.Item) -> None:
            loop.call_soon_threadsafe(feed.put, item)

        items = follow(
            source,
            self._limits,
            feed.stop,
            live=True,
            retry_first_connection=True,
            wants_packets=feed.is_tapped,
        )
        try:
            with closing(items):
                for item in items:
                    put(item)
            put(Status("ended", "the recording is over"))
        except InputError as error:
            put(Status("ended", str(error)))
        except Exception as error:  # only its type is reported, since its text may hold the password
            put(m.Ended(f"its reader failed with {type(error).__name__}"))

    async def _receive(self, offer: str, feed: _Feed) -> None:
        from stream_service.sources import webrtc  # a worker with only cameras needs no aiortc

        webrtc.listen_on(self._host)
        try:
            why = await webrtc.receive(offer, self._limits, lambda sdp: feed.put(m.SdpAnswer(sdp)), feed.put)
            ended = m.Ended(why)
        except InputError as error:
            ended = m.Ended(str(error), error.code)
        except Exception as error:
            log.exception("a WebRTC peer failed")
            ended = m.Ended(f"the connection failed with {type(error).__name__}")
        feed.peer = None
        feed.put(ended)
