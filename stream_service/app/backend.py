"""The interface through which the API reaches streams and models, in this process or on Ray."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, overload

from prometheus_client import Metric

import engine
from engine import Branch, Progress
from engine.config import ModelInfo
from engine.process.parent import EngineProcess, ModelStatus
from stream_service.alerts.problems import Findings
from stream_service.app.node import Node
from stream_service.errors import InputError
from stream_service.events import PreviewMessage
from stream_service.limits import Limits
from stream_service.scheduling.calls import Part
from stream_service.streams.outbox import Outbox

P = ParamSpec("P")
T = TypeVar("T")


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


async def awaited(result: Awaitable[T] | T) -> T:
    """Returns the result of a function that may or may not be a coroutine."""
    return await result if inspect.isawaitable(result) else result


_Forwarded = Callable[Concatenate["Backend", str, P], Coroutine[Any, Any, T]]


@overload
def _on_node(
    method_of: Callable[[Node], Callable[Concatenate[str, P], Coroutine[Any, Any, T]]], **kind: bool
) -> _Forwarded[P, T]: ...
@overload
def _on_node(
    method_of: Callable[[Node], Callable[Concatenate[str, P], T]], **kind: bool
) -> _Forwarded[P, T]: ...
def _on_node(method_of: Callable[[Node], Callable[..., object]], **kind: bool) -> Any:
    """Wraps a node's method, whose first argument is a stream's id. `kind` goes to `run_on_node`."""

    async def forward(backend: "Backend", stream_id: str, /, *args: Any, **kwargs: Any) -> Any:
        return await backend.run_on_node(
            stream_id, lambda node: method_of(node)(stream_id, *args, **kwargs), **kind
        )

    return forward


class Backend(ABC):
    """Reaches each stream's node. Its methods raise InputError.

    A new method about one stream takes one line here, and then works on Ray too, if its arguments and its
    result can be pickled.
    """

    limits: Limits

    put = _on_node(lambda node: node.streams.put, creates=True, describes=True)
    restore = _on_node(lambda node: node.streams.restore, creates=True)
    set_query = _on_node(lambda node: node.streams.set_query, describes=True)
    remove = _on_node(lambda node: node.streams.remove)
    describe = _on_node(lambda node: node.streams.describe, describes=True)
    snapshot = _on_node(lambda node: node.streams.snapshot)
    accept_peer = _on_node(lambda node: node.streams.accept_peer, creates=True)
    end_peer = _on_node(lambda node: node.streams.end_peer)
    teach = _on_node(lambda node: node.scheduler.teacher.teach)
    answered_frame = _on_node(lambda node: node.scheduler.teacher.frame)
    lesson = _on_node(lambda node: node.teaching)
    ask = _on_node(lambda node: node.ask)

    @abstractmethod
    async def run_on_node(
        self,
        stream_id: str,
        work: Callable[[Node], object],
        *,
        creates: bool = False,
        describes: bool = False,
    ) -> Any:
        """Runs `work` on a stream's node.

        With `creates`, the stream may be new. With `describes`, the result is the stream as the API shows it.
        """

    @abstractmethod
    def health(self) -> Health: ...

    def replicas(self) -> list[dict[str, Any]]:
        return []

    @abstractmethod
    async def metrics(self) -> list[Metric]: ...

    @abstractmethod
    async def describe_all(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    async def problems(self) -> dict[str, Findings]: ...

    @abstractmethod
    def preview(self, stream_id: str) -> AsyncGenerator[PreviewMessage, None]: ...

    @abstractmethod
    def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AbstractAsyncContextManager[SocketHandle]: ...

    @abstractmethod
    def call(self) -> AbstractContextManager[CallHandle]: ...


class LocalBackend(Backend):
    """The backend of a node in this process."""

    def __init__(self, node: Node, process: EngineProcess) -> None:
        self._node, self._streams, self._process = node, node.streams, process
        self.limits = node.streams.limits

    async def run_on_node(self, stream_id: str, work: Callable[[Node], object], **_: bool) -> Any:
        return await awaited(work(self._node))

    def health(self) -> Health:
        links = self._node.links.items()
        models = tuple(
            ModelHealth(name, link.status, link.info, link.info.outage if link.info else link.failure)
            for name, link in links
        )
        return Health.of(self._process)._replace(models=models)

    async def metrics(self) -> list[Metric]:
        return self._node.metrics.collect()

    async def describe_all(self) -> list[dict[str, Any]]:
        return self._streams.describe_all()

    async def problems(self) -> dict[str, Findings]:
        return self._node.problems()

    @asynccontextmanager
    async def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AsyncIterator[SocketHandle]:
        with self._streams.connect(stream_id, tokens=tokens, tracks=tracks) as connection:
            yield connection

    def preview(self, stream_id: str) -> AsyncGenerator[PreviewMessage, None]:
        return self._streams.preview(stream_id)

    def call(self) -> AbstractContextManager[CallHandle]:
        return self._node.scheduler.call()
