"""What the monitor keeps of each rule and of each alert."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_service.alerts.gaps import Gap
from stream_service.alerts.timer import SLACK_S, RuleTimer
from stream_service.alerts.verifier import Candidate
from stream_service.events import AlertEvent, Observation, OpenAlert, now_as_text
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.storage.alerts import PendingAlert


class Subject(NamedTuple):
    """What an alert is about. Each subject has at most one open alert."""

    query: str
    track: int | None = None  # for a query with `each`

    @classmethod
    def of(cls, alert: AlertEvent) -> "Subject":
        return cls(alert["query"], alert["object"]["id"] if "object" in alert else None)


@dataclass(eq=False)
class WatchedRule:
    query: Query
    rule: Rule
    timers: dict[int | None, RuleTimer] = field(default_factory=dict)  # by track


@dataclass(eq=False)
class Alert:
    """An open alert. While its rule stays met it may also be a pending or a rejected one."""

    event: AlertEvent  # its start
    last_sight: Observation | str  # the last that met its rule, or only a time if another run had that
    gap: Gap = field(default_factory=Gap)
    candidate: Candidate | None = None  # if it had to wait for a verifier
    asked_at: float = -math.inf  # the moment of the last frame that the verifier was asked about
    confirmed_at: float = -math.inf  # and of the last for which it did not say no
    is_asked_again: bool = False  # right now

    @classmethod
    def inherited(cls, alert: OpenAlert) -> "Alert":
        since = alert.unseen_since or now_as_text()
        candidate = Candidate(alert.event) if isinstance(alert, PendingAlert) else None
        return cls(alert.event, since, Gap(since, since, is_since_sight=True), candidate=candidate)

    @property
    def is_pending(self) -> bool:
        return self.candidate is not None and self.candidate.is_pending

    @property
    def is_rejected(self) -> bool:
        return self.candidate is not None and self.candidate.is_rejected

    def is_due(self, rule: Rule, moment: float) -> bool:
        """Returns whether the verifier is to be asked again. It gets one question at a time."""
        if not rule.verify:
            return self.is_rejected
        is_recent = 0 <= moment - self.asked_at < rule.verify.retry_s - SLACK_S
        return not (self.is_pending or self.is_asked_again or is_recent)

    def fits(self, watched: WatchedRule) -> bool:
        """Returns whether it can go on under this rule. Tracks, and so their alerts, end with their run."""
        query, event = watched.query, self.event
        if "object" in event and isinstance(self.last_sight, str):
            return False
        is_alike = ("object" in event) == bool(query.each) and not watched.rule.crossing
        return is_alike and (event["kind"], event["prompt"]) == (query.kind, query.prompt)
