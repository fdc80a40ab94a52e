"""One simulated camera. It sends its frames on schedule, however slow the service is."""

import asyncio
import json
import math
import time
from contextlib import AsyncExitStack
from itertools import count

import av
import httpx
from websockets.exceptions import WebSocketException

from stream_service.errors import InputError
from stream_service.soak.footage import Footage
from stream_service.soak.plan import Plan
from stream_service.soak.planting import PlantedFootage
from stream_service.soak.senders import Channel, FrameSender, Opener
from stream_service.soak.service import Service, StreamLost
from stream_service.soak.sightings import EventTally
from stream_service.soak.tally import StreamTally, Tally
from stream_service.tasks import first_to_end

_CONNECT_S = 60.0


class SimulatedCamera:
    def __init__(self, stream: str, number: int, plan: Plan, whole: Tally) -> None:
        self.stream, self.tally = stream, StreamTally(plan, whole)
        self.lost: str | None = None
        self.events: EventTally | None = None
        self._number, self._plan, self._whole = number, plan, whole
        self._unsent: asyncio.Queue[int] = asyncio.Queue()

    @property
    def is_complete(self) -> bool:
        return self.tally.is_complete and (not self.events or self.events.is_complete)

    async def run(self, service: Service, footage: Footage, open_sender: Opener) -> None:
        """Sends frames until cancelled or lost. Raises InputError if the service cannot do the queries."""
        if isinstance(footage, PlantedFootage) and (query := self._plan.event_query):
            self.events = EventTally(footage, self._number, query, self.tally, self._whole)
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(_CONNECT_S):
                    socket = await stack.enter_async_context(
                        service.socket(self.stream, tracks=self._plan.tracks)
                    )
                    stack.callback(socket.transport.abort)  # a polite close would wait behind unsent frames
                    channel = Channel(
                        service, socket, self.stream, self._number, footage, self._plan.written_queries
                    )
                    sender = await stack.enter_async_context(open_sender(channel))
                # All cameras share one grid, each at its own phase.
                beat = math.ceil(time.monotonic() * self._plan.fps) + self._number / self._plan.streams
                self.tally.origin = beat / self._plan.fps
                await first_to_end(self._read_events(channel, sender), self._keep_time(), self._send(sender))
        except TimeoutError:
            self.lost = f"it did not connect within {_CONNECT_S:g} s"
        except (StreamLost, OSError, WebSocketException, httpx.HTTPError, av.FFmpegError) as error:
            self.lost = str(error) or type(error).__name__

    async def _keep_time(self) -> None:
        """Queues each frame when it is due. Another task sends it, so a full socket does not make it late."""
        for index in count():
            due = self.tally.due(index)
            await asyncio.sleep(due - time.monotonic())
            if self._whole.counts(due):
                self._whole.lateness.record((time.monotonic() - due) * 1e3)
            self._unsent.put_nowait(index)

    async def _send(self, sender: FrameSender) -> None:
        while True:
            index = await self._unsent.get()
            self.tally.sent = index + 1
            await sender.send(index)

    async def _read_events(self, channel: Channel, sender: FrameSender) -> None:
        while True:
            message, now = await channel.socket.recv(), time.monotonic()
            try:
                match event := json.loads(message):
                    case {"type": kind} if kind == ("tracks" if self._plan.tracks else "result"):
                        self.tally.record(event, frame := sender.frame_of(event), now)
                        if self.events:
                            self.events.record(event, frame, now)
                    case {"type": "error", "code": "bad_query" | "model_failed" as code, "message": cause}:
                        raise InputError(code, f"the service cannot do the queries: {cause}")
                    case {"type": "error", "code": "limit_exceeded", "message": cause}:
                        raise StreamLost(cause)
                    case {"type": "error", "code": code}:
                        self._whole.errors[str(code)] += 1
                    case {"type": "status", "state": "offline" | "ended", "reason": cause}:
                        raise StreamLost(cause)  # the frames' numbers would start again
            except (ValueError, LookupError, TypeError):
                raise StreamLost(
                    f"the service sent something that is not an event: {message[:200]!r}"
                ) from None
