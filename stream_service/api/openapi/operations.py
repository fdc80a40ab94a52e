"""Each HTTP route, with the types of what it takes and gives. A test fails if a route is missing here.

FastAPI cannot derive these, because routes read their own bodies in order to refuse a large one early.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from stream_service.api import moondream
from stream_service.api.alerts import AlertListing
from stream_service.api.examples import Clearing, Cropping, NewExample
from stream_service.api.mode import ModeChoice
from stream_service.api.openai import Chat
from stream_service.api.openapi import replies
from stream_service.api.past import Inquiry
from stream_service.api.results import HistoryListing, Summing
from stream_service.api.search import SearchParameters
from stream_service.events import ResultEvent
from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import StreamEdit
from stream_service.validation import Document

Content = Mapping[str, Any]  # by media type, the type of its JSON or None


class Operation(NamedTuple):
    action: str  # a method and a path
    name: str
    summary: str
    replies: Mapping[int, Content]
    body: Content = MappingProxyType({})
    parameters: type[Document] | None = None
    headers: Sequence[str] = ()
    errors: Sequence[int] = ()  # besides those that any route may give


class Signed(Document):
    """A link from an alert or a search carries this in place of the key."""

    signature: str | None = None


class Shared(Document):
    """A shared address carries this in place of the key."""

    token: str | None = None


class Takeover(Document):
    takeover: bool = False


def _json(shape: object) -> Content:
    return {"application/json": shape}


def _ok(shape: object, *other_media: str) -> Mapping[int, Content]:
    return {200: {**_json(shape), **dict.fromkeys(other_media)}}


def _file(media: str) -> Mapping[int, Content]:
    return {200: {media: None}}


_EMPTY: Mapping[int, Content] = {204: {}}
_JPEG, _CSV, _EVENTS, _SDP = _file("image/jpeg"), "text/csv", "text/event-stream", {"application/sdp": None}
_STREAM, _ALERT = "/v1/streams/{stream_id}", "/v1/alerts/{alert_id}"
_QUERY = f"{_STREAM}/queries/{{query_id}}"
_RPC_ERROR = {**_json(dict[str, Any]), "text/plain": None}
_EDIT: dict[str, Any] = {"headers": ("If-Match", "If-None-Match"), "errors": (412, 507)}
_STORES: dict[str, Any] = {"errors": (507,)}
_CALL: dict[str, Any] = {"headers": ("X-Session",), "errors": (429,)}

OPERATIONS = (
    Operation("GET /", "page", "The web page", _file("text/html")),
    Operation("GET /openapi.json", "description", "This description", _ok(dict[str, Any])),
    Operation(
        "GET /healthz",
        "health",
        "Whether the default model is ready",
        {**_ok(replies.Ready), 503: _json(replies.NotReady)},
    ),
    Operation("GET /metrics", "metrics", "Metrics for Prometheus", _file("text/plain")),
    Operation("POST /v1/session", "signIn", "Trades a key for a cookie", _EMPTY),
    Operation("DELETE /v1/session", "signOut", "Revokes the cookie", _EMPTY, **_STORES),
    Operation("GET /v1/streams", "listStreams", "Lists the streams", _ok(replies.Streams)),
    Operation(f"GET {_STREAM}", "getStream", "Describes a stream", _ok(replies.Stream)),
    Operation(
        f"PUT {_STREAM}",
        "putStream",
        "Makes a stream, or changes the fields that are given",
        _ok(replies.Stream),
        _json(StreamEdit),
        **_EDIT,
    ),
    Operation(f"DELETE {_STREAM}", "deleteStream", "Removes a stream", _EMPTY, **_EDIT),
    Operation(
        f"PUT {_QUERY}", "putQuery", "Adds or replaces one query", _ok(replies.Stream), _json(Query), **_EDIT
    ),
    Operation(f"DELETE {_QUERY}", "deleteQuery", "Removes one query", _EMPTY, **_EDIT),
    Operation(
        f"POST {_STREAM}/ask",
        "ask",
        "Answers one query on the present frame",
        _ok(ResultEvent),
        _json(Query),
        errors=(429,),
    ),
    Operation(f"GET {_STREAM}/snapshot.jpg", "getSnapshot", "The present frame", _JPEG, parameters=Shared),
    Operation(
        f"GET {_STREAM}/overlay.mjpg",
        "getOverlay",
        "Endless video with the answers drawn on it",
        _file("multipart/x-mixed-replace"),
        parameters=Shared,
    ),
    Operation(
        "GET /embed/{stream_id}",
        "embed",
        "A page with only that video",
        _file("text/html"),
        parameters=Shared,
    ),
    Operation(
        f"POST {_STREAM}/share",
        "share",
        "Makes a token that opens these three, or returns it again",
        dict.fromkeys((200, 201), _json(replies.Share)),
        **_STORES,
    ),
    Operation(f"DELETE {_STREAM}/share", "revoke", "Revokes the token", _EMPTY, **_STORES),
    Operation(
        f"POST {_STREAM}/whip",
        "publish",
        "Starts to send video over WebRTC",
        {201: _SDP},
        _SDP,
        Takeover,
        errors=(409, 415),
    ),
    Operation(f"GET {_STREAM}/whip", "discoverWhip", "Says what a WHIP offer must be", _EMPTY),
    Operation(f"GET {_STREAM}/whip/{{session}}", "discoverSession", "Likewise, for a session", _EMPTY),
    Operation(f"DELETE {_STREAM}/whip/{{session}}", "unpublish", "Ends a WebRTC session", {200: {}}),
    Operation(
        "GET /v1/examples", "listTaught", "Lists the queries with examples", _ok(replies.TaughtQueries)
    ),
    Operation(f"GET {_QUERY}/examples", "listExamples", "Lists a query's examples", _ok(replies.Examples)),
    Operation(
        f"POST {_QUERY}/examples",
        "addExample",
        "Teaches a query one example",
        {201: _json(replies.Example)},
        _json(NewExample),
        **_STORES,
    ),
    Operation(
        f"DELETE {_QUERY}/examples",
        "clearExamples",
        "Removes a query's examples",
        _EMPTY,
        parameters=Clearing,
        **_STORES,
    ),
    Operation(
        f"POST {_QUERY}/examples/keep",
        "keepExamples",
        "Uses the examples for the present wording",
        _ok(replies.Examples),
        **_STORES,
    ),
    Operation(f"GET {_QUERY}/examples/{{example_id}}", "getExample", "An example's image", _JPEG),
    Operation(f"DELETE {_QUERY}/examples/{{example_id}}", "deleteExample", "Removes one", _EMPTY, **_STORES),
    Operation(
        f"GET {_QUERY}/frames/{{frame}}",
        "getFrame",
        "A frame that can become an example",
        _JPEG,
        parameters=Cropping,
    ),
    Operation(
        f"GET {_STREAM}/results",
        "listResults",
        "Lists the changes of a stream's answers",
        _ok(replies.Changes, _CSV),
        parameters=HistoryListing,
        **_STORES,
    ),
    Operation(
        f"GET {_STREAM}/results/summary",
        "sumResults",
        "Sums one query's history",
        _ok(replies.Summary, _CSV),
        parameters=Summing,
        **_STORES,
    ),
    Operation(
        f"GET {_STREAM}/visits",
        "listVisits",
        "Lists tracked objects' visits",
        _ok(replies.Visits, _CSV),
        parameters=HistoryListing,
        **_STORES,
    ),
    Operation(f"DELETE {_STREAM}/results", "eraseResults", "Erases a stream's history", _EMPTY, **_STORES),
    Operation(
        "GET /v1/alerts",
        "listAlerts",
        "Finds alerts",
        _ok(replies.Alerts, _CSV),
        parameters=AlertListing,
        **_STORES,
    ),
    Operation(
        "GET /v1/alerts/streams",
        "listAlertingStreams",
        "Lists the streams that have alerts",
        _ok(replies.AlertingStreams),
        **_STORES,
    ),
    Operation(
        "POST /v1/alerts/ask",
        "askThePast",
        "Puts a yes/no to stored pictures, with a line for each",
        _file("application/x-ndjson"),
        _json(Inquiry),
        errors=(429, 507),
    ),
    Operation(
        f"GET {_ALERT}/snapshot.jpg",
        "getAlertSnapshot",
        "The frame that started an alert",
        _JPEG,
        parameters=Signed,
        **_STORES,
    ),
    Operation(
        f"GET {_ALERT}/picture.jpg",
        "getAlertPicture",
        "An alert's best frame",
        _JPEG,
        parameters=Signed,
        **_STORES,
    ),
    Operation(
        f"GET {_ALERT}/clip",
        "getAlertClip",
        "An alert's video, whole or by range",
        {200: {"video/mp4": None}, 206: {"video/mp4": None}},
        parameters=Signed,
        **_STORES,
    ),
    Operation(f"DELETE {_ALERT}", "deleteAlert", "Deletes an alert with its files", _EMPTY, **_STORES),
    Operation("GET /v1/mode", "getMode", "The service's mode", _ok(ModeChoice)),
    Operation("PUT /v1/mode", "putMode", "Sets the mode", _ok(ModeChoice), _json(ModeChoice), **_STORES),
    Operation("GET /v1/arming", "getArming", "Which rules are armed, and until when", _ok(replies.Arming)),
    Operation(
        "POST /v1/notify/test",
        "testNotifications",
        "Sends each notified service a test",
        _ok(replies.NotifyTrials),
        errors=(429,),
    ),
    Operation(
        "GET /v1/search",
        "search",
        "Finds pictures by what they show",
        _ok(replies.Matches),
        parameters=SearchParameters,
        errors=(429, 507),
    ),
    Operation("GET /v1/search/model", "getSearchModel", "The search model's state", _ok(replies.SearchModel)),
    Operation(
        "GET /v1/moments/{moment_id}/picture.jpg",
        "getMoment",
        "A remembered moment",
        _JPEG,
        parameters=Signed,
        **_STORES,
    ),
    Operation("DELETE /v1/moments/{moment_id}", "deleteMoment", "Deletes a moment", _EMPTY, **_STORES),
    Operation(f"DELETE {_STREAM}/moments", "eraseMoments", "Deletes a stream's moments", _EMPTY, **_STORES),
    Operation("GET /v1/models", "listModels", "OpenAI's list of models", _ok(replies.Models)),
    Operation(
        "POST /v1/chat/completions",
        "chat",
        "OpenAI's chat",
        _ok(replies.Completion, _EVENTS),
        _json(Chat),
        **_CALL,
    ),
    Operation(
        "POST /v1/query",
        "query",
        "Moondream's question",
        _ok(replies.QueryReply, _EVENTS),
        _json(moondream.QueryTask),
        **_CALL,
    ),
    Operation(
        "POST /v1/caption",
        "caption",
        "Moondream's caption",
        _ok(replies.CaptionReply, _EVENTS),
        _json(moondream.CaptionTask),
        **_CALL,
    ),
    Operation(
        "POST /v1/detect",
        "detect",
        "Moondream's boxes",
        _ok(replies.DetectReply),
        _json(moondream.LocateTask),
        **_CALL,
    ),
    Operation(
        "POST /v1/point",
        "point",
        "Moondream's points",
        _ok(replies.PointReply),
        _json(moondream.LocateTask),
        **_CALL,
    ),
    Operation("POST /v1/segment", "segment", "Always refused", {}, _json(dict[str, Any]), errors=(429,)),
    Operation(
        "POST /mcp",
        "mcp",
        "The Model Context Protocol, which reports its own errors as JSON-RPC",
        {200: {_EVENTS: None, **_json(dict[str, Any])}, 202: {}}
        | dict.fromkeys((400, 404, 406, 413), _RPC_ERROR),
        _json(dict[str, Any]),
        errors=(415,),
    ),
)
