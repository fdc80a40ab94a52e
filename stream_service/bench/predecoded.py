"""A backend that can skip decoding, to imitate a machine with enough cores to decode at any rate."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from engine.process.parent import EngineProcess
from engine.request import Pixels
from stream_service.app.backend import LocalBackend, SocketHandle
from stream_service.app.node import Node
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.images import encoded_image
from stream_service.streams.connection import Connection


class Predecoded(LocalBackend):
    """Once `images` is set, a new socket checks each pushed image's header and uses one of these instead."""

    def __init__(self, node: Node, process: EngineProcess) -> None:
        super().__init__(node, process)
        self.images: list[Pixels] = []

    @asynccontextmanager
    async def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False
    ) -> AsyncIterator[SocketHandle]:
        with self._streams.connect(stream_id, tokens=tokens, tracks=tracks) as connection:
            yield _PredecodedSocket(connection, self) if self.images else connection


class _PredecodedSocket:
    def __init__(self, connection: Connection, backend: Predecoded) -> None:
        self.events, self.set_queries = connection.events, connection.set_queries
        self.flush, self.report = connection.flush, connection.report
        self._push, self._backend, self._indices = connection.push, backend, count()

    def push_image(self, data: bytes) -> None:
        encoded_image(data, self._backend.limits)
        index, images = next(self._indices), self._backend.images
        self._push(Frame(index=index, image=LocalImage(lambda: images[index % len(images)])))
