"""The interface through which the API reaches streams and models, in this process or on Ray."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import Any, NamedTuple, Protocol

from prometheus_client import Metric

import engine
from engine import Branch, Progress
from engine.config import ModelInfo
from engine.process.parent import EngineProcess, ModelStatus
from stream_service.app.node import Node
from stream_service.errors import InputError
from stream_service.events import PreviewEvent, PreviewMessage, ResultEvent
from stream_service.limits import Limits
from stream_service.queries.examples import Example
from stream_service.queries.spec import Query, StreamSpec
from stream_service.scheduling.calls import Part
from stream_service.streams.config import StreamConfig
from stream_service.streams.outbox import Outbox
from stream_service.teaching.lesson import LessonReport


class ModelHealth(NamedTuple):
    """One model's state."""

    name: str
    status: ModelStatus
    info: ModelInfo | None  # None unless it is ready
    failure: str | None


class Health(NamedTuple):
    """The default model's state, and in `models` that of each."""

    info: ModelInfo | None = None  # None unless it is ready
    progress: Progress = Progress("loading")
    has_been_ready: bool = False
    last_fault: str | None = None
    models: tuple[ModelHealth, ...] = ()

    @classmethod
    def of(cls, process: EngineProcess) -> "Health":
        return cls(process.info, process.progress, process.has_been_ready, process.last_fault)

    @property
    def status(self) -> str:
        return "ready" if self.info else "recovering" if self.has_been_ready else self.progress.stage


class Teaching(NamedTuple):
    """What a node knows of one query's teaching."""

    unavailable: str | None  # why it cannot be taught
    report: LessonReport
    suggested: list[ResultEvent]  # the results of the frames to label next


class SocketHandle(Protocol):
    """What a WebSocket needs of a `Connection`."""

    events: Outbox

    def push_image(self, data: bytes) -> None: ...

    def set_queries(self, queries: object) -> None: ...

    def flush(self) -> None: ...

    def report(self, error: InputError) -> None: ...


class CallHandle(Protocol):
    """What a route needs of a `Call`."""

    async def ask(
        self, parts: Sequence[Part], branch: Branch, model: str | None = None, session: str | None = None
    ) -> None: ...

    async def next_event(self) -> engine.Event: ...


class Backend(Protocol):
    """`StreamManager`, `Teacher` and `Scheduler.call` describe the methods, which raise InputError."""

    limits: Limits

    def health(self) -> Health: ...

    def replicas(self) -> list[dict[str, Any]] | None: ...

    async def metrics(self) -> list[Metric]: ...

    async def put(self, stream_id: str, spec: StreamSpec, from_settings: bool = False) -> dict[str, Any]: ...

    async def restore(self, stream_id: str, config: StreamConfig) -> None: ...

    async def set_query(self, stream_id: str, query_id: str, query: Query | None) -> dict[str, Any]: ...

    async def remove(self, stream_id: str) -> None: ...

    async def describe(self, stream_id: str) -> dict[str, Any]: ...

    async def describe_all(self) -> list[dict[str, Any]]: ...

    async def snapshot(self, stream_id: str) -> tuple[PreviewEvent, bytes]: ...

    def preview(self, stream_id: str) -> AsyncGenerator[PreviewMessage, None]: ...

    def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AbstractAsyncContextManager[SocketHandle]: ...

    async def accept_peer(self, stream_id: str, offer: str, takes_over: bool = False) -> tuple[str, str]: ...

    async def end_peer(self, stream_id: str, session: str) -> None: ...

    async def teach(self, stream_id: str, query_id: str, examples: tuple[Example, ...]) -> None: ...

    async def lesson(self, stream_id: str, query: Query) -> Teaching: ...

    async def answered_frame(
        self, stream_id: str, query_id: str, frame: int | None, is_labelled: bool, track: int | None = None
    ) -> bytes: ...

    def call(self) -> AbstractContextManager[CallHandle]: ...


class LocalBackend:
    """The backend of a node in this process."""

    def __init__(self, node: Node, process: EngineProcess) -> None:
        self._node, self._streams, self._process = node, node.streams, process
        self.limits, self.call = node.streams.limits, node.scheduler.call
        self.snapshot, self.preview = node.streams.snapshot, node.streams.preview
        self.accept_peer = node.streams.accept_peer
        self.teach, self.answered_frame = node.scheduler.teacher.teach, node.scheduler.teacher.frame

    async def lesson(self, stream_id: str, query: Query) -> Teaching:
        scheduler = self._node.scheduler
        return Teaching(scheduler.why_unteachable(query), *scheduler.teacher.report(stream_id, query.id))

    def health(self) -> Health:
        links = self._node.links.items()
        models = tuple(
            ModelHealth(name, link.status, link.info, link.info.outage if link.info else link.failure)
            for name, link in links
        )
        return Health.of(self._process)._replace(models=models)

    def replicas(self) -> None:
        return None

    async def metrics(self) -> list[Metric]:
        return self._node.metrics.collect()

    async def put(self, stream_id: str, spec: StreamSpec, from_settings: bool = False) -> dict[str, Any]:
        return self._streams.put(stream_id, spec, from_settings=from_settings)

    async def restore(self, stream_id: str, config: StreamConfig) -> None:
        self._streams.restore(stream_id, config)

    async def set_query(self, stream_id: str, query_id: str, query: Query | None) -> dict[str, Any]:
        return self._streams.set_query(stream_id, query_id, query)

    async def remove(self, stream_id: str) -> None:
        self._streams.remove(stream_id)

    async def describe(self, stream_id: str) -> dict[str, Any]:
        return self._streams.describe(stream_id)

    async def describe_all(self) -> list[dict[str, Any]]:
        return self._streams.describe_all()

    @asynccontextmanager
    async def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AsyncIterator[SocketHandle]:
        with self._streams.connect(stream_id, tokens=tokens, tracks=tracks) as connection:
            yield connection

    async def end_peer(self, stream_id: str, session: str) -> None:
        self._streams.end_peer(stream_id, session)
