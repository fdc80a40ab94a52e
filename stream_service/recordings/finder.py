"""Scores the moments of one file after another against a text, and indexes those that are new."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from engine.config import SearchInfo
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.recordings.index import Index, Row, key_of
from stream_service.recordings.moments import Moment, scan
from stream_service.recordings.reading import read_ahead
from stream_service.recordings.skimming import Damaged
from stream_service.recordings.spans import Span, spans_of
from stream_service.search.embedder import Embedder, Vector, scores
from stream_service.sources.frame import LocalImage

_FAULTS_OF_A_FILE = ("bad_source", "bad_frame", "limit_exceeded")


@dataclass
class Finder:
    embedder: Embedder
    info: SearchInfo
    text: Vector
    index: Index
    limits: Limits

    async def search(
        self, file: Path, on_progress: Callable[[Moment], None]
    ) -> tuple[list[Span], str | None]:
        """Returns the spans in what can be read of a file, and what is wrong with it."""
        moments: dict[float, Span] = {}  # by their starts

        def score(row: Row) -> None:
            moments[row.start] = Span(file, *row[:3], float(scores(row.vector @ self.text, self.info)))

        try:
            key = key_of(file, self.info.fingerprint)
        except OSError as error:
            return [], f"cannot read {file}: {error.strerror}"
        until, is_done, damage = self.index.read(key, score)
        fault = str(Damaged(file, damage)) if damage else None
        if not is_done:
            fault = await self._scan(file, key, until, score, on_progress) or fault
        return list(spans_of(list(moments.values()))), fault

    async def _scan(
        self,
        file: Path,
        key: str,
        until: float,
        score: Callable[[Row], None],
        on_progress: Callable[[Moment], None],
    ) -> str | None:
        row = None
        try:
            async with read_ahead(partial(scan, file, self.limits, since=until)) as moments:
                async for moment, image in moments:
                    vector = row.vector if row and row.start == moment.start else await self._embed(image)
                    row = Row(moment.start, moment.end, moment.best, vector)
                    score(row)
                    self.index.add(key, row, until, moment.damage)
                    until = row.end
                    on_progress(moment)
        except Damaged as error:
            self.index.finish(key, until, error.damage)
            return str(error)
        except InputError as error:
            if error.code not in _FAULTS_OF_A_FILE:
                raise
            return str(error) if str(file) in str(error) else f"{file}: {error}"
        self.index.finish(key, until, None)
        return None

    async def _embed(self, image: LocalImage) -> Vector:
        """Returns the embedding as the index rounds it, so that a second search gives the same scores."""
        return (await self.embedder.embed_image(image)).astype(np.float16).astype(np.float32)
