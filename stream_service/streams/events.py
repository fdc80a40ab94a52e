"""Builds a stream's events. `stream_service/events.py` has their types."""

import time
from typing import Any, Literal

from engine import Result
from stream_service.events import (
    AlertEvent,
    ErrorEvent,
    FrameFields,
    Observation,
    PreviewEvent,
    ResultEvent,
    State,
    StatusEvent,
    TokenEvent,
    time_as_text,
)
from stream_service.queries.answers import asked, is_cut_short, to_probabilities
from stream_service.queries.spec import Query
from stream_service.sources.frame import Frame

NO_WORK = {"patches": 0, "tokens": 0}


def status(stream: str, state: State, reason: str | None) -> StatusEvent:
    return {"type": "status", "stream": stream, "state": state, "reason": reason}


def token(stream: str, query: Query, frame: Frame, text: str) -> TokenEvent:
    return {"type": "token", "stream": stream, "query": query.id, "frame": frame.index, "text": text}


def error(
    stream: str, code: str, message: str, *, query: str | None = None, frame: int | None = None
) -> ErrorEvent:
    event: ErrorEvent = {"type": "error", "stream": stream, "code": code, "message": message}
    if query is not None:
        event["query"] = query
    if frame is not None:
        event["frame"] = frame
    return event


def frame_fields(frame: Frame) -> FrameFields:
    fields: FrameFields = {"frame": frame.index, "pts": frame.pts, "time": time_as_text(frame.time)}
    if frame.rtp_timestamp is not None:
        fields["rtp_timestamp"] = frame.rtp_timestamp
    return fields


def preview(stream: str, frame: Frame) -> PreviewEvent:
    return {"type": "preview", "stream": stream, **frame_fields(frame)}


def observation(
    stream: str, query: Query, frame: Frame, value: Any, probability: float | None
) -> Observation:
    return {
        "stream": stream,
        "query": query.id,
        "kind": query.kind,
        "prompt": query.prompt,
        **frame_fields(frame),
        "value": value,
        "probability": probability,
    }


def alert_start(alert_id: str, result: Observation) -> AlertEvent:
    """Returns the start of the alert that this result sets off, without its picture and description."""
    return {
        "type": "alert",
        "stream": result["stream"],
        "id": alert_id,
        "query": result["query"],
        "kind": result["kind"],
        "prompt": result["prompt"],
        "state": "started",
        "frame": result["frame"],
        "pts": result["pts"],
        "time": result["time"],
        "value": result["value"],
        "probability": result["probability"],
        "description": None,
        "snapshot": None,
        "reason": None,
    }


def alert_end(
    started: AlertEvent, last: Observation | str, reason: Literal["gap"] | None = None
) -> AlertEvent:
    """Returns an alert's end. `last` is the result at which it ends, or only a time if there is none."""
    result = None if isinstance(last, str) else last
    return {
        **started,
        "state": "ended",
        "frame": result["frame"] if result else None,
        "pts": result["pts"] if result else None,
        "time": last if isinstance(last, str) else last["time"],
        "value": result["value"] if result else None,
        "probability": result["probability"] if result else None,
        "reason": reason,
    }


def work(answer: Result) -> dict[str, int]:
    return {"patches": answer.reuse.patches_encoded, "tokens": answer.reuse.tokens_prefilled}


def result(
    stream: str,
    query: Query,
    frame: Frame,
    answer: Result,
    value: Any,
    preprocess_ms: float,
    frames: list[int],
    *,
    reused: bool,
    work: dict[str, int] | None = None,
) -> ResultEvent:
    total = (time.monotonic() - frame.received) * 1e3
    stages = {
        "preprocess": preprocess_ms,
        "prefill": answer.timing.prefill_ms,
        "decode": answer.timing.decode_ms,
    }
    # Every wait counts as queue, wherever it was spent, so that the parts add up.
    latency = {"total": total, "queue": max(0.0, total - sum(stages.values())), **stages}
    event: ResultEvent = {
        "type": "result",
        **observation(stream, query, frame, value, answer.probability),  # type: ignore[typeddict-item]
        "finish": "length" if is_cut_short(query, answer) else "stop",
        "reused": reused,
        "work": work,
        "latency_ms": {name: round(ms, 2) for name, ms in latency.items()},
    }
    if query.prompt is not None and (text := asked(query)) != query.prompt:
        event["asked"] = text
    if query.frames:
        event["frames"] = frames
    if answer.probabilities:
        event["probabilities"] = to_probabilities(query, answer)
    return event


def skipped(stream: str, query: Query, frame: Frame) -> ResultEvent:
    """Returns the result with which a query's `when` starts to hold it back. It is not timed."""
    return {
        "type": "result",
        **observation(stream, query, frame, None, None),  # type: ignore[typeddict-item]
        "finish": "skipped",
        "reused": False,
        "work": None,
        "latency_ms": dict.fromkeys(("total", "queue", "preprocess", "prefill", "decode"), 0.0),
    }
