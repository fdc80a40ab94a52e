"""The queries that sockets run beside a stored stream's own. They are never stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stream_service.errors import InputError
from stream_service.queries.spec import Query, check_links, with_ids
from stream_service.streams.config import BySocket, StreamConfig


def with_socket(config: StreamConfig, socket: int, queries: Sequence[Query]) -> StreamConfig:
    """Returns the configuration with one socket's queries replaced. Raises InputError."""
    others = {number: theirs for number, theirs in config.by_socket.items() if number != socket}
    taken = {query.id: query for query in combined(config, config.own_queries, others).queries}
    named = with_ids(queries, taken)
    for index, query in enumerate(named):
        if _collides(query, taken):
            message = f"the stream has another query with the id {query.id!r}: choose another, or give none"
            raise InputError("bad_query", message, param=f"queries[{index}].id")
    check_links([*named, *config.own_queries])
    return combined(config, config.own_queries, others | {socket: tuple(named)})


def combined(config: StreamConfig, own: Sequence[Query], by_socket: BySocket) -> StreamConfig:
    """Returns the configuration with these queries. A socket's query that conflicts with them is dropped."""
    stored = {query.id: query for query in own}
    fitting = {socket: kept for socket, theirs in by_socket.items() if (kept := _fitting(theirs, stored))}
    beside = {query.id: query for theirs in fitting.values() for query in theirs if query.id not in stored}
    return replace(config, queries=(*own, *beside.values()), by_socket=fitting, socket_ids=frozenset(beside))


def _fitting(queries: Sequence[Query], stored: Mapping[str, Query]) -> tuple[Query, ...]:
    """Returns a socket's queries, except those whose id is taken or whose `when` or `each` is gone."""
    kept = [query for query in queries if not _collides(query, stored)]
    usable = {query.id: query for query in kept} | dict(stored)
    kept = [query for query in kept if query.can_wait_for(usable)]
    return tuple(kept) if len(kept) == len(queries) else _fitting(kept, stored)


def _collides(query: Query, taken: Mapping[str, Query]) -> bool:
    return query.id in taken and taken[query.id].written != query.written
