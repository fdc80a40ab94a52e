"""Gives a frame its stream's `mask` and `rotate`, which then apply to every view that is made of it."""

import asyncio
from dataclasses import dataclass, replace
from typing import TypeVar

from engine import Picture
from engine.process.arena import Lease
from stream_service.sources.frame import Frame, FrameImage
from stream_service.sources.mask import Mask
from stream_service.sources.motion import Motion, MotionMeter
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.views import JpegView, MotionView, SignatureView, TileView

V = TypeVar("V", TileView, JpegView, MotionView, SignatureView)


def framed(frame: Frame, degrees: int, mask: Mask) -> Frame:
    """Returns the frame as its source gave it, masked and then turned clockwise.

    This replaces any earlier mask and rotation. The result has neither the source's packets nor its bytes.
    """
    image = frame.image.original if isinstance(frame.image, _FramedImage) else frame.image
    return replace(
        frame, image=_FramedImage(image, degrees, mask) if degrees or mask else image, packets=None
    )


@dataclass(frozen=True)
class _FramedImage:
    original: FrameImage
    degrees: int
    mask: Mask

    def _framed(self, view: V) -> V:
        return replace(view, rotate=self.degrees, mask=self.mask)

    def tile(self, view: TileView, lease: Lease | None = None) -> asyncio.Future[Picture]:
        return self.original.tile(self._framed(view), lease)

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]:
        return self.original.jpeg(self._framed(view))

    def motion(self, view: MotionView, meter: MotionMeter) -> asyncio.Future[Motion]:
        return self.original.motion(self._framed(view), meter)

    def signature(self, view: SignatureView, meter: SignatureMeter) -> asyncio.Future[Signature]:
        return self.original.signature(self._framed(view), meter)

    def keep(self) -> "_FramedImage":
        return replace(self, original=self.original.keep())
