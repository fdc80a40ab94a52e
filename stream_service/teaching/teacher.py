"""A node's teaching: each stream's examples, lessons and kept frames."""

from collections.abc import Callable
from functools import partial

from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.limits import Limits
from stream_service.queries.examples import PICTURE, Example, Examples, read_examples
from stream_service.queries.spec import Query
from stream_service.sources.frame import ImageLost, LocalImage
from stream_service.streams.listeners import Answer, LocalListener
from stream_service.streams.stream import Stream
from stream_service.tasks import wait_at_most
from stream_service.teaching.frames import KeptFrames
from stream_service.teaching.lesson import FeaturesOf, Lesson, LessonReport

_SETTLE_S = 30.0
# Recent frames are shared out among the streams. A camera's are decoded, and so far larger than pushed ones.
_RECENT_IN_ALL, _RECENT_OF_A_CAMERA, _RECENT_AT_LEAST = 32, 8, 2


class Teacher(LocalListener):
    """Keeps a lesson for each query that has examples. `on_change` has a stream take up its `lessons`."""

    def __init__(self, features_of: FeaturesOf, on_change: Callable[[Stream], None], limits: Limits) -> None:
        self._features_of, self._on_change, self._limits = features_of, on_change, limits
        self._examples: dict[str, Examples] = {}  # by stream, also of those that are not running
        self._streams: dict[str, Stream] = {}
        self._lessons: dict[str, dict[str, Lesson]] = {}  # by stream and query
        self._frames: dict[str, KeptFrames] = {}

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
        if lesson := self._lessons.get(stream_id, {}).get(query_id):
            await wait_at_most(_SETTLE_S, lesson.settled())

    def has_examples(self, stream_id: str, query: Query) -> bool:
        """Returns whether a query has examples, for this wording or for an earlier one."""
        return bool(query.taught_values and (query.examples or query.id in self._examples.get(stream_id, {})))

    def lessons(self, stream: Stream) -> dict[str, Lesson]:
        """Brings a stream's lessons up to date with its queries, and returns them. Raises InputError."""
        former, lessons = self._lessons.pop(stream.id, {}), {}
        teachable = [] if stream.is_removed else [q for q in stream.config.queries if q.taught_values]
        for query in teachable:
            if query.examples and query.id not in self._examples.get(stream.id, {}):  # in `watch`
                read = read_examples(query.examples, query.prompt or "", self._limits)
                self._examples.setdefault(stream.id, {})[query.id] = read
            given = self._examples.get(stream.id, {}).get(query.id, ())
            if examples := tuple(each for each in given if each.is_for(query.prompt)):
                is_kept = query.id in former and former[query.id].fits(query)
                lessons[query.id] = (
                    former.pop(query.id)
                    if is_kept
                    else Lesson(query, self._features_of, partial(self._on_change, stream))
                )
                lessons[query.id].update(query, examples)
        for lesson in former.values():
            lesson.close()
        if teachable:
            self._streams[stream.id], self._lessons[stream.id] = stream, lessons
            self._frames.setdefault(stream.id, KeptFrames()).keep_only({query.id for query in teachable})
        else:
            self._streams.pop(stream.id, None)
            self._frames.pop(stream.id, None)
        return lessons

    def on_answer(self, answer: Answer) -> None:
        frames, image = self._frames.get(answer.stream.id), answer.received.kept_image
        if frames and image and answer.query.taught_values:
            most = max(_RECENT_IN_ALL // len(self._frames), _RECENT_AT_LEAST)
            if not isinstance(image, LocalImage):
                most = min(most, _RECENT_OF_A_CAMERA)
            frames.note(answer.event, answer.received, image, most)

    def report(self, stream_id: str, query_id: str) -> tuple[LessonReport, list[ResultEvent]]:
        """Returns how well a query is taught, and the results of the frames to label next."""
        lesson = self._lessons.get(stream_id, {}).get(query_id)
        report = lesson.report() if lesson else LessonReport(False, {}, [])
        return report, self._frames_of(stream_id).suggestions(query_id) if report.is_taught else []

    async def frame(
        self, stream_id: str, query_id: str, frame: int | None, is_labelled: bool, track: int | None = None
    ) -> bytes:
        """Returns a kept frame as a JPEG. One that is being labelled is no longer suggested.

        A query that fails, as a refused one does, keeps no frames. Its frame is the stream's newest.
        """
        stream = self._streams.get(stream_id)
        newest = stream.newest if stream and query_id in stream.describe()["errors"] else None
        if newest and frame in (None, newest.frame.index):
            try:
                return await newest.jpeg(PICTURE)
            except ImageLost:
                raise InputError("not_found", "the stream's frame is gone; try again") from None
        jpeg = await (frames := self._frames_of(stream_id)).jpeg(query_id, frame)
        if is_labelled and frame is not None:
            frames.drop_suggestion(query_id, frame)
        return jpeg

    def _frames_of(self, stream_id: str) -> KeptFrames:
        return self._frames.get(stream_id) or KeptFrames()
