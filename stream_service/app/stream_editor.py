"""The API's way to read and change streams: with ETags, stored secrets, and storage."""

import asyncio
import json
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.queries.schemas import off_loop
from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import StreamSpec, parse_stored
from stream_service.sources.address import PROTOCOLS
from stream_service.storage.database import Database
from stream_service.storage.moments import MomentFile
from stream_service.storage.results.recorder import ResultRecorder
from stream_service.storage.streams import StreamStore
from stream_service.streams.config import Origin, StreamConfig
from stream_service.streams.edits import edited

log = logging.getLogger(__name__)

Described = dict[str, Any]  # a stream, as the API shows it


class Preconditions(NamedTuple):
    """A request's `If-Match` and `If-None-Match` headers."""

    if_match: str | None = None
    if_none_match: str | None = None

    def hold(self, etag: str | None) -> bool:
        """`etag` is None for a stream that does not exist."""
        if self.if_match is not None and not _names(self.if_match, etag):
            return False
        return self.if_none_match is None or not _names(self.if_none_match, etag)


def _names(header: str, etag: str | None) -> bool:
    # A proxy that compresses a reply makes its tag weak, and people leave out the quotes.
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")}
    return etag is not None and bool(tags & {"*", etag.strip('"')})


_ALWAYS = Preconditions()


class StreamEditor:
    """Reads and changes streams, one change to a stream at a time. Its methods raise InputError."""

    def __init__(
        self,
        backend: Backend,
        store: StreamStore,
        history: ResultRecorder,
        database: Database,
        moments: MomentFile,
    ) -> None:
        self._backend, self._store, self._history, self._database = backend, store, history, database
        self._moments = moments
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by stream

    async def start(self, entries: Mapping[str, StreamSpec]) -> None:
        """Starts the settings' streams, and then the stored ones. One that cannot start stays stored."""
        stored = self._store.stored
        for stream_id in dict.fromkeys([*entries, *stored]):
            if stream_id not in stored:
                await self._backend.put(stream_id, entries[stream_id], from_settings=True)
                continue
            try:
                config = StreamConfig.of(spec := parse_stored(stored[stream_id]), self._origin(stream_id))
                await self._check_limits(spec)
                await self._backend.restore(stream_id, config)
            except InputError as error:
                log.warning("the stored stream %r is not started: %s", stream_id, error)

    def check_started(self, stream_id: str) -> None:
        """Refuses a stored stream that is not running, so that no temporary stream takes its records."""
        if stream_id in self._store.stored and stream_id not in self._store.summaries:
            message = f"the stream {stream_id!r} is stored but could not start; the log says why"
            raise InputError("not_found", message, param="id")

    async def describe(self, stream_id: str) -> Described:
        self.check_started(stream_id)
        beside = self._beside(stream_id)  # first, so that a change meanwhile makes the copy stale
        return await self._backend.describe(stream_id) | beside

    async def describe_all(self) -> list[Described]:
        beside = {stream_id: self._beside(stream_id) for stream_id in self._store.summaries}
        new = {"etag": None, "edited": False}
        return [stream | beside.get(stream["id"], new) for stream in await self._backend.describe_all()]

    async def put(self, stream_id: str, edit: StreamSpec, when: Preconditions = _ALWAYS) -> Described:
        """Makes a stream, or changes the fields that the edit gives."""
        async with self._editing(stream_id, when):
            spec = edited(former := self._spec(stream_id), edit)
            if (source := spec.origin) and not source.is_network and spec.source != former.source:
                message = (
                    f"through the API a source is a URL ({', '.join(PROTOCOLS)}), not a file or a device"
                )
                raise InputError("bad_source", message, param="source")
            await self._check_limits(spec)
            if stream_id in self._store.removed:
                await self._retire(stream_id)
            return await self._saved(
                await self._backend.put(stream_id, spec, stream_id in self._store.entries)
            )

    async def set_query(
        self, stream_id: str, query_id: str, query: Query | None, when: Preconditions = _ALWAYS
    ) -> Described:
        """Adds, replaces or with None removes one query, and leaves the others."""
        async with self._editing(stream_id, when):
            self.check_started(stream_id)
            return await self._saved(await self._backend.set_query(stream_id, query_id, query))

    async def remove(self, stream_id: str, when: Preconditions = _ALWAYS) -> None:
        """Removes a stream, also one that is stored but could not start."""
        async with self._editing(stream_id, when):
            is_stored = stream_id in self._store.stored
            if stream_id in self._store.summaries or not is_stored:
                await self._backend.remove(stream_id)
            if is_stored:
                await self._store.delete(stream_id)
            with suppress(InputError):  # it is logged, and must not keep the examples from being deleted
                await self._moments.write(self._moments.erase, stream_id)

    @asynccontextmanager
    async def _editing(self, stream_id: str, when: Preconditions) -> AsyncIterator[None]:
        async with self._locks.setdefault(stream_id, asyncio.Lock()):
            if not when.hold(etag := self._etag(stream_id)):
                state = "has been removed" if etag is None else "has changed" if when.if_match else "exists"
                raise InputError("stale", f"the stream {stream_id[:80]!r} {state}; read it again")
            yield

    def _origin(self, stream_id: str) -> Origin:
        return "settings" if stream_id in self._store.entries else "api"

    def _spec(self, stream_id: str) -> StreamSpec:
        """Returns the stream as it runs, or as it is stored, or an empty one."""
        if summary := self._store.summaries.get(stream_id):
            return summary.config.to_spec()
        return parse_stored(self._store.stored.get(stream_id, {}))

    async def _check_limits(self, spec: StreamSpec) -> None:
        await off_loop(partial(spec.check, self._backend.limits, is_stored=True))

    async def _retire(self, stream_id: str) -> None:
        """Moves a removed stream's alerts and history to another id, so that its successor starts empty."""
        new_id = f"{stream_id[:47]}-removed-{secrets.token_hex(4)}"
        await self._history.rename(stream_id, new_id)
        await self._database.write(self._database.alerts.rename_stream, stream_id, new_id)
        await self._store.forget_removed(stream_id)
        log.info("%s is a new stream; the records of the removed one are now under %s", stream_id, new_id)

    async def _saved(self, described: Described) -> Described:
        await self._store.save(described["id"])
        return described | self._beside(described["id"])

    def _beside(self, stream_id: str) -> Described:
        return {"etag": self._etag(stream_id), "edited": self._store.is_edited(stream_id)}

    def _etag(self, stream_id: str) -> str | None:
        summary = self._store.summaries.get(stream_id)
        if not (written := summary.config.to_stored() if summary else self._store.stored.get(stream_id)):
            return None
        # It is signed, since a plain hash could give a password away.
        signature = self._database.secrets.sign(f"etag {json.dumps(written)}")
        return f'"{signature}"'
