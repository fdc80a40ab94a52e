"""The shapes of JSON replies that have no type where they are made. The tests hold every reply to them."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from stream_service.alerts.notifications import NotifyTrial
from stream_service.events import Counts, ErrorEvent, ResultEvent, State, TracksEvent, VisitEvent
from stream_service.queries.examples import Value
from stream_service.queries.schedule import Mode
from stream_service.queries.spec import Query
from stream_service.search.searcher import Match
from stream_service.storage.history import ListedAlert
from stream_service.storage.results.listing import ListedChange
from stream_service.streams.config import Origin
from stream_service.streams.stream import Counters


class ErrorDetail(TypedDict):
    code: str
    message: str
    type: str
    param: str | None


class Error(TypedDict):
    """A refusal or a failure. `param` names the field at fault."""

    error: ErrorDetail


# Health


class ModelHealth(TypedDict):
    model: str
    runner: str
    device: str | None
    state: str
    error: str | None
    locates: bool | None
    teachable: bool | None


class FailingReceiver(TypedDict):
    receiver: str
    error: str
    waiting: int | None


class Replica(TypedDict):
    replica: int
    node: str | None
    status: str
    streams: int
    losses: int


class _Health(TypedDict):
    status: str
    model: str
    models: dict[str, ModelHealth]
    deliveries: list[FailingReceiver]
    replicas: NotRequired[list[Replica]]


class Ready(_Health):
    """The default model is ready."""

    detector: str | None
    device: str
    dtype: str
    kernels: str | None
    graphs: bool | None
    fallbacks: list[str]
    shortcuts: list[str] | None
    pipeline: bool | None
    random_weights: bool
    tile: int | None
    tiles: bool | None
    draft: bool | None
    target_ms: float
    storage: str | None


class NotReady(_Health, Error):
    """The default model is downloading, loading or recovering."""

    done_bytes: int | None
    total_bytes: int | None


# Streams


class Stream(TypedDict):
    """A stream's configuration, without its secrets, and its state."""

    id: str
    name: str | None
    source: str | None
    username: str | None
    has_password: bool | None
    verify_tls: bool | None
    rotate: int
    mask: list[list[tuple[float, float]]]
    remember: bool
    change_gate: bool | None
    queries: list[Query]
    socket_queries: list[Query]
    origin: Origin
    edited: bool
    shared: bool
    etag: str | None
    state: State
    reason: str | None
    lag_ms: float
    counters: Counters
    latest: dict[str, ResultEvent]
    errors: dict[str, ErrorEvent]
    tracks: dict[str, TracksEvent]
    counts: dict[str, Counts]
    alerting: list[str]
    replica: NotRequired[int | None]


class Streams(TypedDict):
    streams: list[Stream]


class Share(TypedDict):
    """A stream's token, and the addresses that it opens."""

    token: str
    embed: str
    overlay: str
    snapshot: str


# Teaching


class Example(TypedDict):
    id: str
    value: Value
    time: str | None
    prompt: str
    picture: str
    fixed: bool
    used: bool
    right: NotRequired[bool | None]


class Suggestion(TypedDict):
    """A frame that is worth labelling next."""

    frame: int
    time: str
    value: Any
    probability: float | None
    unfamiliar: bool | None
    object: int | None
    picture: str


class Examples(TypedDict):
    """A query's examples, and how well they teach it."""

    examples: list[Example]
    unused: int
    taught: bool
    right: int | None
    checked: int
    needs: list[Value]
    warnings: list[str]
    unavailable: str | None
    suggestions: list[Suggestion]


class TaughtQuery(TypedDict):
    stream: str
    query: str
    prompt: str
    count: int
    running: bool
    examples: str


class TaughtQueries(TypedDict):
    queries: list[TaughtQuery]


# History


class Changes(TypedDict):
    results: list[ListedChange]
    next: str | None
    recording: bool


class Visits(TypedDict):
    visits: list[VisitEvent]
    next: str | None
    recording: bool


class SummedState(TypedDict):
    type: Literal["answer", "count", "skipped", "gap", "other"]
    value: bool | int | str | None
    seconds: float
    times: int


class Period(TypedDict):
    """`seconds` and `times` are in the order of the summary's `states`."""

    start: str
    end: str
    seconds: list[float]
    times: list[int]
    mean: float | None
    max: int | None
    crossings: Counts | None


class Summary(TypedDict):
    """The time that one query spent in each state."""

    stream: str
    query: str
    kind: str | None
    prompt: str | None
    since: str
    until: str
    bucket_s: int
    states: list[SummedState]
    crossings: Counts | None
    buckets: list[Period]
    hours: list[Period]
    recording: bool


# Alerts


class Alerts(TypedDict):
    alerts: list[ListedAlert]
    next: str | None


class AlertingQuery(TypedDict):
    id: str
    prompt: str | None


class AlertingStream(TypedDict):
    id: str
    name: str | None
    queries: list[AlertingQuery]


class AlertingStreams(TypedDict):
    streams: list[AlertingStream]


class ArmedRule(TypedDict):
    stream: str
    query: str
    armed: bool
    until: str | None


class Arming(TypedDict):
    mode: Mode
    timezone: str
    rules: list[ArmedRule]


class NotifyTrials(TypedDict):
    results: list[NotifyTrial]


# Search


class Matches(TypedDict):
    matches: list[Match]
    unindexed: int


class SearchModel(TypedDict):
    model: str
    state: str
    needs_download: bool
    done_bytes: int | None
    total_bytes: int | None
    error: str | None


# OpenAI's and Moondream's routes


class ListedModel(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int | None


class Models(TypedDict):
    object: Literal["list"]
    data: list[ListedModel]


class ReplyMessage(TypedDict):
    role: Literal["assistant"]
    content: str
    refusal: None


class ReplyChoice(TypedDict):
    index: int
    message: ReplyMessage
    logprobs: None
    finish_reason: str


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Completion(TypedDict):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[ReplyChoice]
    usage: Usage


class QueryReply(TypedDict):
    request_id: str
    answer: str
    finish_reason: str


class CaptionReply(TypedDict):
    request_id: str
    caption: str
    finish_reason: str


class Box(TypedDict):
    """In fractions of the image, from its top left."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float
    score: NotRequired[float]


class DetectReply(TypedDict):
    request_id: str
    objects: list[Box]


class Point(TypedDict):
    x: float
    y: float


class PointReply(TypedDict):
    request_id: str
    points: list[Point]
