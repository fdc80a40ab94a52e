"""A stream's pictures, for people. Nothing is encoded until someone looks, and then once for all."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from stream_service.errors import InputError
from stream_service.sources.frame import PictureLost
from stream_service.sources.views import JpegView
from stream_service.streams import events
from stream_service.streams.events import Event
from stream_service.streams.stream import Arrival, Stream

_PREVIEW = JpegView(longest_side=960, quality=75)
_PREVIEW_INTERVAL_S = 1 / 15


async def _jpeg(arrival: Arrival, view: JpegView) -> bytes:
    if view not in arrival.jpegs:
        arrival.jpegs[view] = arrival.frame.picture.jpeg(view)
    return await asyncio.shield(arrival.jpegs[view])  # one viewer's leaving must not fail the others


async def snapshot(stream: Stream) -> tuple[Event, bytes]:
    """Raises InputError rather than pass an old picture off as new."""
    reason = stream.reason
    if stream.state == "live" and (arrival := stream.newest):
        try:
            return events.preview(stream.id, arrival.frame), await _jpeg(arrival, JpegView())
        except (InputError, PictureLost) as error:
            reason = str(error)
    message = f"the stream {stream.id!r} is {stream.state}: {reason or 'its newest frame cannot be read'}"
    raise InputError("offline", message)


async def preview(stream: Stream) -> AsyncGenerator[Event | bytes, None]:
    """`status` events, and `preview` events each followed by its JPEG. A slow viewer gets fewer."""
    changed, told, shown = asyncio.Event(), None, -1
    stream.watchers.add(changed)
    try:
        while True:
            changed.clear()
            removed = stream.removed
            if told != (stream.state, stream.reason):
                told = (stream.state, stream.reason)
                yield events.status(stream.id, *told)
            if removed:
                return
            if stream.state == "live" and (arrival := stream.newest) and arrival.serial != shown:
                shown = arrival.serial
                with suppress(InputError, PictureLost):
                    jpeg = await _jpeg(arrival, _PREVIEW)
                    yield events.preview(stream.id, arrival.frame)
                    yield jpeg
                await asyncio.sleep(_PREVIEW_INTERVAL_S)
            await changed.wait()
    finally:
        stream.watchers.remove(changed)
