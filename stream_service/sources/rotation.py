"""Rotates the frames of a camera that is not mounted upright. Pixels are rotated when a view is made."""

import asyncio
from dataclasses import dataclass, replace

from engine import Picture
from engine.process.arena import Lease
from stream_service.sources.frame import Frame, FrameImage
from stream_service.sources.motion import Motion, MotionMeter
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.views import JpegView, MotionView, SignatureView, TileView


def rotated(frame: Frame, degrees: int) -> Frame:
    """Returns the frame rotated clockwise from how its source gave it. This replaces any earlier rotation."""
    image = frame.image.original if isinstance(frame.image, _RotatedImage) else frame.image
    return replace(frame, image=_RotatedImage(image, degrees) if degrees else image)


@dataclass(frozen=True)
class _RotatedImage:
    original: FrameImage
    degrees: int

    def tile(self, view: TileView, lease: Lease | None = None) -> asyncio.Future[Picture]:
        return self.original.tile(replace(view, rotate=self.degrees), lease)

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]:
        return self.original.jpeg(replace(view, rotate=self.degrees))

    def motion(self, view: MotionView, meter: MotionMeter) -> asyncio.Future[Motion]:
        return self.original.motion(replace(view, rotate=self.degrees), meter)

    def signature(self, view: SignatureView, meter: SignatureMeter) -> asyncio.Future[Signature]:
        return self.original.signature(replace(view, rotate=self.degrees), meter)

    def keep(self) -> "_RotatedImage":
        return _RotatedImage(self.original.keep(), self.degrees)
