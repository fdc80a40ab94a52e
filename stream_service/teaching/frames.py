"""The frames of a stream that can still be made examples: recent ones, and those worth labelling next."""

import asyncio
from collections import deque
from typing import NamedTuple

from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.queries.examples import PICTURE
from stream_service.sources.frame import FrameImage, ImageLost, LocalImage
from stream_service.streams.received import ReceivedFrame

_SURE = 0.75  # the probability from which an answer is not doubtful
_MOST_SUGGESTIONS = 4  # of one query
_SUGGESTIONS_APART_S = 10.0
_MOST_RECENT_BYTES = 64 * 2**20  # of pushed images, beyond the newest two


class Suggestion(NamedTuple):
    """A frame whose taught answer was doubtful or unfamiliar."""

    event: ResultEvent
    moment: float
    jpeg: asyncio.Future[bytes]


class KeptFrames:
    """One stream's frames. Their numbers start again with each sender, so only the last one's are kept."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, FrameImage]] = deque()  # with their numbers, oldest first
        self._newest: dict[str, tuple[int, FrameImage]] = {}  # by query
        self._suggestions: dict[str, deque[Suggestion]] = {}  # likewise
        self._serial = self._index = -1  # of the newest frame

    def note(self, event: ResultEvent, received: ReceivedFrame, image: FrameImage, most: int) -> None:
        """Keeps a result's frame, and `most` recent ones in all."""
        index = received.frame.index
        if received.serial > self._serial:
            if index <= self._index:
                self._recent.clear()
                self._suggestions.clear()
            self._serial, self._index = received.serial, index
            self._recent.append((index, image))
            while len(self._recent) > most or (len(self._recent) > 2 and self._is_over_size()):
                self._recent.popleft()
        self._newest[event["query"]] = (index, image)
        if event.get("taught") and _is_doubtful(event):
            kept = self._suggestions.setdefault(event["query"], deque(maxlen=_MOST_SUGGESTIONS))
            if not kept or received.frame.moment - kept[-1].moment >= _SUGGESTIONS_APART_S:
                kept.append(Suggestion(event, received.frame.moment, jpeg := image.jpeg(PICTURE)))
                jpeg.add_done_callback(lambda made: made.cancelled() or made.exception())

    def _is_over_size(self) -> bool:
        pushed = (image for _, image in self._recent if isinstance(image, LocalImage))
        return sum(image.encoded_bytes for image in pushed) > _MOST_RECENT_BYTES

    def keep_only(self, query_ids: set[str]) -> None:
        self._newest = {name: kept for name, kept in self._newest.items() if name in query_ids}
        self._suggestions = {name: kept for name, kept in self._suggestions.items() if name in query_ids}

    def suggestions(self, query_id: str) -> list[ResultEvent]:
        """Returns the results of the frames to label next, newest first."""
        return [suggestion.event for suggestion in reversed(self._suggestions.get(query_id, ()))]

    def drop_suggestion(self, query_id: str, frame: int) -> None:
        kept = self._suggestions.get(query_id, deque())
        for suggestion in [each for each in kept if each.event["frame"] == frame]:
            kept.remove(suggestion)

    async def jpeg(self, query_id: str, frame: int | None) -> bytes:
        """Returns a frame, or without a number that of the query's newest result. Raises InputError."""
        newest = self._newest.get(query_id)
        if frame is None and not newest:
            raise InputError("not_found", "the query has not answered a frame yet; give an image_url")
        suggested = (
            each.jpeg for each in self._suggestions.get(query_id, ()) if each.event["frame"] == frame
        )
        kept = [newest, *self._recent] if newest else self._recent
        recent = (image.jpeg(PICTURE) for index, image in kept if frame in (None, index))
        try:
            if making := next(suggested, None) or next(recent, None):
                return await asyncio.shield(making)
        except ImageLost:
            pass
        raise InputError(
            "not_found", "that frame is no longer kept; try again with a newer one", param="frame"
        )


def _is_doubtful(event: ResultEvent) -> bool:
    probability = event["probability"] or 0.0
    return event["unfamiliar"] or (1 - probability if event["value"] is False else probability) < _SURE
