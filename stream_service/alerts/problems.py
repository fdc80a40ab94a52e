"""Finds what keeps a stream's rules from working: its camera, their model, or unfamiliar frames."""

import re
from collections.abc import Callable
from typing import NamedTuple

from stream_service.events import Problem, ResultEvent
from stream_service.queries.spec import Query
from stream_service.scheduling.lane import ModelLink
from stream_service.streams.config import StreamConfig
from stream_service.streams.stream import Stream

_LONGEST_CAUSE = 200
# A message leaves the machine, so it names no address. A library's own words, in brackets, may hold one too.
_PRIVATE = re.compile(r"\w+://\S*[^\s:,.]")
_DETAIL = re.compile(r" \(.*\)")


class Fault(NamedTuple):
    """Why a stream has a problem, and which rules that affects."""

    cause: str
    queries: list[str]


Findings = dict[Problem, Fault | None]  # None if all is well; left out while that cannot be known


def watched_rules(config: StreamConfig) -> list[Query]:
    """Returns the queries whose health is reported."""
    return [query for query in config.own_queries if query.alert] if config.source else []


def findings(stream: Stream, link_of: Callable[[Query], ModelLink]) -> Findings:
    if not (rules := watched_rules(stream.config)):
        return {}
    if stream.state != "live":
        is_file = bool(stream.config.source and stream.config.source.scheme == "file")
        if is_file and stream.state == "connecting":  # it waits for the models
            return {}
        if is_file and stream.counters.frames_received:  # it has been played
            return {"offline": None, "model": None, "unfamiliar": None}
        return {
            "offline": _fault(dict.fromkeys((rule.id for rule in rules), stream.reason or "no video comes"))
        }

    def model_failure(query_id: str | None) -> str | None:
        """Also that of a query which it waits for."""
        if not (query := next((each for each in stream.config.own_queries if each.id == query_id), None)):
            return None
        link, error = link_of(query), stream.error_of(query.id)
        if link.status.state == "recovering":
            return "the model has stopped, and is being started again"
        own = (link.info.outage if link.info else link.failure) or (error and error["message"])
        return own or model_failure(query.when) or model_failure(query.each)

    if failing := {rule.id: cause for rule in rules if (cause := model_failure(rule.id))}:
        return {"offline": None, "model": _fault(failing)}
    results = {rule.id: stream.result_of(rule.id) for rule in rules}
    unfamiliar = {
        rule.id: f"the picture is unlike all the examples for \u201c{rule.prompt}\u201d"
        for rule in rules
        if _is_unfamiliar(rule, results[rule.id])
    }
    if not (unfamiliar or all(results.values())):  # until they come, nothing shows that the model is back
        return {"offline": None}
    return {"offline": None, "model": None, "unfamiliar": _fault(unfamiliar) if unfamiliar else None}


def _is_unfamiliar(query: Query, result: ResultEvent | None) -> bool:
    if result and query.each:
        return bool(result["value"]) and all(each.get("unfamiliar") for each in result["value"])
    return bool(result and result.get("unfamiliar"))


def _fault(causes: dict[str, str]) -> Fault:
    """`causes` is by query. The first stands for them all."""
    cause = _PRIVATE.sub("its address", _DETAIL.sub("", next(iter(causes.values()))))
    return Fault(" ".join(cause.split())[:_LONGEST_CAUSE], list(causes))
