"""A stream's configuration. `stream.py` has its state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import StreamSpec
from stream_service.sources.address import Source
from stream_service.sources.mask import Mask, as_lists, turned

Origin = Literal["socket", "api", "settings"]  # a stream that a socket made ends with its last connection
BySocket = Mapping[int, tuple[Query, ...]]  # each socket's queries, by the socket's number


@dataclass(frozen=True)
class StreamConfig:
    origin: Origin = "socket"
    source: Source | None = None  # without one, frames are pushed
    change_gate: bool | None = None
    queries: tuple[Query, ...] = ()  # the stream's own, followed by those of its sockets
    name: str | None = None
    rotate: int = 0  # degrees clockwise
    mask: Mask = ()  # over the upright frame
    remember: bool = False
    by_socket: BySocket = field(default_factory=dict)  # only a stored stream has these
    socket_ids: frozenset[str] = frozenset()  # the ids of the queries that only sockets asked for

    @classmethod
    def of(cls, spec: StreamSpec, origin: Origin) -> "StreamConfig":
        queries = tuple(spec.queries)
        name = spec.name or None
        return cls(
            origin, spec.origin, spec.change_gate, queries, name, spec.rotate, spec.mask, spec.remember
        )

    @cached_property
    def source_mask(self) -> Mask:
        """The mask over the frame as its source gives it, before `rotate`."""
        return turned(self.mask, -self.rotate)

    @property
    def own_queries(self) -> list[Query]:
        return [query for query in self.queries if query.id not in self.socket_ids]

    def to_spec(self) -> StreamSpec:
        """Returns the stream as a `PUT` that gives every field."""
        plain: dict[str, Any] = {"name": self.name, "rotate": self.rotate, "change_gate": self.change_gate}
        spec = StreamSpec.model_construct(
            **plain, mask=self.mask, remember=self.remember, queries=self.own_queries
        )
        return spec.with_source(self.source)

    def to_stored(self) -> dict[str, Any]:
        """Returns the JSON from which `parse_stored` makes the stream again. It includes the secrets."""
        source = self.source
        return self._plain() | {"source": source and source.location, "password": source and source.password}

    def describe(self) -> dict[str, Any]:
        """Returns the JSON that the API shows, which has no secrets."""
        source = self.source
        return self._plain() | {
            "source": source and source.shown,
            "has_password": bool(source and source.password),
            "socket_queries": [query.written for query in self.queries if query.id in self.socket_ids],
            "origin": self.origin,
        }

    def _plain(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "username": self.source and self.source.username,
            "verify_tls": self.source and self.source.verify_tls,
            "queries": [query.written for query in self.own_queries],
            "change_gate": self.change_gate,
            "rotate": self.rotate,
            "mask": as_lists(self.mask),
            "remember": self.remember,
        }
