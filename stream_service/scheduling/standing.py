"""The scheduler's record of a stream's query, and of its run on one frame."""

import math
from collections import deque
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
from stream_service.scheduling.news import LONGEST_KEPT_S, MOST_KEPT, NewsQueue
from stream_service.scheduling.objects import ObjectAnswers, Round
from stream_service.scheduling.window import FrameTile, Window
from stream_service.sources.views import Crop
from stream_service.streams.received import ReceivedFrame
from stream_service.teaching.lesson import TaughtClassifier
from stream_service.tracking.stream_tracking import Objects

# A camera at twice `max_fps` must not fall to a third of its rate because a frame came a moment early.
_JITTER_S = 0.005
_LONG_WAIT_S = 0.35  # a query that passes over frames for longer may miss a brief event
_SLOW_FPS = 0.5  # a query with a lower `max_fps` gets no news, so that its camera can sleep
_WHOLE = Crop()


class QueryVerdict(NamedTuple):
    """Whether a query's newest result said yes or found something."""

    received: ReceivedFrame
    is_yes: bool
    is_glimpse: bool = False


@dataclass(eq=False)
class Dependency:
    """A query's dependency on the one that its `when` or `each` names."""

    named: "StandingQuery"
    used: QueryVerdict | None = None  # the verdict on which the query last acted
    kept: deque[QueryVerdict] = field(default_factory=lambda: deque(maxlen=MOST_KEPT))  # on frames with news
    _noted: QueryVerdict | None = None

    def keep_verdict(self) -> None:
        """Keeps the named query's new verdict if its frame has news, so that both answer the same frame."""
        verdict = self.named.verdict
        if verdict and verdict is not self._noted and verdict.received.has_news:
            self.kept.append(verdict)
        self._noted = verdict

    def verdict_for(self, received: ReceivedFrame) -> QueryVerdict | None:
        """Returns the verdict that holds for this frame, or None if the query must wait for one.

        If the named query is about to answer this frame, the query waits for that. On a live stream it would
        wait for ever, so there it takes an earlier verdict that it has not used yet.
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
        self.run: QueryRun | None = None
        self.last_serial = -1  # of the last frame that it took
        self.due_at = -math.inf  # the moment from which `max_fps` allows another frame
        self.draft: tuple[int, ...] = ()  # its last answer's tokens
        self.gated: GatedAnswer | None = None  # its last answer, while the change gate is on
        self.refused_at = -math.inf  # the moment of the frame at which its refusal was last reported
        self.taught: TaughtClassifier | None = None  # if it has examples
        self.when: Dependency | None = None
        self.each: Dependency | None = None
        self.verdict: QueryVerdict | None = None  # kept only if it `is_named`
        self.is_named = False  # by another query's `when` or `each`
        self.is_skipping = False
        self.objects = ObjectAnswers(query) if query.each else None
        # With `each`, it gives the objects in a frame, or None until they are known.
        self.objects_in: Callable[[ReceivedFrame], Objects | None] = lambda _: None
        self.is_tracked = False
        self.news: NewsQueue | None = None  # while its crop has a lookout
        self.is_glimpse = False  # of the last frame that it took; see `NewsQueue.take`
        self.skipped_serial = -1  # of the last frame for which its `when` said no
        self._waiting_since: float | None = None  # the moment of the first due frame that it has not taken
        self._branch: Branch | None = None
        self._built_for: object = None
        self._keeps_image = query.keeps_image

    @property
    def is_taught(self) -> bool:
        return bool(self.taught and self.taught.classifier)

    @property
    def awaits_examples(self) -> bool:
        return bool(self.taught and self.taught.is_loading)

    def branch(self, limits: Limits) -> Branch:
        """Returns what the model is asked. It is built again only when something in it has changed."""
        if self._branch is None or self._built_for != (self.draft, self.is_tracked, self.is_taught):
            self._built_for = (self.draft, self.is_tracked, self.is_taught)
            branch = to_branch(self.query, limits, self.draft, is_tracked=self.is_tracked)
            self._branch = replace(branch, features=True) if self.is_taught else branch
        return self._branch

    def refusal(self, info: ModelInfo) -> str | None:
        """Returns why the model cannot answer the query's wording, unless examples answer in its place."""
        cause = refusal(self.query, info)
        return None if cause is None or self.is_taught else cause

    def earlier(self, received: ReceivedFrame) -> list[FrameTile]:
        """Returns the frames that the model is shown before this one."""
        return self.window.before(received.serial, received.frame.moment) if self.window else []

    @property
    def takes_kept_frames(self) -> bool:
        """Tracks, `each` and windows go forward with the stream, so they stay on its newest frame."""
        return not (self.is_tracked or self.objects or self.window)

    @property
    def looks_for_news(self) -> bool:
        return self.takes_kept_frames and not self.when and (self.query.max_fps or math.inf) >= _SLOW_FPS

    @property
    def has_news(self) -> bool:
        """Whether a frame with news waits for it."""
        return bool(self.news or (self.when and self.when.kept))

    def has_waited_long(self, newest: ReceivedFrame) -> bool:
        """Notes the stream's newest frame, and returns whether many due ones have gone by untaken."""
        if not self._is_due(newest):
            return False
        if self._waiting_since is None:
            self._waiting_since = newest.frame.moment
        return newest.frame.moment - self._waiting_since > _LONG_WAIT_S

    def next_frame(self, newest: ReceivedFrame) -> ReceivedFrame | None:
        """Returns the frame that it would take now: the oldest kept one, or else the newest."""
        if self.has_news and not (self.run or self.awaits_examples):
            if verdict := self.kept_verdict(newest):
                return verdict.received if verdict.is_yes else None
            if self.news and (kept := self.news.first(self._earliest(newest))):
                return kept
        return newest if self.wants(newest) else None

    def kept_verdict(self, newest: ReceivedFrame) -> QueryVerdict | None:
        """Returns the oldest kept verdict of its `when` that it can act on, and drops those before it."""
        while self.when and self.when.kept:
            received = (verdict := self.when.kept[0]).received
            is_in_order = received.serial > self.last_serial and received.serial >= self.skipped_serial
            is_due = not verdict.is_yes or received.frame.moment >= self._earliest(newest)
            if is_in_order and is_due and received.scene == newest.scene and not received.is_bad:
                return verdict
            self.when.kept.popleft()
        return None

    def save_turn_for_newest(self) -> None:
        """Drops the kept frames if answering one could use up the turn that `max_fps` gives the newest."""
        if self.query.max_fps and self.news:
            self.news.first(since=math.inf)
        if self.query.max_fps and self.when:
            self.when.kept.clear()

    def _earliest(self, newest: ReceivedFrame) -> float:
        return max(self.due_at - _JITTER_S, newest.frame.moment - LONGEST_KEPT_S)

    def _is_on_older_news(self, received: ReceivedFrame) -> bool:
        """Whether its verdict on an earlier frame with news is yet to come."""
        taken = self.run.received if self.run else None
        if self.has_news or (taken and taken.has_news and taken is not received):
            return True
        return bool(self.when and self.takes_kept_frames and self.when.named._is_on_older_news(received))

    def wants(self, received: ReceivedFrame) -> bool:
        if self.run or not self._is_due(received) or self.awaits_examples:
            return False
        if self.when and self.takes_kept_frames and self.when.named._is_on_older_news(received):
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
        self.is_skipping = False
        for link in (self.when, self.each):
            if link:
                link.used = link.named.verdict
        self.move_to(received)
        if self._keeps_image:
            received.keep_image()
        if self.query.max_fps:
            # Keeping to a schedule holds the rate; starting a new one when late avoids a burst.
            interval, moment = 1 / self.query.max_fps, received.frame.moment
            self.due_at = interval + (moment if moment - self.due_at >= interval else self.due_at)

    def move_to(self, received: ReceivedFrame) -> None:
        """Notes that the query is done with waiting for this frame and all before it."""
        self.last_serial, self._waiting_since = received.serial, None
        self.is_glimpse = self.news is not None and self.news.take(received)
        while self.when and self.when.kept and self.when.kept[0].received.serial <= received.serial:
            self.when.used = self.when.kept.popleft()
            self.is_glimpse = self.when.used.is_glimpse

    def forget_scene(self) -> None:
        """Drops what holds only for the frames before an outage, so that the next frame is answered."""
        self.gated, self.due_at, self.refused_at = None, -math.inf, -math.inf
        self._waiting_since = None
        if self.window:
            self.window.clear()


@dataclass(eq=False)
class QueryRun:
    """One query on one frame."""

    standing: StandingQuery
    received: ReceivedFrame
    frames: list[int] = field(default_factory=list)  # the numbers of the frames that the model is shown
    thumbnails: list[Pixels] | None = None  # of those frames, for the change gate
    preprocess_ms: float = 0.0
    # What is submitted and unanswered, as a request's id and a place in that. Only a round has several.
    branches: list[tuple[str, int]] = field(default_factory=list)
    round: Round | None = None  # with `each`
    is_news: bool = False

    @property
    def has_unsent(self) -> bool:
        return self.round is not None and bool(self.round.unsent)

    @property
    def is_wanted(self) -> bool:
        """False once its query has been changed or removed."""
        return self.standing.run is self
