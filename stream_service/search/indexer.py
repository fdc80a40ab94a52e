"""Stores the streams' moments, and embeds them and the alerts' pictures."""

import asyncio
import json
import logging
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

from engine.config import SearchInfo
from stream_service.errors import BadFrame, InputError
from stream_service.events import AlertEvent
from stream_service.search.embedder import Embedder
from stream_service.search.pacer import Pacer
from stream_service.search.picker import Moment
from stream_service.settings.model import Settings
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import stored_image
from stream_service.storage.alerts import AlertStore
from stream_service.storage.embeddings import Embedding, EmbeddingTable, Entry
from stream_service.storage.moments import MomentFile
from stream_service.storage.streams import StreamStore
from stream_service.streams.listeners import Listener, StreamSummary
from stream_service.tasks import Backoff, first_to_end

log = logging.getLogger(__name__)

NEAR_S = 10.0  # pictures of one stream that are this close are taken to show the same
_BATCH = 32  # of pictures without an embedding, since finding them may read every row
_PRUNE_EACH_S = 600.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5.0, 600.0


class Indexer(Listener):
    """Keeps the embeddings up to date, from the first search or `remember` on. Methods raise InputError."""

    def __init__(self, settings: Settings, alerts: AlertStore, streams: StreamStore) -> None:
        self.embedder, self._database = Embedder(settings), alerts.database
        self.moments = MomentFile(self._database.path.parent, self._database.clock, settings.moments_mb * 1e6)
        self.has_caught_up = asyncio.Event()
        self._alerts, self._streams = alerts, streams
        self._pacer = Pacer(self.embedder)
        self._is_wanted, self._has_work = asyncio.Event(), asyncio.Event()
        self._checked: tuple[str, dict[str, str]] | None = None  # the model and masks of all embeddings

    @property
    def tables(self) -> list[EmbeddingTable]:
        return [self._database.embeddings, *[self.moments.embeddings] * self.moments.is_used]

    def on_summary(self, summary: StreamSummary) -> None:
        if summary.config.remember:
            self._is_wanted.set()
        if summary.config.origin != "socket":  # its mask may have changed
            self._has_work.set()

    def on_alert(self, event: AlertEvent) -> None:
        if event["state"] == "started":
            self._has_work.set()

    async def ready(self) -> SearchInfo:
        """Waits for the model, and deletes the embeddings that must no longer be compared with its."""
        self._is_wanted.set()
        info = await self.embedder.loaded()
        masks = {stream_id: self._mask_text(stream_id) for stream_id in self._streams.summaries}
        model, former = self._checked or (None, {})
        changed = {key: mask for key, mask in masks.items() if former.get(key) != mask}
        if changed or model != info.fingerprint:
            for table in self.tables:
                await table.file.write(table.drop_outdated, info.fingerprint, changed)
            self._checked = info.fingerprint, masks
            self._has_work.set()
        return info

    async def remember(self, moment: Moment) -> None:
        """Stores a moment in its turn. While the model is not ready, it is embedded later."""
        embedding = None
        if self.embedder.process.info:
            with suppress(InputError):
                embedding = await self._embed(moment.stream, moment.jpeg)
        summary = self._streams.summaries.get(moment.stream)
        if summary and summary.config.remember:  # it may have been removed and erased meanwhile
            await self.moments.write(self.moments.add, *moment, embedding)
            if not embedding:
                self._has_work.set()

    async def forget_around(self, alert: AlertEvent) -> None:
        """Deletes the moments that show the same as a deleted alert, or a search would find them instead."""
        time = datetime.fromisoformat(alert["time"]).timestamp()
        await self.moments.write(self.moments.erase, alert["stream"], time - NEAR_S, time + NEAR_S)

    async def stored_jpeg(self, entry: Entry) -> bytes | None:
        if entry.kind == "alerts":
            return await self._alerts.picture(entry.id)
        return await self.moments.read(self.moments.picture, entry.id)

    async def image(self, stream_id: str, jpeg: bytes | None) -> LocalImage:
        """Returns a stream's stored picture as a model may see it. Search reads them in no other way."""
        if not jpeg:
            raise InputError("bad_frame", "its picture is gone")
        return stored_image(jpeg, await self._streams.mask_of_pictures(stream_id))

    async def run(self) -> NoReturn:
        await first_to_end(self.embedder.run(), self._index(), self._prune())

    async def aclose(self) -> None:
        await asyncio.to_thread(self.moments.close)

    def _mask_text(self, stream_id: str) -> str:
        return json.dumps(self._streams.mask_of(stream_id))

    async def _embed(self, stream_id: str, jpeg: bytes | None) -> Embedding | None:
        """Embeds a picture in its turn. Returns None if the mask or the model has changed meanwhile."""
        async with self._pacer.turn():
            info, mask, vector = await self.ready(), self._mask_text(stream_id), None
            with suppress(BadFrame):
                vector = await self.embedder.embed_image(await self.image(stream_id, jpeg))
        is_current = self.embedder.process.info is info and mask == self._mask_text(stream_id)
        return Embedding(vector, info.fingerprint, mask) if is_current else None

    async def _index(self) -> NoReturn:
        await self._is_wanted.wait()
        backoff = Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S)
        while True:
            try:
                self._has_work.clear()
                if not await self._index_batch():
                    self.has_caught_up.set()
                    await self._has_work.wait()
                backoff.reset()
            except InputError as error:
                pause_s = backoff.next_s()
                log.error("pictures are not indexed for search: %s; trying again in %g s", error, pause_s)
                await asyncio.sleep(pause_s)

    async def _index_batch(self) -> bool:
        """Embeds the newest pictures that have no embedding. Returns whether there were any."""
        await self.ready()
        missing = [
            (entry, table) for table in self.tables for entry in await table.file.read(table.missing, _BATCH)
        ]
        for entry, table in sorted(missing, key=lambda each: -each[0].time)[:_BATCH]:
            if embedding := await self._embed(entry.stream, await self.stored_jpeg(entry)):
                await table.file.write(table.add, entry.id, embedding)
        return bool(missing)

    async def _prune(self) -> NoReturn:
        while True:
            try:
                await self.moments.read(self.moments.prune)
                for table in self.tables if self._checked else ():
                    await table.file.read(table.refresh)
            except InputError as error:
                self.moments.note_failure(error)
            await asyncio.sleep(min(_PRUNE_EACH_S, max(self._database.clock.retention_s, 1.0)))
