"""Plants events in each camera's footage.

Cameras with the same motion share one loop, each from its own start. Only the parts with a visitor are
encoded for one camera alone.
"""

import asyncio
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import cv2

from engine.request import Pixels
from stream_service.limits import Limits
from stream_service.soak.footage import (
    JPEG,
    KEYFRAME_EACH,
    MADE_UP_SIZE,
    Footage,
    Size,
    encode,
    read_frames,
    resized,
)
from stream_service.soak.plan import LONGEST_LOOP, Plan
from stream_service.soak.scene import Scene, garden
from stream_service.soak.visitors import drawn_visitors, read_visitors

_MIXED = ("foliage", "rain", "exposure")


class PlantedEvent(NamedTuple):
    frames: range  # its positions in the loop
    is_lasting: bool
    visitor: int
    place: tuple[float, float]  # from 0 to 1, of the room that the frame leaves across and down


class _Part(NamedTuple):
    """Frames that are encoded together: one JPEG, or H.264 from one keyframe to the next."""

    motion: str
    frames: range
    events: tuple[PlantedEvent, ...]


@dataclass(frozen=True)
class PlantedFootage(Footage):
    """One camera's loop."""

    events: list[PlantedEvent]

    def event_at(self, stream: int, index: int) -> tuple[range, bool] | None:
        """Returns the indices of the event that a frame shows, and whether it is a lasting one."""
        position = self.position(stream, index)
        for event in self.events:
            if position in event.frames:
                first = index - event.frames.index(position)
                return range(first, first + len(event.frames)), event.is_lasting
        return None


class Planter:
    """Makes the cameras' footage. A plan always gives the same events, so that runs can be compared."""

    def __init__(
        self, video: Path | None, visitor: Path | None, size: Size | None, plan: Plan, limits: Limits
    ) -> None:
        """Raises InputError."""
        assert plan.events
        self._plan, self._events = plan, plan.events
        period = self._events.event_every * plan.fps
        frames = period * min(round(plan.duration / self._events.event_every), LONGEST_LOOP // period)
        self._length = math.ceil(round(frames) / KEYFRAME_EACH) * KEYFRAME_EACH
        self._periods = round(self._length / period)
        images = read_frames(video, plan.fps, limits) if video else iter([garden(size or MADE_UP_SIZE)])
        self.size, sized = resized(images, size)
        self._scene = Scene(list(map(JPEG.make, sized)), self.size, self._length, plan.fps)
        cutouts = read_visitors(visitor, limits) if visitor else drawn_visitors()
        self._visitors = [self._scaled(cutout) for cutout in cutouts]
        self._encoded: dict[_Part, list[bytes]] = {}

    async def footage(self, streams: int) -> list[Footage]:
        """Returns each camera's footage, and encodes what an earlier call did not."""
        events = [list(self._draw_lots(stream)) for stream in range(streams)]
        loops = [list(self._parts(stream, planted)) for stream, planted in enumerate(events)]
        missing = {part for loop in loops for part in loop} - self._encoded.keys()
        await asyncio.gather(*(asyncio.to_thread(self._encode, part) for part in missing))
        return [
            PlantedFootage(
                [frame for part in loop for frame in self._encoded[part]], self.size, self._plan.fps, planted
            )
            for loop, planted in zip(loops, events, strict=True)
        ]

    def _scaled(self, cutout: Pixels) -> Pixels:
        height, width = cutout.shape[:2]
        scale = min(self._events.visitor_height * self.size[1] / height, self.size[0] / width)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        return cast(Pixels, cv2.resize(cutout, size, interpolation=cv2.INTER_AREA))

    def _draw_lots(self, stream: int) -> Iterator[PlantedEvent]:
        """Yields an event at a random moment of each period. The period's last tenth is left empty."""
        rng, period, share = random.Random(stream), self._length // self._periods, self._events.lasting
        for number in range(self._periods):
            count = stream * self._periods + number
            is_lasting = int((count + 1) * share) > int(count * share)
            visit = min(max(round(self._events.visit_s * self._plan.fps), 1), period // 2)
            length = period // 2 if is_lasting else visit
            first = number * period + rng.randint(0, period - math.ceil(period / 10) - length)
            visitor, place = rng.randrange(len(self._visitors)), (rng.random(), rng.uniform(0.5, 1))
            yield PlantedEvent(range(first, first + length), is_lasting, visitor, place)

    def _parts(self, stream: int, events: list[PlantedEvent]) -> Iterator[_Part]:
        motion = _MIXED[stream % len(_MIXED)] if self._events.motion == "mixed" else self._events.motion
        step = 1 if self._plan.transport == "ws" else KEYFRAME_EACH
        for first in range(0, self._length, step):
            shown = (e for e in events if e.frames.start < first + step and first < e.frames.stop)
            yield _Part(motion, range(first, first + step), tuple(shown))

    def _encode(self, part: _Part) -> None:
        images = (self._scene.draw(n, part.motion, self._visitor_at(n, part)) for n in part.frames)
        self._encoded[part] = encode(images, self.size, self._plan)

    def _visitor_at(self, position: int, part: _Part) -> tuple[Pixels, int, int] | None:
        for event in part.events:
            if position in event.frames:
                cutout, (across, down) = self._visitors[event.visitor], event.place
                left, top = across * (self.size[0] - cutout.shape[1]), down * (self.size[1] - len(cutout))
                return cutout, round(left), round(top)
        return None
