"""`moments.sqlite3`: the small pictures that streams with `remember` keep, and their embeddings."""

import json
import uuid
from pathlib import Path

from stream_service.storage.clock import TrustedClock
from stream_service.storage.embeddings import Embedding, EmbeddingTable
from stream_service.storage.migrations import Schema
from stream_service.storage.retention import Record, over_budget
from stream_service.storage.sqlite_file import SqliteFile

FILE = "moments.sqlite3"
_FORMAT_1 = """
-- `size` is that of its picture. Pictures and vectors have their own tables, so a search reads neither.
CREATE TABLE moments (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, stream TEXT NOT NULL,
    time REAL NOT NULL, trusted_time REAL NOT NULL, size INTEGER NOT NULL
);
CREATE INDEX moments_by_stream ON moments (stream, time);
CREATE TABLE pictures (number INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE embeddings (
    serial INTEGER PRIMARY KEY AUTOINCREMENT, number INTEGER NOT NULL UNIQUE,
    model TEXT NOT NULL, mask TEXT NOT NULL, vector BLOB NOT NULL
);
CREATE TRIGGER moment_deleted AFTER DELETE ON moments BEGIN
    DELETE FROM pictures WHERE number = old.number;
    DELETE FROM embeddings WHERE number = old.number;
END;
"""
SCHEMA = Schema(
    f"the remembered moments in {FILE}",
    [_FORMAT_1],
    json_columns=(),
    recovered_name="moments-recovered",
    on_create="PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL",
    on_connect="""
        PRAGMA secure_delete = ON; PRAGMA busy_timeout = 1000; PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128""",
    after_recovery="""
        DELETE FROM moments WHERE number NOT IN (SELECT number FROM pictures);
        DELETE FROM pictures WHERE number NOT IN (SELECT number FROM moments)""",
)
_BESIDE_BYTES = 2000  # about what a moment takes besides its picture
_PRUNED_TO = 0.98  # of the budget, since pruning reads every row


class MomentFile(SqliteFile):
    """The file is made with the first moment. These methods block, and belong to its thread."""

    def __init__(self, folder: Path, clock: TrustedClock, most_bytes: float) -> None:
        super().__init__(folder / FILE, SCHEMA)
        self.embeddings = EmbeddingTable(self, "moments")
        self.is_used = self.path.exists()  # until it is, nothing is to be read or deleted
        self._clock, self._most_bytes = clock, most_bytes

    def add(self, stream_id: str, time: float, jpeg: bytes, embedding: Embedding | None) -> None:
        self.is_used, moment_id = True, uuid.uuid4().hex
        row = (moment_id, stream_id, time, self._clock.trusted(time), len(jpeg))
        self.commit(
            ("INSERT INTO moments VALUES (NULL, ?, ?, ?, ?, ?)", *row),
            ("INSERT INTO pictures VALUES (last_insert_rowid(), ?)", jpeg),
        )
        if embedding:
            self.embeddings.add(moment_id, embedding)
        self._keep_within_budget()

    def picture(self, moment_id: str) -> bytes | None:
        statement = "SELECT jpeg FROM moments JOIN pictures USING (number) WHERE id = ?"
        jpeg: bytes | None = self.one(statement, moment_id) if self.is_used else None
        return jpeg

    def delete(self, moment_id: str) -> bool:
        """Returns whether there was such a moment."""
        return bool(self._delete("id = ?", moment_id))

    def erase(self, stream_id: str, since: float = float("-inf"), until: float = float("inf")) -> int:
        """Deletes a stream's moments, and returns their number."""
        return self._delete("stream = ? AND time BETWEEN ? AND ?", stream_id, since, until)

    def prune(self) -> None:
        """Deletes what is too old or too much."""
        if self.is_used:
            self._delete("trusted_time < ?", self._clock.oldest_kept())
            self._keep_within_budget()

    def _keep_within_budget(self) -> None:
        used = self.one("PRAGMA page_count") * self.one("PRAGMA page_size")
        if used > self._most_bytes:
            rows = self.execute("SELECT id, stream, size + ? FROM moments ORDER BY number", _BESIDE_BYTES)
            records = [Record(*row) for row in rows]
            room = sum(record.size for record in records) * _PRUNED_TO * self._most_bytes / used
            ids = json.dumps([record.id for record in over_budget(records, room)])
            self._delete("id IN (SELECT value FROM json_each(?))", ids)

    def _delete(self, test: str, *values: object) -> int:
        """Deletes moments, and leaves no trace of them in the file or its log. Returns their number."""
        if not self.is_used:
            return 0
        with self.connection:
            count = self.execute(f"DELETE FROM moments WHERE {test}", *values).rowcount
        if count:
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return count
