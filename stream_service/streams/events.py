"""The JSON objects that consumers get, the same on a socket and from `watch`."""

import time
from datetime import UTC, datetime
from typing import Any

from engine import Result
from stream_service.queries.answers import to_value
from stream_service.queries.spec import Query
from stream_service.sources.frame import Frame, State

Event = dict[str, Any]
NO_WORK = {"patches": 0, "tokens": 0}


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


def alert(alert_id: str, result: Event) -> Event:
    """Its start."""
    question = {name: result[name] for name in ("query", "kind", "prompt")}
    head = {"type": "alert", "stream": result["stream"], "id": alert_id, **question}
    return head | alert_end(result) | {"state": "started", "description": None, "snapshot": None}


def alert_end(result: Event | None) -> Event:
    """What differs from its start. Without a result, it ends because its rule is gone."""
    seen = result or {"time": _rfc_3339(datetime.now(UTC))}
    return {"state": "ended"} | {
        name: seen.get(name) for name in ("frame", "pts", "time", "value", "probability")
    }


def _rfc_3339(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _about(frame: Frame) -> Event:
    rtp = {} if frame.rtp_timestamp is None else {"rtp_timestamp": frame.rtp_timestamp}
    return {"frame": frame.index, "pts": frame.pts, "time": _rfc_3339(frame.time), **rtp}


def work(answer: Result) -> dict[str, int]:
    return {"patches": answer.reuse.patches_encoded, "tokens": answer.reuse.tokens_prefilled}


def result(
    stream: str,
    query: Query,
    frame: Frame,
    answer: Result,
    preprocess_ms: float,
    frames: list[int],
    *,
    reused: bool,
    work: dict[str, int] | None = None,
) -> Event:
    total = (time.monotonic() - frame.received) * 1e3
    stages = {
        "preprocess": preprocess_ms,
        "prefill": answer.timing.prefill_ms,
        "decode": answer.timing.decode_ms,
    }
    # Every wait counts as queue, wherever it was spent, so that the parts add up.
    latency = {"total": total, "queue": max(0.0, total - sum(stages.values())), **stages}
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
        "work": work,
        "latency_ms": {name: round(ms, 2) for name, ms in latency.items()},
    }
