"""The frames of a stream that can still be made examples: recent ones, and those worth labelling next."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.queries.examples import PICTURE
from stream_service.sources.frame import FrameImage, ImageLost, LocalImage
from stream_service.sources.images import stored_image
from stream_service.sources.mask import Mask
from stream_service.sources.views import Crop
from stream_service.streams.listeners import LocalResult

EDGES = ("x_min", "y_min", "x_max", "y_max")

_MARGIN = 0.1  # around an object's box, as a share of its width and height
_SURE = 0.75  # the probability from which an answer is not doubtful
_MOST_SUGGESTIONS = 4  # of one query
_SUGGESTIONS_APART_S = 10.0
_MOST_RECENT_BYTES = 64 * 2**20  # of pushed images, beyond the newest two

Boxes = dict[int, Mapping[str, Any]]  # by track


class _KeptFrame(NamedTuple):
    number: int
    image: FrameImage
    boxes: Boxes


class _Suggestion(NamedTuple):
    """A frame, or an object in it, whose taught answer was doubtful or unfamiliar."""

    event: ResultEvent  # for an object, with that object's answer, and its track as `object`
    moment: float
    jpeg: asyncio.Future[bytes]
    boxes: Boxes


class KeptFrames:
    """One stream's frames. Their numbers start again with each sender, so only the last one's are kept."""

    def __init__(self) -> None:
        self._recent: deque[_KeptFrame] = deque()  # oldest first
        self._newest: dict[str, _KeptFrame] = {}  # by query
        self._suggestions: dict[str, deque[_Suggestion]] = defaultdict(
            partial(deque, maxlen=_MOST_SUGGESTIONS)
        )
        self._serial = -1  # of the newest frame

    def note(self, answer: LocalResult, image: FrameImage, most: int) -> None:
        """Keeps a result's frame, and `most` recent ones in all."""
        event, received = answer.event, answer.received
        objects = event["value"] if answer.query.each else []
        kept = _KeptFrame(received.frame.index, image, {found["id"]: found for found in objects})
        self._newest[event["query"]] = kept
        if received.serial > self._serial:
            if self._recent and kept.number <= self._recent[-1].number:
                self._recent.clear()
                self._suggestions.clear()
            self._serial = received.serial
            self._recent.append(kept)
            while len(self._recent) > most or (len(self._recent) > 2 and self._is_over_size()):
                self._recent.popleft()
        elif objects:  # another query has answered this frame, or a later one, first
            for same in (each for each in self._recent if each.number == kept.number):
                same.boxes.update(kept.boxes)
        if event.get("taught"):
            asked = [
                event | each | {"object": each["id"]} for each in objects if each["frame"] == kept.number
            ]
            for each in filter(_is_doubtful, asked if answer.query.each else [event]):
                self._suggest(cast(ResultEvent, each), received.frame.moment, kept)

    def _suggest(self, event: ResultEvent, moment: float, frame: _KeptFrame) -> None:
        kept = self._suggestions[event["query"]]
        if not kept or moment - kept[-1].moment >= _SUGGESTIONS_APART_S:
            kept.append(_Suggestion(event, moment, jpeg := frame.image.jpeg(PICTURE), frame.boxes))
            jpeg.add_done_callback(lambda made: made.cancelled() or made.exception())

    def _is_over_size(self) -> bool:
        pushed = (each.image for each in self._recent if isinstance(each.image, LocalImage))
        return sum(image.encoded_bytes for image in pushed) > _MOST_RECENT_BYTES

    def keep_only(self, query_ids: set[str]) -> None:
        for by_query in (self._newest, self._suggestions):
            for name in by_query.keys() - query_ids:
                del by_query[name]

    def suggestions(self, query_id: str) -> list[ResultEvent]:
        """Returns the results of the frames to label next, newest first."""
        return [suggestion.event for suggestion in reversed(self._suggestions[query_id])]

    def drop_suggestion(self, query_id: str, frame: int | None, track: int | None) -> None:
        kept = self._suggestions[query_id]
        for each in list(kept):
            if (each.event["frame"], each.event.get("object")) == (frame, track):
                kept.remove(each)

    async def jpeg(self, query_id: str, frame: int | None, track: int | None) -> bytes:
        """Returns a frame, or one object's crop of it. Raises InputError.

        Without a number, the frame is that of the query's newest result.
        """
        making, boxes = self._find(query_id, frame)
        try:
            whole = await asyncio.shield(making)
        except ImageLost:
            raise _gone() from None
        if track is None:
            return whole
        if track not in boxes:
            raise InputError("not_found", f"that frame shows no object {track}", param="object")
        return await object_jpeg(whole, boxes[track])

    def _find(self, query_id: str, frame: int | None) -> tuple[asyncio.Future[bytes], Boxes]:
        newest = self._newest.get(query_id)
        if frame is None and not newest:
            raise InputError("not_found", "the query has not answered a frame yet; give an image_url")
        for suggestion in self._suggestions.get(query_id, ()):
            if suggestion.event["frame"] == frame:
                return suggestion.jpeg, suggestion.boxes
        for kept in (newest, *self._recent):
            if kept and frame in (None, kept.number):
                return kept.image.jpeg(PICTURE), kept.boxes
        raise _gone()


def crop_around(box: Mapping[str, Any]) -> Crop:
    """Returns the part of a frame that a query with `each` sees of an object."""
    across, down = (max(_MARGIN * (box[f"{axis}_max"] - box[f"{axis}_min"]), 1e-4) for axis in "xy")
    edges = (box["x_min"] - across, box["y_min"] - down, box["x_max"] + across, box["y_max"] + down)
    return Crop(**{name: min(max(edge, 0), 1) for name, edge in zip(EDGES, edges, strict=True)})


async def object_jpeg(frame: bytes, box: Mapping[str, Any]) -> bytes:
    """Cuts an object's example out of a frame's JPEG."""
    return await stored_image(frame, (), crop_around(box)).jpeg(PICTURE)


async def masked_jpeg(frame: bytes, mask: Mask) -> bytes:
    """Returns a stored frame's JPEG with its stream's mask painted on it."""
    return await stored_image(frame, mask).jpeg(PICTURE) if mask else frame


def _gone() -> InputError:
    return InputError("not_found", "that frame is no longer kept; try again with a newer one", param="frame")


def _is_doubtful(answer: Mapping[str, Any]) -> bool:
    probability = answer["probability"] or 0.0
    share = 1 - probability if answer["value"] is False else probability
    return bool(answer.get("unfamiliar")) or share < _SURE
