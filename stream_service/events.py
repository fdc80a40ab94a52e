"""The types of a stream's events, which are the same on a socket, in `watch` and in the Python client."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

State = Literal["connecting", "live", "offline", "ended"]
Direction = Literal["in", "out"]
Problem = Literal["offline", "model", "unfamiliar"]
Counts = dict[Direction, int]  # of a line's crossings


class StatusEvent(TypedDict):
    """A stream's state has changed."""

    type: Literal["status"]
    stream: str
    state: State
    reason: str | None


class TokenEvent(TypedDict):
    """More text of an answer that is still being written."""

    type: Literal["token"]
    stream: str
    query: str
    frame: int
    text: str


class FrameFields(TypedDict):
    """The fields that say which frame an event is about."""

    frame: int
    pts: float | None
    time: str
    rtp_timestamp: NotRequired[int]


class Observation(FrameFields):
    """What a rule judges: a result, or the answer about one tracked object."""

    stream: str
    query: str
    kind: str
    prompt: str | None
    value: Any
    probability: float | None


class ResultEvent(Observation):
    """One query's answer for one frame."""

    type: Literal["result"]
    model: NotRequired[str]  # the name of the query's model
    asked: NotRequired[str]  # the text that the model got, where that is not `prompt`
    frames: NotRequired[list[int]]
    probabilities: NotRequired[dict[str, float]]
    finish: Literal["stop", "length", "skipped"]
    reused: bool
    work: dict[str, int] | None
    latency_ms: dict[str, float]
    taught: NotRequired[bool]  # the answer comes from the query's examples
    untaught: NotRequired[dict[str, Any]]  # the `value` and `probability` that the model alone gave
    unfamiliar: NotRequired[bool]  # the image is unlike all the examples
    warning: NotRequired[str]  # why the query's examples are not used


class TracksEvent(FrameFields):
    """Where a query's objects are in one frame."""

    type: Literal["tracks"]
    stream: str
    query: str
    value: list[dict[str, Any]]  # boxes, each with an `id`
    counts: NotRequired[Counts]
    alerting: NotRequired[list[int]]  # the ids of the objects that meet a rule, if any do
    detected_frame: int | None  # the last frame that the detector answered
    latency_ms: dict[str, float]


class CrossingEvent(FrameFields):
    """An object has crossed its query's line."""

    type: Literal["crossing"]
    stream: str
    query: str
    id: int
    direction: Direction
    counts: Counts  # including this crossing


class VisitEvent(TypedDict):
    """An object has left its query's zone or the view, or can be followed no further."""

    type: Literal["visit"]
    stream: str
    query: str
    prompt: str | None
    id: int
    entered: str
    left: str  # the time of the last frame in which it was seen inside
    seconds: float
    entered_pts: NotRequired[float]  # if the frames have a `pts`
    left_pts: NotRequired[float]


class PictureFields(TypedDict, total=False):
    """What an alert has once its picture is chosen."""

    picture_frame: int
    picture_pts: float | None
    picture_boxes: list[dict[str, Any]]  # the boxes or points in it that the alert is about


class AlertEvent(PictureFields):
    """An alert has started or ended. Both of its events have the same `id`."""

    type: Literal["alert"]
    stream: str
    id: str
    query: str
    kind: str
    prompt: str | None
    state: Literal["started", "ended"]
    frame: int | None
    pts: float | None
    time: str
    value: Any
    probability: float | None
    description: str | None
    snapshot: str | None
    reason: NotRequired[Literal["gap", "verifier"] | None]  # set if a gap or the verifier ended it
    object: NotRequired[dict[str, Any]]  # the id and box of the object that it is about
    direction: NotRequired[Direction]  # in which that object crossed the line
    dwell_s: NotRequired[float]  # that object has stayed for at least this long
    verified: NotRequired[bool | None]  # only under `verify`; None if the verifier gave no answer
    rejected: NotRequired[bool]
    clip: NotRequired[str | None]
    picture: NotRequired[str | None]


class OpenAlert(NamedTuple):
    """An alert that has not ended, as it is handed to a later run or another replica."""

    event: AlertEvent
    unseen_since: str | None = None  # the time since which its stream has not been live


class HealthEvent(TypedDict):
    """A stream's rules cannot work, or can again. Both events have the same `id`, and go to receivers."""

    type: Literal["health"]
    id: str
    state: Literal["down", "back"]
    stream: str
    stream_name: str | None
    problem: Problem
    cause: str
    queries: list[str]  # whose rules it affects
    since: str
    time: str
    removed: bool  # it is over because the stream, its source or its last rule is gone


class ChangeEvent(TypedDict):
    """A stored stream's answer has changed, or a gap has begun. It goes to listeners, and to no socket."""

    type: Literal["change"]
    stream: str
    query: str
    kind: str
    prompt: str | None
    time: str
    pts: float | None
    value: Any
    probability: float | None
    count: int | None  # of boxes, points or tracked objects
    mark: Literal["gap", "skipped"] | None  # why there is no value


class ErrorEvent(TypedDict):
    """A frame, a query or a message has failed. The stream goes on."""

    type: Literal["error"]
    stream: str
    code: str
    message: str
    query: NotRequired[str]
    frame: NotRequired[int]


class FlushedEvent(TypedDict):
    """The reply to a socket's `flush`: every result of `frame`, the last that it pushed, has been sent."""

    type: Literal["flushed"]
    stream: str
    frame: int
    queries: NotRequired[list[str]]  # on a stored stream, the ids of the socket's own queries


class PreviewEvent(FrameFields):
    """The next message on a preview socket is this frame, as a JPEG."""

    type: Literal["preview"]
    stream: str


StreamEvent = (
    StatusEvent
    | TokenEvent
    | ResultEvent
    | TracksEvent
    | CrossingEvent
    | VisitEvent
    | AlertEvent
    | ErrorEvent
    | FlushedEvent
)
PreviewMessage = StatusEvent | PreviewEvent | bytes


def time_as_text(time: datetime) -> str:
    """Returns a time as events give it, in RFC 3339."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now_as_text() -> str:
    return time_as_text(datetime.now(UTC))
