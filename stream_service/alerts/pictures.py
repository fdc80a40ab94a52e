"""Chooses an alert's picture: the best of the frames that meet its rule within `picture_wait_s`.

A rule is often first met by the top of a head. The alert goes on without waiting, and only the store holds
back what needs the picture. So a kill costs no message, which then has the snapshot.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from stream_service.alerts.picture_quality import Candidate, best_candidate
from stream_service.alerts.sink import AlertSink
from stream_service.errors import InputError
from stream_service.events import AlertEvent, Observation, PictureFields
from stream_service.queries.spec import Query
from stream_service.sources.frame import FrameImage, ImageLost
from stream_service.sources.threads import in_thread
from stream_service.sources.views import Crop, JpegView
from stream_service.streams.listeners import Sighting
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.tasks import Tasks

log = logging.getLogger(__name__)

_SNAPSHOT = JpegView(longest_side=1920, quality=85)
_STEP_S, _MOST_SAMPLES = 0.2, 16  # the time between two samples doubles whenever there are too many
_GRACE_S = 0.8  # for the answer that is under way when the wait ends, less the time that the first one took
_BACKGROUND_S = 1.0  # the last frame before an alert may already show the thing, so an older one is kept too
_PLACE_FIELDS = ("id", "label", "score", "x", "y", "x_min", "y_min", "x_max", "y_max")


async def _jpeg(image: FrameImage | None) -> bytes | None:
    """Returns an alert's image, or None if its worker has died. The alert then goes without one."""
    with suppress(InputError, ImageLost, MemoryError):
        return await image.jpeg(_SNAPSHOT) if image else None
    return None


class _Sample(NamedTuple):
    """A frame that meets the rule."""

    jpeg: Awaitable[bytes | None]
    fields: PictureFields
    certainty: float | None


class _Background(NamedTuple):
    """A frame that did not meet the rule."""

    moment: float
    scene: str
    image: FrameImage


class Pictures:
    """A node's unfinished choices, and the frames from before each rule was met, which show what changed."""

    def __init__(self, sink: AlertSink) -> None:
        self.sink, self.tasks = sink, Tasks()
        self._choices: dict[str, list[PictureChoice]] = {}  # by stream
        self._backgrounds: dict[str, dict[str, list[_Background]]] = {}  # by stream and query; oldest first
        self._jpegs = WeakValueDictionary[tuple[str, int], asyncio.Future[bytes | None]]()

    def note_unmet(self, stream: Stream, query: Query, received: ReceivedFrame) -> None:
        """Keeps a frame that does not meet its rule, if it is `_BACKGROUND_S` after the last one kept."""
        if query.alert and query.alert.picture_wait_s and not query.each:
            kept = self._backgrounds.setdefault(stream.id, {}).setdefault(query.id, [])
            if not kept or abs(received.frame.moment - kept[-1].moment) >= _BACKGROUND_S:
                received.keep_image()  # a query that is skipped has not kept it
                assert received.kept_image
                kept[:] = [
                    *kept[-1:],
                    _Background(received.frame.moment, received.scene, received.kept_image),
                ]

    def begin(self, stream: Stream, query: Query, alert: AlertEvent, first: ReceivedFrame) -> "PictureChoice":
        kept = self._backgrounds.get(stream.id, {}).get(query.id, ())
        backgrounds = [each.image for each in kept if each.scene == first.scene]
        choice = PictureChoice(self, stream, query, alert, first, backgrounds)
        self._choices.setdefault(stream.id, []).append(choice)
        self.sink.expect_picture(alert["id"])
        return choice

    def jpeg(self, received: ReceivedFrame) -> asyncio.Future[bytes | None]:
        """Encodes a frame once, however many alerts want it. One that is cancelled fails no other."""
        if not (jpeg := self._jpegs.get(key := (received.scene, received.serial))):
            jpeg = self._jpegs[key] = asyncio.ensure_future(_jpeg(received.kept_image))
        return asyncio.shield(jpeg)

    def follow_crossings(self, sighting: Sighting) -> None:
        """Offers each object that has crossed a line to its choice, which outlasts its alert."""
        for choice in self._choices.get(sighting.stream.id, ()):
            if "direction" in choice.alert and choice.alert["query"] == sighting.query.id:
                track = choice.alert["object"]["id"]
                box = next((box for box in sighting.event["value"] if box["id"] == track), None)
                choice.offer(sighting.received, None, box, is_met=box is not None)
                if track not in sighting.alive:
                    choice.finish()

    def follow(self, stream: Stream) -> None:
        """Drops the frames of a stream that has been changed, if it now shows another scene."""
        self._backgrounds.pop(stream.id, None)
        for choice in self._choices.get(stream.id, ()):
            if choice.scene != stream.scene:
                choice.drop_samples()
            if choice.scene != stream.scene or choice.query not in stream.config.queries:
                choice.finish()

    def finish(self, stream_id: str) -> None:
        """Ends the waits of a stream that gives no more frames."""
        self._backgrounds.pop(stream_id, None)
        for choice in self._choices.get(stream_id, ()):
            choice.scene = choice.stream.scene  # an outage begins a new one too, but spoils no sample
            choice.finish()

    def finish_all(self) -> None:
        for stream_id in {*self._choices, *self._backgrounds}:
            self.finish(stream_id)

    def remove(self, choice: "PictureChoice") -> None:
        self._choices[stream_id := choice.stream.id].remove(choice)
        if not self._choices[stream_id]:
            del self._choices[stream_id]


