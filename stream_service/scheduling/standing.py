"""The scheduler's record of a query that stands on a stream, and of its run on one frame."""

import math
from dataclasses import dataclass, field

from engine import Branch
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
        self._branch: Branch | None = None

    def branch(self, limits: Limits) -> Branch:
        """Returns what the model is asked. It is built again only when the draft has changed."""
        if self._branch is None or self._branch.draft != self.draft:
            self._branch = to_branch(self.query, limits, self.draft)
        return self._branch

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
