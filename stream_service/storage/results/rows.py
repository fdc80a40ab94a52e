"""A stored change, and the sums that a chart needs of several."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from enum import IntEnum
from typing import NamedTuple

from stream_service.events import time_as_text

SECOND_US = 10**6
GAP, SKIPPED, OTHER, VISIT = "gap", "skipped", "other", "visit"
COUNT, TEXT = "#", '"'  # what the name of a count's state, or of a text's, starts with

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_ROW_BYTES = 40  # besides its value
_STATE_CHARS = 100
_MOST_TEXT_CHARS = 600  # in the names of one slot's states, since free text may never repeat


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def microseconds_as_text(time: int, zone: tzinfo = UTC) -> str:
    return time_as_text((_EPOCH + time * _MICROSECOND).astimezone(zone))


class Content(IntEnum):
    """What a series holds. Only an answer lasts until the next row."""

    ANSWERS = 0
    CROSSINGS = 1
    VISITS = 2


class Series(NamedTuple):
    """The answers to one wording of a stream's query, the crossings of its line, or its objects' visits."""

    stream: str
    query: str
    kind: str | None
    prompt: str | None
    content: Content = Content.ANSWERS


class ChangeRow(NamedTuple):
    """A change, as the table `changes` holds it."""

    time: int
    pts: float | None = None
    value: str | None = None  # JSON
    probability: float | None = None
    objects: int | None = None  # the count of boxes or points
    mark: str | None = None  # GAP, SKIPPED or VISIT

    @property
    def size(self) -> int:
        """Roughly its bytes in the file."""
        return _ROW_BYTES + len(self.value or "")

    @property
    def state(self) -> str:
        """The name under which a chart sums it: its mark, its count, true, false, or its text's start."""
        if self.mark or self.value is None:
            return self.mark or GAP
        if self.objects is not None:
            return f"{COUNT}{self.objects}"
        if self.value in ("true", "false"):
            return self.value
        text: str = json.loads(self.value) if self.value[0] == '"' else self.value
        return TEXT + text[:_STATE_CHARS]


@dataclass
class ChangeSums:
    """The sums of a run of changes. The state that the last one began is not yet in the durations."""

    first: int
    last: int
    state: str | None = None  # None where nothing is known
    totals: dict[str, list[int]] = field(default_factory=dict)  # by state: microseconds, and times begun

    def add(self, time: int, state: str) -> None:
        """Adds a change that comes after the others."""
        if self.state:
            self.totals[self.state if self.state in self.totals else OTHER][0] += time - self.last
        is_too_many = (
            state not in self.totals
            and state[0] == TEXT
            and (OTHER in self.totals or sum(map(len, self.totals)) > _MOST_TEXT_CHARS)
        )
        self.totals.setdefault(OTHER if is_too_many else state, [0, 0])[1] += 1
        self.last, self.state = time, state
