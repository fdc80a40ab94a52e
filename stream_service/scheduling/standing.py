"""The scheduler's record of a query that stands on a stream, and of its run on one frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from engine import Branch
from engine.config import ModelInfo
from engine.request import Pixels
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.refusals import refusal
from stream_service.queries.spec import Query
from stream_service.scheduling.change_gate import GatedAnswer
from stream_service.scheduling.objects import ObjectAnswers, Round
from stream_service.scheduling.window import FrameTile, Window
from stream_service.sources.views import Crop
from stream_service.streams.received import ReceivedFrame
from stream_service.teaching.lesson import Lesson
from stream_service.tracking.stream_tracking import Objects

# A camera at twice `max_fps` must not fall to a third of its rate because a frame came a moment early.
_JITTER_S = 0.005
_WHOLE = Crop()


class Verdict(NamedTuple):
    """Whether a query's newest result said yes or found something."""

    received: ReceivedFrame
    is_yes: bool


@dataclass(eq=False)
class Link:
    """A query's tie to the one that its `when` or `each` names."""

    named: "StandingQuery"
    used: Verdict | None = None  # the verdict on which the query last acted

    def verdict_for(self, received: ReceivedFrame) -> Verdict | None:
        """Returns the verdict that holds for this frame, or None if the query must wait for one.

        It waits for a verdict on this very frame if one is coming. On a live stream one always is, so a
        verdict that has not been used will do there.
        """
        verdict = self.named.verdict
        if verdict is None or verdict.received.scene != received.scene:
            return None
        must_be_fresh = verdict is self.used or received.frame.can_wait
        return None if must_be_fresh and self.named.will_answer(received) else verdict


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
        self.refused_at = -math.inf  # the moment of the frame at which its refusal was last reported
        self.lesson: Lesson | None = None  # if it has examples
        self.when: Link | None = None
        self.each: Link | None = None
        self.verdict: Verdict | None = None  # kept only if it `is_named`
        self.is_named = False  # by another query's `when` or `each`
        self.is_skipping = False
        self.objects = ObjectAnswers(query) if query.each else None
        self.objects_in: Callable[[ReceivedFrame], Objects | None] = lambda _: (
            None
        )  # None until they are known
        self._is_tracked = False
        self._branch: Branch | None = None
        self._keeps_image = query.keeps_image

    @property
    def is_taught(self) -> bool:
        return bool(self.lesson and self.lesson.classifier)

    @property
    def awaits_lesson(self) -> bool:
        return bool(self.lesson and self.lesson.is_loading)

    @property
    def is_tracked(self) -> bool:
        return self._is_tracked

    @is_tracked.setter
    def is_tracked(self, is_tracked: bool) -> None:
        self._is_tracked, self._branch = is_tracked, None

    def branch(self, limits: Limits) -> Branch:
        """Returns what the model is asked. It is built again only when something in it has changed."""
        is_taught = self.is_taught
        if self._branch is None or self._branch.draft != self.draft or self._branch.features != is_taught:
            self._branch = to_branch(self.query, limits, self.draft, is_tracked=self._is_tracked)
            if is_taught:
                self._branch = replace(self._branch, features=True)
        return self._branch

    def refusal(self, info: ModelInfo) -> str | None:
        """Returns why the model cannot answer the query's wording, unless examples answer in its place."""
        cause = refusal(self.query, info)
        return None if cause is None or self.is_taught else cause

    def earlier(self, received: ReceivedFrame) -> list[FrameTile]:
        """Returns the frames that the model is shown before this one."""
        return self.window.before(received.serial, received.frame.moment) if self.window else []

    def wants(self, received: ReceivedFrame) -> bool:
        if self.run or not self._is_due(received) or self.awaits_lesson:
            return False
        if self.when and not ((verdict := self.when.verdict_for(received)) and verdict.is_yes):
            return False
        if not self.each:
            return True
        verdict, objects = self.each.verdict_for(received), self.objects_in(received)
        # With no object in good view there is nothing to ask, and one result for each detection is enough.
        return bool(verdict and objects and (objects.clear or verdict is not self.each.used))

    def will_answer(self, received: ReceivedFrame) -> bool:
        """Returns whether the query is answering this frame, or may yet."""
        if self.run:
            return self.run.received is received
        verdict = self.when.verdict_for(received) if self.when else None
        return self._is_due(received) and not (verdict and not verdict.is_yes)

    def _is_due(self, received: ReceivedFrame) -> bool:
        return received.serial > self.last_serial and received.frame.moment >= self.due_at - _JITTER_S

    def take(self, received: ReceivedFrame) -> None:
        """Notes that the query has had this frame."""
        self.last_serial, self.is_skipping = received.serial, False
        for link in (self.when, self.each):
            if link:
                link.used = link.named.verdict
        if self._keeps_image:
            received.keep_image()
        if self.query.max_fps:
            # Keeping to a schedule holds the rate; starting a new one when late avoids a burst.
            interval, moment = 1 / self.query.max_fps, received.frame.moment
            self.due_at = interval + (moment if moment - self.due_at >= interval else self.due_at)

    def forget_scene(self) -> None:
        """Drops what holds only for the frames before an outage, so that the next frame is answered."""
        self.gated, self.due_at, self.refused_at = None, -math.inf, -math.inf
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
    # What is submitted and unanswered, as a request's id and a place in that. Only a round has several.
    branches: list[tuple[str, int]] = field(default_factory=list)
    round: Round | None = None  # with `each`

    @property
    def has_unsent(self) -> bool:
        return self.round is not None and bool(self.round.unsent)

    @property
    def is_wanted(self) -> bool:
        """False once its query has been changed or removed."""
        return self.standing.run is self
