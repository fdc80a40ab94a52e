"""`watch --out`: draws the results on every frame for a video, or on the last frame for an image."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import OutputContainer
from PIL import Image, ImageOps

from stream_service.errors import InputError
from stream_service.overlays.drawing import Trails, draw_results
from stream_service.queries.spec import Query
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.mask import Mask, turned
from stream_service.sources.views import rotate_pixels

_H264 = ("libx264", {"preset": "veryfast", "crf": "20"})
_CODECS = {".mp4": _H264, ".mkv": _H264, ".mov": _H264}
_CODECS[".webm"] = ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"})
_IMAGES = (".jpg", ".jpeg", ".png")
_TICK = Fraction(1, 90_000)
_LEAST_TICKS = 90  # between frames: Matroska counts in milliseconds


class Recorder:
    """Writes frames to a file, which is left alone until the first frame. Its methods block."""

    def __init__(
        self, path: Path, source: Source, queries: Sequence[Query], rotate: int = 0, mask: Mask = ()
    ) -> None:
        _check(path, source)
        self._path, self._queries, self._rotate = path, queries, rotate
        self._mask = turned(mask, -rotate)  # it is painted before the frame is turned
        self._video: tuple[OutputContainer, av.VideoStream] | None = None
        self._trails = Trails()
        self._first_seconds = 0.0
        self._ticks = -_LEAST_TICKS
        self._last: Image.Image | None = None

    def write(self, frame: Frame, latest: Mapping[str, Any], tracks: Mapping[str, Any] | None = None) -> None:
        """Writes a frame with the newest results and `tracks` events, both by query."""
        with suppress(InputError):  # the stream reports a bad frame
            pixels = cast(LocalImage, frame.image).pixels(mask=self._mask)
            image = Image.fromarray(rotate_pixels(pixels, self._rotate))
            if self._path.suffix.lower() in _IMAGES:
                self._last = image
            else:
                self._trails.extend(frame.moment, self._queries, tracks or {})
                draw_results(image, self._queries, latest, tracks, self._trails)
                self._encode(image, frame.moment)

    def close(self, latest: Mapping[str, Any], tracks: Mapping[str, Any] | None = None) -> None:
        if self._last:
            draw_results(self._last, self._queries, latest, tracks)
            self._last.save(self._path, quality=92)
        if self._video:
            container, stream = self._video
            with container:
                container.mux(stream.encode())

    def _encode(self, image: Image.Image, seconds: float) -> None:
        if not self._video:
            self._video, self._first_seconds = self._open(*image.size), seconds
        container, stream = self._video
        if image.size != (stream.width, stream.height):
            image = ImageOps.pad(image, (stream.width, stream.height))
        frame = av.VideoFrame.from_image(image)  # type: ignore[no-untyped-call]
        self._ticks = max(round((seconds - self._first_seconds) / _TICK), self._ticks + _LEAST_TICKS)
        frame.pts, frame.time_base = self._ticks, _TICK
        container.mux(stream.encode(frame))

    def _open(self, width: int, height: int) -> tuple[OutputContainer, av.VideoStream]:
        self._path.open("wb").close()  # Python's error names the file and the cause
        container = av.open(f"file:{self._path}", "w")
        codec, options = _CODECS[self._path.suffix.lower()]
        stream = cast(av.VideoStream, container.add_stream(codec, options=options))
        stream.width, stream.height, stream.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TICK
        return container, stream


def _check(path: Path, source: Source) -> None:
    if path.suffix.lower() not in (*_CODECS, *_IMAGES):
        cause = f"its name must end in one of {', '.join([*_CODECS, *_IMAGES])}"
    elif not path.parent.is_dir():
        cause = f"there is no folder {path.parent}"
    elif source.scheme == "file" and path.exists() and path.samefile(source.location):
        cause = "it is the source"
    elif (
        source.scheme == "file"
        and path.exists()
        and path.suffix.lower() in _IMAGES
        and path.parent.samefile(source.location)
    ):
        cause = "it is one of the source's images"
    else:
        return
    raise InputError("bad_settings", f"cannot write {path}: {cause}")
