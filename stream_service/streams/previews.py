"""Snapshots and previews of a stream. A frame is encoded on demand, once for all its viewers."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress

from stream_service.errors import BadFrame, InputError
from stream_service.events import PreviewEvent, PreviewMessage
from stream_service.sources.frame import ImageLost
from stream_service.sources.views import JpegView
from stream_service.streams import events
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream

_PREVIEW = JpegView(longest_side=960, quality=75)
_PREVIEW_INTERVAL_S = 1 / 15


def _offline(stream: Stream, reason: str | None) -> InputError:
    message = f"the stream {stream.id!r} is {stream.state}: {reason or 'its newest frame cannot be read'}"
    return InputError("offline", message)


def present_frame(stream: Stream) -> ReceivedFrame:
    """Returns the newest frame. Raises InputError unless the stream is live."""
    if stream.state != "live" or not stream.newest:
        raise _offline(stream, stream.reason)
    return stream.newest


@contextmanager
def offline_if_lost(stream: Stream) -> Iterator[None]:
    """Turns the loss of a frame's image in the block into the error of a stream that is not live."""
    try:
        yield
    except (BadFrame, ImageLost) as error:
        raise _offline(stream, str(error)) from None


async def snapshot(stream: Stream, view: JpegView | None = None) -> tuple[PreviewEvent, bytes]:
    """Returns the newest frame as a JPEG. Raises InputError unless the stream is live."""
    received = present_frame(stream)
    with offline_if_lost(stream):
        return events.preview(stream.id, received.frame), await received.jpeg(view or JpegView())


async def preview(stream: Stream) -> AsyncGenerator[PreviewMessage, None]:
    """Yields `status` events, and `preview` events each followed by its JPEG. A slow viewer gets fewer."""
    last_status, last_shown = None, None
    with stream.watch() as changed:
        while True:
            changed.clear()
            is_removed = stream.is_removed
            if last_status != (stream.state, stream.reason):
                last_status = (stream.state, stream.reason)
                yield events.status(stream.id, *last_status)
            if is_removed:
                return
            received = stream.newest
            if stream.state == "live" and received and (received.serial, received.scene) != last_shown:
                last_shown = (received.serial, received.scene)  # a new mask shows the same frame anew
                with suppress(InputError, ImageLost):
                    jpeg = await received.jpeg(_PREVIEW)
                    yield events.preview(stream.id, received.frame)
                    yield jpeg
                await asyncio.sleep(_PREVIEW_INTERVAL_S)
            await changed.wait()
