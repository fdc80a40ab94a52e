"""All that the API knows of streams and models: they may be in this process, or on Ray."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import Any, NamedTuple, Protocol

from prometheus_client import Metric

import engine
from engine import Branch, EngineInfo, Progress
from engine.process.parent import EngineProcess
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.spec import StreamSpec
from stream_service.scheduling.calls import Part
from stream_service.streams.events import Event
from stream_service.streams.manager import Hub
from stream_service.streams.outbox import Outbox


class Health(NamedTuple):
    info: EngineInfo | None = None  # None unless it is ready
    progress: Progress = Progress("loading")
    has_been_ready: bool = False
    last_fault: str | None = None

    @classmethod
    def of(cls, process: EngineProcess) -> "Health":
        return cls(process.info, process.progress, process.has_been_ready, process.last_fault)

    @property
    def status(self) -> str:
        return "ready" if self.info else "recovering" if self.has_been_ready else self.progress.stage


class Socket(Protocol):
    """See `Connection`."""

    events: Outbox

    def push_image(self, data: bytes) -> None: ...

    def set_queries(self, queries: object) -> None: ...

    def report(self, error: InputError) -> None: ...


class Asking(Protocol):
    """See `Call`."""

    async def ask(self, parts: Sequence[Part], branch: Branch) -> None: ...

    async def next_event(self) -> engine.Event: ...


class Backend(Protocol):
    """The methods are `Hub`'s, and raise InputError."""

    limits: Limits

    def health(self) -> Health: ...

    def replicas(self) -> list[dict[str, Any]] | None: ...

    async def metrics(self) -> list[Metric]: ...

    async def put(self, stream_id: str, spec: StreamSpec, from_settings: bool = False) -> dict[str, Any]: ...

    async def remove(self, stream_id: str) -> None: ...

    async def describe(self, stream_id: str) -> dict[str, Any]: ...

    async def describe_all(self) -> list[dict[str, Any]]: ...

    async def snapshot(self, stream_id: str) -> tuple[Event, bytes]: ...

    def preview(self, stream_id: str) -> AsyncGenerator[Event | bytes, None]: ...

    def connect(self, stream_id: str, *, tokens: bool = False) -> AbstractAsyncContextManager[Socket]: ...

    async def accept_peer(self, stream_id: str, offer: str) -> tuple[str, str]: ...

    async def end_peer(self, stream_id: str, session: str) -> None: ...

    def call(self) -> AbstractContextManager[Asking]: ...


class Local:
    """A hub in this process."""

    def __init__(self, hub: Hub, process: EngineProcess) -> None:
        self.limits = hub.limits
        self.snapshot, self.preview, self.accept_peer, self.call = (
            hub.snapshot,
            hub.preview,
            hub.accept_peer,
            hub.call,
        )
        self._hub, self._process = hub, process

    def health(self) -> Health:
        return Health.of(self._process)

    def replicas(self) -> None:
        return None

    async def metrics(self) -> list[Metric]:
        return self._hub.metrics()

    async def put(self, stream_id: str, spec: StreamSpec, from_settings: bool = False) -> dict[str, Any]:
        return self._hub.put(stream_id, spec, from_settings=from_settings)

    async def remove(self, stream_id: str) -> None:
        self._hub.remove(stream_id)

    async def describe(self, stream_id: str) -> dict[str, Any]:
        return self._hub.describe(stream_id)

    async def describe_all(self) -> list[dict[str, Any]]:
        return self._hub.describe_all()

    @asynccontextmanager
    async def connect(self, stream_id: str, *, tokens: bool = False) -> AsyncIterator[Socket]:
        with self._hub.connect(stream_id, tokens=tokens) as connection:
            yield connection

    async def end_peer(self, stream_id: str, session: str) -> None:
        self._hub.end_peer(stream_id, session)
