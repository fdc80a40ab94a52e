"""Drives a running service, and reads the fields of the events, replies and metrics that it really makes."""

import json

from prometheus_client.parser import text_string_to_metric_families

from stream_service.cluster.metrics import merged
from tests.support.pictures import QUARTERS, encode
from tests.support.service import next_event, read_until, set_queries
from tests.support.waiting import PATIENCE_S
from tests.support.whip import whip_client

_YES_NO = {"kind": "yes_no", "prompt": "Is it?"}
_SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
_QUERIES = {
    "yes_no": _YES_NO,
    "window": _YES_NO | {"frames": 2},
    "caption": {"kind": "caption", "max_tokens": 4},
    "ask": {"kind": "ask", "prompt": "What?", "max_tokens": 4},
    "choice": {"kind": "choice", "prompt": "Which?", "choices": ["on", "off"]},
    "json": {"kind": "json", "prompt": "Which?", "schema": _SCHEMA | {"additionalProperties": False}},
    "detect": {"kind": "detect", "prompt": "person", "min_score": 1e-9},
    "point": {"kind": "point", "prompt": "person", "min_score": 1e-9},
}
_OPEN_LABELS = {"stream", "code", "le", "replica"}  # their values are no part of the interface
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def observed(server):
    found = {}
    with server.put("observed", queries=[]):
        for name, message in _messages(server):
            found |= fields(name, message)
        found |= metrics("metric", text_string_to_metric_families(server.http.get("/metrics").text))
    return found | metrics("metric on Ray", merged({}, [{"replica": 0, "status": "ready", "losses": 0}], 0))


def _messages(server):
    with server.socket("observed", "?tokens=true") as socket:

        def ask(query, until):
            set_queries(socket, query | {"id": "q"})
            socket.send(encode(QUARTERS))
            return {event["type"]: event for event in read_until(socket, until)}

        yield "event status", next_event(socket, "status")
        for name, query in _QUERIES.items():
            set_queries(socket, query | {"id": name})
            socket.send(encode(QUARTERS))
            while (event := json.loads(socket.recv(PATIENCE_S)))["type"] != "result" or event[
                "query"
            ] != name:
                assert event["type"] != "error", event
                if event["type"] == "token":
                    yield "event token", event
            yield f"event result of {name}", event
        for state, least in [("started", 0), ("ended", 1)]:
            rule = {"min_probability": least, "clear_s": 0, "describe": True}
            yield f"event alert {state}", ask(_YES_NO | {"alert": rule}, "alert")["alert"]
        yield "reply of /v1/alerts", server.http.get("/v1/alerts?stream=observed").json()
        yield "reply of /v1/streams/{}", server.stream("observed")
        with server.socket("observed", route="preview") as viewer:
            yield "event preview", next_event(viewer, "preview")
        yield "event error of a query", ask({"kind": "ask", "prompt": "#" * 3000}, "error")["error"]

    with server.socket("peer") as socket, whip_client(QUARTERS) as client:
        socket.send("no JSON")
        yield "event error", next_event(socket, "error")
        set_queries(socket, _YES_NO)
        client.publish(server, "peer")
        yield "event result over WebRTC", next_event(socket, "result")
        with server.socket("peer", route="preview") as viewer:
            yield "event preview over WebRTC", next_event(viewer, "preview")
    yield "reply of /healthz", server.http.get("/healthz").json()
    yield "reply of an error", server.http.get("/v1/streams/absent").json()


def fields(name, value):
    """Names each field of a JSON value, with its type. A list stands for its first item."""
    found = {name: {} if value is None else {"type": _JSON_TYPES[type(value)]}}
    if isinstance(value, list) and value:
        found |= fields(f"{name} > item", value[0])
    for key, inner in value.items() if isinstance(value, dict) else ():
        found |= fields(f"{name} > {key}", inner)
    return found


def metrics(prefix, families):
    found = {}
    for family in families:
        pairs = {pair for sample in family.samples for pair in sample.labels.items()}
        labels = {label if label in _OPEN_LABELS else f"{label}={value}" for label, value in pairs}
        found[f"{prefix} {family.name}"] = {"type": family.type, "labels": sorted(labels)}
    return found
