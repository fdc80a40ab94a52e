"""The scheduler's record of a query that stands on a stream, and of its run on one frame."""

import math
from dataclasses import dataclass, field, replace

from engine import Branch, Result, YesNo
from engine.request import Pixels
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.spec import Query
from stream_service.scheduling.change_gate import GatedAnswer
from stream_service.scheduling.window import FrameTile, Window
from stream_service.sources.views import Crop
from stream_service.streams.received import ReceivedFrame

# A camera at twice `max_fps` must not fall to a third of its rate because a frame came a moment early.
_JITTER_S = 0.005
_WHOLE = Crop()
# Yes and no together get 0.2 or more from the default model for a yes/no question, and about 0.01 for others.
_LEAST_ANSWER_MASS = 0.1
_NOT_YES_OR_NO = (
    "The model would not answer this with yes or no, so its answers mean little. "
    'Ask a question such as "Is there a cat in this image?", or use another kind of query.'
)


class StandingQuery:
    """A query on a stream. It is the scheduler's unit, and has at most one run at a time."""

    def __init__(self, query: Query) -> None:
        frames = query.frames or 1
        self.query = query
        self.crop = query.crop or _WHOLE
        self.window = Window(frames, query.span_s or frames - 1) if frames > 1 else None
        self.run: Run | None = None
        self.last_serial = -1  # of the last frame that it took
        self.due_at = -math.inf  # the moment from which `max_fps` allows another frame
        self.draft: tuple[int, ...] = ()  # its last answer's tokens
        self.gated: GatedAnswer | None = None  # its last answer, while the change gate is on
        self.warning: str | None = None  # goes with each of its results
        self._has_answered = False
        self._branch: Branch | None = None

    def branch(self, limits: Limits) -> Branch:
        """Returns what the model is asked. It is built again only when the draft has changed."""
        if self._branch is None or self._branch.draft != self.draft:
            self._branch = to_branch(self.query, limits, self.draft)
            if not self._has_answered and isinstance(self._branch.constraint, YesNo):
                self._branch = replace(self._branch, constraint=YesNo(measure=True))
        return self._branch

    def note_answer(self, result: Result) -> bool:
        """Keeps an answer as the next one's draft, and returns whether it has given the query a warning."""
        self.draft = result.tokens
        if self._has_answered:
            return False
        self._has_answered, self._branch = True, None
        if result.answer_mass is not None and result.answer_mass < _LEAST_ANSWER_MASS:
            self.warning = _NOT_YES_OR_NO
        return self.warning is not None

    def earlier(self, received: ReceivedFrame) -> list[FrameTile]:
        """Returns the frames that the model is shown before this one."""
        return self.window.before(received.serial, received.frame.moment) if self.window else []

    def wants(self, received: ReceivedFrame) -> bool:
        is_due = received.frame.moment >= self.due_at - _JITTER_S
        return self.run is None and received.serial > self.last_serial and is_due

    def take(self, received: ReceivedFrame) -> None:
        """Notes that the query has had this frame."""
        self.last_serial = received.serial
        if self.query.keeps_image:
            received.keep_image()
        if self.query.max_fps:
            # Keeping to a schedule holds the rate; starting a new one when late avoids a burst.
            interval, moment = 1 / self.query.max_fps, received.frame.moment
            self.due_at = interval + (moment if moment - self.due_at >= interval else self.due_at)

    def forget_scene(self) -> None:
        self.gated = None
        if self.window:
            self.window.clear()


@dataclass(eq=False)
class Run:
    """One query on one frame."""

    standing: StandingQuery
    received: ReceivedFrame
    frames: list[int] = field(default_factory=list)  # the numbers of the frames that the model is shown
    thumbnails: list[Pixels] | None = None  # of those frames, for the change gate
    preprocess_ms: float = 0.0
    branch: tuple[str, int] | None = None  # its request's id and its place in that, once it is submitted

    @property
    def is_wanted(self) -> bool:
        """False once its query has been changed or removed."""
        return self.standing.run is self