class PictureChoice:
    """The choice of one alert's picture. It is made once the wait is over and the alert is stored.

    The wait ends with the first answer about a frame that is late enough. No task waits for that, since a
    recording reads its next frame only when its stream's tasks have ended.
    """

    def __init__(
        self,
        pictures: Pictures,
        stream: Stream,
        query: Query,
        alert: AlertEvent,
        first: ReceivedFrame,
        backgrounds: Sequence[FrameImage],
    ) -> None:
        assert query.alert
        self.alert, self.query, self.scene = alert, query, first.scene
        self._pictures, self.stream, self._rule, self._backgrounds = (
            pictures,
            stream,
            query.alert,
            backgrounds,
        )
        self._samples: list[_Sample] = []
        self._until = first.frame.moment + self._rule.picture_wait_s
        self._step_s, self._due_at = _STEP_S, -math.inf
        self._unsampled: Callable[[], _Sample] | None = None  # the last frame always counts, due or not
        self._is_waiting, self._is_alert_stored = True, False
        self._storing: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        if not first.frame.can_wait:  # a recording counts only its own time
            wait_s = self._rule.picture_wait_s + max(_GRACE_S - (time.monotonic() - first.frame.received), 0)
            self._timer = asyncio.get_running_loop().call_later(wait_s, self.finish)

    def offer(
        self, received: ReceivedFrame, seen: Observation | None, box: dict[str, Any] | None, *, is_met: bool
    ) -> None:
        """Takes what a frame shows: an answer, the box of the alert's own object, or both."""
        if not self._is_waiting:
            return
        moment = received.frame.moment
        if is_met and moment <= self._until + _GRACE_S and received.scene == self.scene:
            self._unsampled = partial(self._sample, received, seen, box)
            if moment >= self._due_at:
                self._take_sample()
                self._due_at = (moment // self._step_s + 1) * self._step_s  # on a grid, so alerts share JPEGs
        if moment >= self._until:
            self.finish()

    def _take_sample(self) -> None:
        if self._unsampled:
            if len(self._samples) == _MOST_SAMPLES:
                self._samples, self._step_s = self._samples[::2], 2 * self._step_s
            self._samples.append(self._unsampled())
        self._unsampled = None

    def _sample(
        self, received: ReceivedFrame, seen: Observation | None, box: dict[str, Any] | None
    ) -> _Sample:
        places = [box] if box else self._rule.places(seen["value"]) if seen and self.query.locates else []
        places = sorted(places, key=lambda place: place.get("score") or 0, reverse=True)
        certainty = seen and seen["probability"]
        if certainty is None:
            certainty = places[0].get("score") if places else None
        elif self._rule.equals is False:
            certainty = 1 - certainty
        fields: PictureFields = {
            "picture_frame": received.frame.index,
            "picture_pts": received.frame.pts,
            "picture_boxes": [{key: each[key] for key in _PLACE_FIELDS if key in each} for each in places],
        }
        return _Sample(self._pictures.jpeg(received), fields, certainty)

    def drop_samples(self) -> None:
        self._samples, self._backgrounds, self._unsampled = [], [], None

    def finish(self) -> None:
        """Ends the wait."""
        self._is_waiting = False
        self._take_sample()
        if self._timer:
            self._timer.cancel()
        if self._is_alert_stored and not self._storing:
            self._storing = self._pictures.tasks.start(self._store())
            self.stream.add_task(self._storing)

    def note_stored(self) -> None:
        self._is_alert_stored = True
        if not self._is_waiting:
            self.finish()

    def give_up(self) -> None:
        """Chooses none, since the alert was rejected or could not be stored."""
        self.drop_samples()
        self.finish()
        self.note_stored()

    async def _store(self) -> None:
        """Always tells the sink, which holds messages back until then."""
        fields = jpeg = None
        try:
            fields, jpeg = await self._best()
        except Exception:
            log.exception("%s: an alert's picture could not be chosen", self.stream.id)
        self.drop_samples()
        self._pictures.remove(self)
        try:
            await self._pictures.sink.store_picture(self.alert.copy(), fields, jpeg)
        except InputError as error:
            log.warning("%s: an alert keeps its snapshot as its picture: %s", self.stream.id, error)
        else:
            cast(PictureFields, self.alert).update(fields or {})  # for its later events

    async def _best(self) -> tuple[PictureFields | None, bytes | None]:
        """Returns the best sample's fields, and its image unless that is the snapshot."""
        samples = [(sample, jpeg) for sample in self._samples if (jpeg := await sample.jpeg)]
        if not (samples and self.alert["snapshot"]):
            return None, None
        best = 0
        if len(samples) > 1:
            backgrounds = [jpeg for image in self._backgrounds if (jpeg := await _jpeg(image))]
            candidates = [
                Candidate(jpeg, sample.fields["picture_boxes"][: self._rule.min_count], sample.certainty)
                for sample, jpeg in samples
            ]
            best = await in_thread(best_candidate, candidates, backgrounds, self.query.crop or Crop())
        if not self._samples:  # they were dropped meanwhile
            return None, None
        sample, jpeg = samples[best]
        return sample.fields, None if sample.fields["picture_frame"] == self.alert["frame"] else jpeg
