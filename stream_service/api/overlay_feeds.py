"""The live overlays. Each is drawn once for all its viewers, and only while one of them takes pictures."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, NoReturn

from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.overlays.live import Painter, Preview, Sight
from stream_service.sources.threads import in_thread
from stream_service.streams.listeners import StreamSummary
from stream_service.tasks import first_to_end, wait_at_most

# Without a new frame, the answers are looked at this often. The picture is sent again even if they are the
# same, because browsers and FFmpeg show a picture only once the next has begun.
_LOOK_S = 0.25
_IDLE_S = 1.0
_RETRY_S = 0.5


class OverlayFeeds:
    """Starts a stream's feed when a viewer asks for a picture. `summaries` has the running streams."""

    def __init__(self, backend: Backend, summaries: Mapping[str, StreamSummary]) -> None:
        self._backend, self._summaries = backend, summaries
        self._feeds: dict[str, _Feed] = {}

    async def next_picture(self, stream_id: str) -> bytes | None:
        """Returns the next JPEG, or None once the stream is gone. Nothing is queued for a slow viewer."""
        while stream_id in self._summaries:
            if not (feed := self._feeds.get(stream_id)):
                feed = self._feeds[stream_id] = _Feed(self._backend, self._summaries, stream_id)
                feed.task.add_done_callback(lambda _: self._feeds.pop(stream_id))
            if jpeg := await feed.next_picture():
                return jpeg
        return None


class _Feed:
    """Follows one stream's preview, which may come from a replica, and draws on it in a thread."""

    def __init__(self, backend: Backend, summaries: Mapping[str, StreamSummary], stream_id: str) -> None:
        self._backend, self._summaries, self._stream_id = backend, summaries, stream_id
        self._preview: Preview | None = None
        self._changed = asyncio.Event()
        self._next: asyncio.Future[bytes] = asyncio.Future()
        self._asked_at = time.monotonic()
        self.task = asyncio.create_task(first_to_end(self._follow(), self._draw()))

    async def next_picture(self) -> bytes | None:
        """Returns None if the feed has ended meanwhile."""
        self._asked_at, picture = time.monotonic(), self._next
        either: list[asyncio.Future[Any]] = [picture, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return picture.result() if picture.done() else self.task.result()

    async def _follow(self) -> NoReturn:
        arrival = ""  # of the frame whose JPEG comes next
        while True:
            with suppress(InputError):  # its replica is lost, and it may go on on another
                async with aclosing(self._backend.preview(self._stream_id)) as messages:
                    async for message in messages:
                        if isinstance(message, bytes):
                            self._show(Preview(message, datetime.fromisoformat(arrival)))
                        elif message["type"] == "preview":
                            arrival = message["time"]
                        elif message["state"] != "live":
                            self._show(None)
            self._show(None)
            await asyncio.sleep(_RETRY_S)

    def _show(self, preview: Preview | None) -> None:
        self._preview = preview
        self._changed.set()

    async def _draw(self) -> None:
        painter, painted, jpeg = Painter(), None, b""
        while time.monotonic() - self._asked_at < _IDLE_S:
            await wait_at_most(_LOOK_S, self._changed.wait())
            self._changed.clear()
            if (sight := await self._sight()) != painted or not jpeg:
                painted, jpeg = sight, await in_thread(painter.paint, sight)
            self._next.set_result(jpeg)
            self._next = asyncio.Future()

    async def _sight(self) -> Sight | None:
        with suppress(InputError):
            while preview := self._preview:
                summary = self._summaries.get(self._stream_id)
                described = await self._backend.describe(self._stream_id)
                if summary is self._summaries.get(self._stream_id):  # else the answers may be other queries'
                    return Sight.of(preview, summary.config.queries, described) if summary else None
        return None
