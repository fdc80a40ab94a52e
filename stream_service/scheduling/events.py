"""The JSON objects that consumers get, the same on a socket and from `watch`."""

import time
from typing import Any

from engine import Result
from stream_service.queries.answers import to_value
from stream_service.queries.spec import Query
from stream_service.sources.frame import Frame, State

Event = dict[str, Any]


def status(stream: str, state: State, reason: str | None) -> Event:
    return {"type": "status", "stream": stream, "state": state, "reason": reason}


def token(stream: str, query: Query, frame: Frame, text: str) -> Event:
    return {"type": "token", "stream": stream, "query": query.id, "frame": frame.index, "text": text}


def error(
    stream: str, code: str, message: str, *, query: str | None = None, frame: int | None = None
) -> Event:
    about = {name: value for name, value in [("query", query), ("frame", frame)] if value is not None}
    return {"type": "error", "stream": stream, "code": code, "message": message, **about}


def preview(stream: str, frame: Frame) -> Event:
    return {"type": "preview", "stream": stream, **_about(frame)}


def _about(frame: Frame) -> Event:
    arrived = frame.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    rtp = {} if frame.rtp_timestamp is None else {"rtp_timestamp": frame.rtp_timestamp}
    return {"frame": frame.index, "pts": frame.pts, "time": arrived, **rtp}


def result(
    stream: str,
    query: Query,
    frame: Frame,
    answer: Result,
    preprocess_ms: float,
    frames: list[int],
    *,
    reused: bool,
) -> Event:
    total = (time.monotonic() - frame.received) * 1e3
    work = {
        "preprocess": preprocess_ms,
        "prefill": answer.timing.prefill_ms,
        "decode": answer.timing.decode_ms,
    }
    # Every wait counts as queue, wherever it was spent, so that the parts add up.
    latency = {"total": total, "queue": max(0.0, total - sum(work.values())), **work}
    return {
        "type": "result",
        "stream": stream,
        "query": query.id,
        "kind": query.kind,
        "prompt": query.prompt,
        **_about(frame),
        **({"frames": frames} if query.frames else {}),
        "value": to_value(query, answer),
        "probability": answer.probability,
        **({"probabilities": answer.probabilities} if answer.probabilities else {}),
        "finish": answer.finish,
        "reused": reused,
        "latency_ms": {name: round(ms, 2) for name, ms in latency.items()},
    }
