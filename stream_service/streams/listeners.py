"""What a hub tells of its streams, for storing them and showing them elsewhere."""

from dataclasses import dataclass
from typing import Any

from stream_service.queries.spec import Query
from stream_service.streams.events import Event
from stream_service.streams.stream import Origin


@dataclass(frozen=True)
class Listing:
    id: str
    origin: Origin
    written: dict[str, Any]  # what makes it again, secrets included
    queries: list[Query]
    alerting: set[str]
    is_live: bool
    removed: bool


class Observer:
    """This one does nothing."""

    def show(self, listing: Listing, *, is_edit: bool = False) -> None:
        """`is_edit`: its queries were replaced over a socket."""

    def hear(self, event: Event) -> None: ...

    def show_picture(self, stream_id: str, jpeg: bytes) -> None:
        """Of an alert that is about to be announced."""
