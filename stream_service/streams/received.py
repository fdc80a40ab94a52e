"""A frame that a stream has received, with the tiles and JPEGs that have been made of it."""

import asyncio

from engine import Picture
from engine.process.arena import Lease
from stream_service.sources.frame import Frame, FrameImage
from stream_service.sources.views import JpegView, TileView


class ReceivedFrame:
    """Makes each view of its frame once, however many queries and viewers ask for it."""

    __slots__ = (
        "_jpegs",
        "_tiles",
        "frame",
        "has_news",
        "is_bad",
        "kept_image",
        "scene",
        "sender",
        "serial",
        "was_used",
    )

    def __init__(self, frame: Frame, sender: object, serial: int, scene: str) -> None:
        self.frame = frame
        self.sender = sender
        self.serial = serial  # unlike the frame's index, it does not start again at a new connection
        self.scene = scene  # the stream's `scene` when this frame arrived
        self.is_bad = False  # its stream has found that it cannot be read
        self.has_news = False  # for some query, which has kept it or taken it at once
        self.was_used = False  # a tile has been asked for
        self.kept_image: FrameImage | None = None  # see `keep_image`
        self._tiles: dict[TileView, asyncio.Future[Picture]] = {}
        self._jpegs: dict[JpegView, asyncio.Future[bytes]] = {}

    def tile(self, view: TileView, lease: Lease | None = None) -> asyncio.Future[Picture]:
        """Returns the tile that a model sees. It is written to `lease` only if this call has to make it."""
        if (making := self._tiles.get(view)) is None:
            making, self.was_used = self.frame.image.tile(view, lease), True
            if not (lease and lease.has_only_copy):  # that buffer will hold other tiles
                self._tiles[view] = making
        return making

    async def jpeg(self, view: JpegView) -> bytes:
        if view not in self._jpegs:
            self._jpegs[view] = self.frame.image.jpeg(view)
        return await asyncio.shield(self._jpegs[view])  # one viewer's leaving must not fail the others

    def keep_image(self) -> None:
        """Sets `kept_image`, which can still be read after a newer frame has come."""
        self.kept_image = self.kept_image or self.frame.image.keep()
