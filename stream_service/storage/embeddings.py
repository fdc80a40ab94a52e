"""The table `embeddings`, which the alerts' file and the moments' file each have."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_service.storage.sqlite_file import SqliteFile

Kind = Literal["alerts", "moments"]  # the table whose pictures are embedded

_SEARCHED: dict[Kind, str] = {"alerts": "withheld IS NULL AND picture_bytes > 0", "moments": "true"}
# As small as float16, and NumPy multiplies it several times faster.
_NUMBER, _ONE = np.dtype("<i2"), 32767
_BLOCK_ROWS = 2048


class Entry(NamedTuple):
    """An alert or a moment, as a picture that can be found."""

    kind: Kind
    id: str
    stream: str
    time: float


class Embedding(NamedTuple):
    vector: NDArray[np.float32] | None  # None if the picture cannot be read, so that it is not tried again
    model: str  # its fingerprint
    mask: str  # under which the picture was read


class Scope(NamedTuple):
    """Where and when to search."""

    stream: str | None = None
    since: float | None = None
    until: float | None = None


class Nearest(NamedTuple):
    dots: dict[Entry, float]
    unindexed: int  # pictures in the scope that have no embedding yet


class _Block(NamedTuple):
    serials: NDArray[np.int64]
    vectors: NDArray[np.int16]


class EmbeddingTable:
    """Stores and compares embeddings. Its methods block, and belong to the file's thread.

    It holds the vectors in memory once they have been compared. Which of them count is always up to the file.
    """

    def __init__(self, file: SqliteFile, kind: Kind) -> None:
        self.file, self._kind = file, kind
        self._joined = f"{kind} LEFT JOIN embeddings USING (number) WHERE {_SEARCHED[kind]}"
        self._blocks: list[_Block] = []
        self._last_serial = 0
        file.on_open.append(self.start_afresh)

    def start_afresh(self) -> None:
        """Deletes the embeddings of rows that a recovery lost, since new rows may get their numbers."""
        self.file.commit((f"DELETE FROM embeddings WHERE number NOT IN (SELECT number FROM {self._kind})",))
        self._blocks, self._last_serial = [], 0

    def add(self, entry_id: str, embedding: Embedding) -> None:
        """Stores a picture's embedding, unless that has been deleted meanwhile."""
        vector, model, mask = embedding
        data = b"" if vector is None else np.rint(vector * _ONE).astype(_NUMBER).tobytes()
        selected = f"SELECT NULL, number, ?, ?, ? FROM {self._kind} WHERE id = ?"
        self.file.commit((f"INSERT OR REPLACE INTO embeddings {selected}", model, mask, data, entry_id))

    def missing(self, limit: int) -> list[Entry]:
        """Returns the newest pictures that have no embedding."""
        statement = f"SELECT id, stream, time FROM {self._joined} AND serial IS NULL"
        rows = self.file.execute(f"{statement} ORDER BY number DESC LIMIT ?", limit)
        return [Entry(self._kind, *row) for row in rows]

    def drop_outdated(self, model: str, masks: Mapping[str, str]) -> None:
        """Deletes the embeddings that another model made, or that were made under another mask."""
        of_stream = f"mask != ? AND number IN (SELECT number FROM {self._kind} WHERE stream = ?)"
        self.file.commit(
            ("DELETE FROM embeddings WHERE model != ?", model),
            *((f"DELETE FROM embeddings WHERE {of_stream}", mask, key) for key, mask in masks.items()),
        )
        self.refresh()

    def refresh(self) -> None:
        """Frees the memory of deleted vectors, and reads the new ones."""
        stored = self._serials("SELECT json_group_array(serial) FROM embeddings")[0]
        blocks, self._blocks = self._blocks, []
        while blocks:
            block = blocks.pop(0)
            if (kept := np.isin(block.serials, stored, kind="table")).any():
                self._blocks.append(block if kept.all() else _Block(block.serials[kept], block.vectors[kept]))
        self._read_new()

    def nearest(self, vector: NDArray[np.float32], scope: Scope, limit: int) -> Nearest:
        """Returns the pictures whose embeddings have the largest dot products with a vector."""
        self._read_new()
        tests = {"stream = ?": scope.stream, "time >= ?": scope.since, "time < ?": scope.until}
        given = {f" AND {test}": value for test, value in tests.items() if value is not None}
        counted = "json_group_array(serial) FILTER (WHERE serial NOT NULL), count(*) - count(serial)"
        wanted, unindexed = self._serials(
            f"SELECT {counted} FROM {self._joined}{''.join(given)}", *given.values()
        )
        if not self._blocks:
            return Nearest({}, unindexed)
        serials = np.concatenate([block.serials for block in self._blocks])
        # Not `@`, whose threads go on spinning afterwards, and take the cores from the models.
        dots = np.concatenate([np.einsum("ij,j->i", block.vectors, vector) for block in self._blocks]) / _ONE
        places = np.isin(serials, wanted).nonzero()[0]
        best = {int(serials[at]): float(dots[at]) for at in places[np.argsort(-dots[places])[:limit]]}
        statement = f"SELECT serial, id, stream, time FROM embeddings JOIN {self._kind} USING (number)"
        rows = self.file.execute(
            f"{statement} WHERE serial IN (SELECT value FROM json_each(?))", json.dumps(list(best))
        )
        return Nearest({Entry(self._kind, *row): best[serial] for serial, *row in rows}, unindexed)

    def _serials(self, statement: str, *values: object) -> tuple[Any, ...]:
        """Runs a statement whose first value is a JSON list. A row for each would take far longer."""
        text, *rest = self.file.execute(statement, *values).fetchone()
        return np.array(json.loads(text), np.int64), *rest

    def _read_new(self) -> None:
        statement = "SELECT serial, vector FROM embeddings WHERE serial > ? AND length(vector)"
        cursor = self.file.execute(f"{statement} ORDER BY serial", self._last_serial)
        while rows := cursor.fetchmany(_BLOCK_ROWS):
            serials, vectors = zip(*rows, strict=True)
            new = _Block(np.array(serials), np.frombuffer(b"".join(vectors), _NUMBER).reshape(len(rows), -1))
            if self._blocks and len(self._blocks[-1].serials) < _BLOCK_ROWS:
                last = self._blocks.pop()
                new = _Block(np.append(last.serials, new.serials), np.vstack([last.vectors, new.vectors]))
            self._blocks.append(new)
            self._last_serial = serials[-1]
