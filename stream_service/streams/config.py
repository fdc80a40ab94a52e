"""What a stream was told to do, apart from how it is doing."""

from dataclasses import dataclass
from typing import Any, Literal

from stream_service.queries.spec import Query
from stream_service.sources.address import Source

Origin = Literal["socket", "api", "settings"]  # a stream that a socket made ends with its last connection


@dataclass(frozen=True)
class StreamConfig:
    origin: Origin = "socket"
    source: Source | None = None  # without one, frames are pushed
    change_gate: bool = False
    queries: tuple[Query, ...] = ()
    name: str | None = None
    rotate: int = 0  # degrees clockwise

    def to_stored(self) -> dict[str, Any]:
        """Returns the JSON from which `parse_stored` makes the stream again. It includes the secrets."""
        source = self.source
        login = (
            {"source": source.location, "username": source.username, "password": source.password}
            if source
            else {}
        )
        queries = [query.written for query in self.queries]
        plain = {"name": self.name, "rotate": self.rotate, "change_gate": self.change_gate}
        return {**login, **plain, "queries": queries}

    def describe(self) -> dict[str, Any]:
        """Returns the JSON that the API shows, which has no secrets."""
        source = self.source
        return {
            "name": self.name,
            "source": source and source.shown,
            "username": source and source.username,
            "has_password": bool(source and source.password),
            "queries": [query.written for query in self.queries],
            "change_gate": self.change_gate,
            "rotate": self.rotate,
            "origin": self.origin,
        }
