"""The API's way to read and change streams: with ETags, stored secrets, and storage."""

import asyncio
import hmac
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.queries.spec import Query, StreamSpec
from stream_service.storage.streams import StreamStore
from stream_service.streams.stored_secrets import with_stored_secrets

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
    """Reads and changes streams, one change to a stream at a time. Its methods raise InputError.

    `secret` signs the ETags, so that they give no password away.
    """

    def __init__(
        self, backend: Backend, store: StreamStore, secret: bytes, *, login_follows_host: bool
    ) -> None:
        self._backend, self._store, self._secret = backend, store, secret
        self._login_follows_host = login_follows_host
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by stream

    async def describe(self, stream_id: str) -> Described:
        etag = self._etag(stream_id)  # first, so that a change meanwhile makes the copy stale
        return await self._backend.describe(stream_id) | {"etag": etag}

    async def describe_all(self) -> list[Described]:
        etags = {stream_id: self._etag(stream_id) for stream_id in self._store.summaries}
        return [stream | {"etag": etags.get(stream["id"])} for stream in await self._backend.describe_all()]

    async def put(self, stream_id: str, spec: StreamSpec, when: Preconditions = _ALWAYS) -> Described:
        """Makes or replaces a stream."""
        async with self._editing(stream_id, when):
            if source := spec.origin:
                summary = self._store.summaries.get(stream_id)
                stored = summary.config.source if summary else None
                filled = with_stored_secrets(source, stored, login_follows_host=self._login_follows_host)
                spec = spec.with_source(filled)
            return await self._saved(await self._backend.put(stream_id, spec))

    async def set_query(
        self, stream_id: str, query_id: str, query: Query | None, when: Preconditions = _ALWAYS
    ) -> Described:
        """Adds, replaces or with None removes one query, and leaves the others."""
        async with self._editing(stream_id, when):
            return await self._saved(await self._backend.set_query(stream_id, query_id, query))

    async def remove(self, stream_id: str, when: Preconditions = _ALWAYS) -> None:
        """Removes a stream, also one that is stored but could not start."""
        async with self._editing(stream_id, when):
            if stream_id in self._store.summaries or stream_id not in self._store.stored:
                await self._backend.remove(stream_id)
            if stream_id in self._store.stored:
                await self._store.save(stream_id)

    @asynccontextmanager
    async def _editing(self, stream_id: str, when: Preconditions) -> AsyncIterator[None]:
        async with self._locks.setdefault(stream_id, asyncio.Lock()):
            if not when.hold(etag := self._etag(stream_id)):
                state = "has been removed" if etag is None else "has changed" if when.if_match else "exists"
                raise InputError("stale", f"the stream {stream_id[:80]!r} {state}; read it again")
            yield

    async def _saved(self, described: Described) -> Described:
        etag = self._etag(described["id"])
        if described["origin"] == "api":
            await self._store.save(described["id"])
        return described | {"etag": etag}

    def _etag(self, stream_id: str) -> str | None:
        if not (summary := self._store.summaries.get(stream_id)):
            return None
        text = "etag " + json.dumps(summary.config.to_stored())
        return f'"{hmac.new(self._secret, text.encode(), "sha256").hexdigest()[:32]}"'
