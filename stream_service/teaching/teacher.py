"""A node's teaching: each stream's examples, classifiers and kept frames."""

from collections.abc import Callable
from functools import partial

from engine import Result
from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.limits import Limits
from stream_service.queries.examples import PICTURE, Example, Examples, read_examples
from stream_service.queries.spec import Query
from stream_service.sources.frame import ImageLost, LocalImage
from stream_service.sources.mask import Mask
from stream_service.streams.listeners import LocalListener, LocalResult
from stream_service.streams.stream import Stream
from stream_service.tasks import wait_at_most
from stream_service.teaching.frames import KeptFrames, masked_jpeg
from stream_service.teaching.lesson import LessonReport, ReadExample, TaughtClassifier

_SETTLE_S = 30.0
# Recent frames are shared out among the streams. A camera's are decoded, and so far larger than pushed ones.
_RECENT_IN_ALL, _RECENT_OF_A_CAMERA, _RECENT_AT_LEAST = 32, 8, 2


class Teacher(LocalListener):
    """Keeps a classifier for each query that has examples. `on_change` says that a stream's have changed."""

    def __init__(
        self, read_example: ReadExample, on_change: Callable[[Stream], None], limits: Limits
    ) -> None:
        self._read_example, self._on_change, self._limits = read_example, on_change, limits
        self._examples: dict[str, Examples] = {}  # by stream, also of those that are not running
        self._streams: dict[str, Stream] = {}
        self._classifiers: dict[str, dict[str, TaughtClassifier]] = {}  # by stream and query
        self._frames: dict[str, KeptFrames] = {}
        self._masks: dict[str, Mask] = {}  # under which those frames were kept, and the examples read

    def adopt(self, stream_id: str, examples: Examples) -> None:
        """Replaces all of a stream's examples."""
        self._examples[stream_id] = examples
        if not examples:
            del self._examples[stream_id]
        if stream := self._streams.get(stream_id):
            self._on_change(stream)

    async def teach(self, stream_id: str, query_id: str, examples: tuple[Example, ...]) -> None:
        """Replaces one query's examples, and waits a while for them to be in use."""
        merged = self._examples.get(stream_id, {}) | {query_id: examples}
        self.adopt(stream_id, {name: each for name, each in merged.items() if each})
        if taught := self._classifiers.get(stream_id, {}).get(query_id):
            await wait_at_most(_SETTLE_S, taught.settled())

    def has_examples(self, stream_id: str, query: Query) -> bool:
        """Returns whether a query has examples, for this wording or for an earlier one."""
        return bool(query.taught_values and (query.examples or query.id in self._examples.get(stream_id, {})))

    def classifiers(self, stream: Stream) -> dict[str, TaughtClassifier]:
        """Brings a stream's classifiers up to date with its queries, and returns them. Raises InputError."""
        former, classifiers = self._classifiers.pop(stream.id, {}), {}
        teachable = [] if stream.is_removed else [q for q in stream.config.queries if q.taught_values]
        mask = stream.config.mask
        if has_new_mask := self._masks.pop(stream.id, mask) != mask:
            del self._frames[stream.id]
        read_example = partial(self._read_masked, stream)
        for query in teachable:
            if query.examples and query.id not in self._examples.get(stream.id, {}):  # in `watch`
                read = read_examples(query.examples, query.prompt or "", self._limits)
                self._examples.setdefault(stream.id, {})[query.id] = read
            given = self._examples.get(stream.id, {}).get(query.id, ())
            if examples := tuple(each for each in given if each.is_for(query.prompt)):
                is_kept = query.id in former and former[query.id].fits(query) and not has_new_mask
                classifiers[query.id] = (
                    former.pop(query.id)
                    if is_kept
                    else TaughtClassifier(query, read_example, partial(self._on_change, stream))
                )
                classifiers[query.id].update(query, examples)
        for taught in former.values():
            taught.close()
        if teachable:
            self._streams[stream.id], self._classifiers[stream.id] = stream, classifiers
            self._masks[stream.id] = mask
            self._frames.setdefault(stream.id, KeptFrames()).keep_only({query.id for query in teachable})
        else:
            self._streams.pop(stream.id, None)
            self._frames.pop(stream.id, None)
        return classifiers

    async def _read_masked(self, stream: Stream, query: Query, jpeg: bytes) -> Result:
        """Reads an example under the stream's mask. An object's crop has no known place in the frame."""
        return await self._read_example(
            query, await masked_jpeg(jpeg, () if query.each else stream.config.mask)
        )

    def on_answer(self, answer: LocalResult) -> None:
        frames, image = self._frames.get(answer.stream.id), answer.received.kept_image
        if frames and image and answer.query.taught_values:
            most = max(_RECENT_IN_ALL // len(self._frames), _RECENT_AT_LEAST)
            if not isinstance(image, LocalImage):
                most = min(most, _RECENT_OF_A_CAMERA)
            frames.note(answer, image, most)

    def report(self, stream_id: str, query_id: str) -> tuple[LessonReport, list[ResultEvent]]:
        """Returns how well a query is taught, and the results of the frames to label next."""
        taught = self._classifiers.get(stream_id, {}).get(query_id)
        report = taught.report() if taught else LessonReport(False, {}, [])
        return report, self._frames_of(stream_id).suggestions(query_id) if report.is_taught else []

    async def frame(
        self, stream_id: str, query_id: str, frame: int | None, is_labelled: bool, track: int | None = None
    ) -> bytes:
        """Returns a kept frame, or for a query with `each` one object's crop of it, as a JPEG.

        What is being labelled is no longer suggested. A query that fails, as a refused one does, keeps no
        frames, so its frame is the stream's newest.
        """
        stream = self._streams.get(stream_id)
        query = next((q for q in stream.config.queries if q.id == query_id), None) if stream else None
        if query and bool(query.each) != (track is not None):
            cause = "needs `object`, the id of the object" if query.each else "has no `each`, so no objects"
            raise InputError("bad_request", f"this query {cause}", param="object")
        is_failing = stream and track is None and query_id in stream.describe()["errors"]
        newest = stream.newest if stream and is_failing else None
        if newest and frame in (None, newest.frame.index):
            try:
                return await newest.jpeg(PICTURE)
            except ImageLost:
                raise InputError("not_found", "the stream's frame is gone; try again") from None
        jpeg = await (frames := self._frames_of(stream_id)).jpeg(query_id, frame, track)
        if is_labelled:
            frames.drop_suggestion(query_id, frame, track)
        return jpeg

    def _frames_of(self, stream_id: str) -> KeptFrames:
        return self._frames.get(stream_id) or KeptFrames()
