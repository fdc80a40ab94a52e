"""Finds the alerts and moments whose pictures match a text."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import TypedDict

from stream_service.events import time_as_text
from stream_service.limits import Limits
from stream_service.search.embedder import CUT_OFF, scores, search_text
from stream_service.search.indexer import NEAR_S, Indexer
from stream_service.sources.threads import in_thread
from stream_service.storage.alerts import AlertStore
from stream_service.storage.embeddings import Entry, Scope
from stream_service.storage.streams import StreamStore
from stream_service.tasks import wait_at_most

_PICTURE = "picture.jpg"
_CANDIDATES = 20  # for each match, since most may be near a better one
_FIRST_WAIT_S = 10.0  # for stored alerts to be indexed, by the search that loads the model


class Match(TypedDict):
    stream: str
    stream_name: str | None
    time: str
    score: float
    picture: str  # a link
    alert: str | None  # its id
    moment: str | None


class Found(NamedTuple):
    matches: dict[Entry, Match]  # the best first
    unindexed: int  # pictures in the scope that could not be searched yet


class Searcher:
    """Its methods raise InputError. `url` is the service's address, for the links that it gives out."""

    def __init__(
        self, indexer: Indexer, alerts: AlertStore, streams: StreamStore, limits: Limits, url: str
    ) -> None:
        self._indexer, self._alerts, self._streams = indexer, alerts, streams
        self._limits, self._url = limits, url
        self._running = 0

    async def find(self, text: str, scope: Scope, limit: int) -> Found:
        search_text(text)  # a bad one must not load the model
        self._limits.admit_call(self._running)
        self._running += 1
        try:
            scored, unindexed = await self._scored(text, scope, limit * _CANDIDATES)
        finally:
            self._running -= 1
        labels = await self._alerts.database.read(self._alerts.database.labels.all)
        names = {key: label.name for key, label in labels.items()}
        names |= {key: each.config.name for key, each in self._streams.summaries.items() if each.config.name}
        best = _distinct(sorted(scored, key=lambda entry: (-scored[entry], -entry.time)), limit)
        return Found(
            {each: self._match(each, scored[each], names.get(each.stream)) for each in best}, unindexed
        )

    async def status(self) -> dict[str, Any]:
        """Describes the model, and does not load it."""
        process = self._indexer.embedder.process
        return {
            "model": process.config.model,
            "state": process.status.state,
            "needs_download": not process.info and await in_thread(_needs_download, process.config.model),
            "done_bytes": process.progress.done_bytes,
            "total_bytes": process.progress.total_bytes,
            "error": process.failure,
        }

    def moment_signature(self, moment_id: str) -> str:
        return self._alerts.signature(moment_id, "moment")

    async def _scored(self, text: str, scope: Scope, limit: int) -> tuple[dict[Entry, float], int]:
        indexer, is_first = self._indexer, not self._indexer.embedder.process.has_been_ready
        await indexer.ready()
        vector = await indexer.embedder.embed_text(text)
        if is_first:
            await wait_at_most(_FIRST_WAIT_S, indexer.has_caught_up.wait())
        info = await indexer.ready()  # again, since a mask may have changed meanwhile
        found = [await table.file.read(table.nearest, vector, scope, limit) for table in indexer.tables]
        dots = {entry: dot for nearest in found for entry, dot in nearest.dots.items()}
        scored = zip(dots, scores(np.array(list(dots.values()), np.float32), info).tolist(), strict=True)
        return {entry: score for entry, score in scored if score >= CUT_OFF}, sum(n.unindexed for n in found)

    def _match(self, entry: Entry, score: float, stream_name: str | None) -> Match:
        is_alert = entry.kind == "alerts"
        signature = (
            self._alerts.signature(entry.id, _PICTURE) if is_alert else self.moment_signature(entry.id)
        )
        return {
            "stream": entry.stream,
            "stream_name": stream_name,
            "time": time_as_text(datetime.fromtimestamp(entry.time, UTC)),
            "score": score,
            "picture": f"{self._url}/v1/{entry.kind}/{entry.id}/{_PICTURE}?signature={signature}",
            "alert": entry.id if is_alert else None,
            "moment": None if is_alert else entry.id,
        }


def _distinct(ranked: list[Entry], limit: int) -> list[Entry]:
    """Returns the first entries, without the moments that are near an earlier one."""
    kept: list[Entry] = []
    for entry in ranked:
        is_near = any(each.stream == entry.stream and abs(each.time - entry.time) <= NEAR_S for each in kept)
        if entry.kind == "alerts" or not is_near:
            kept.append(entry)
        if len(kept) == limit:
            break
    return kept


def _needs_download(model: str) -> bool:
    from engine.models.files import needs_download  # the hub's client is slow to import

    return needs_download(model)
