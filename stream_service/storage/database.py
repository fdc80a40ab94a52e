"""`vlmstream.sqlite3`, with the tables that several parts of the service share."""

import time
from pathlib import Path

from stream_service.storage.alert_table import AlertTable
from stream_service.storage.clock import TrustedClock
from stream_service.storage.embeddings import EmbeddingTable
from stream_service.storage.labels import LabelTable
from stream_service.storage.outbox import OutboxTable
from stream_service.storage.schema import FILE, SCHEMA
from stream_service.storage.secrets import Secrets
from stream_service.storage.sqlite_file import SqliteFile


class Database(SqliteFile):
    """Checks the file and opens it at once. Raises OSError or sqlite3.Error."""

    def __init__(self, folder: Path, retention_s: float = 30 * 86400) -> None:
        super().__init__(folder / FILE, SCHEMA)
        written_at = self.path.stat().st_mtime if self.path.exists() else time.time()
        self.open(check=True)
        self.clock, self.secrets = TrustedClock(self, written_at, retention_s), Secrets(self)
        self.labels, self.outbox = LabelTable(self), OutboxTable(self, self.clock)
        self.alerts = AlertTable(self, self.clock, self.labels, self.outbox)
        self.embeddings = EmbeddingTable(self, "alerts")
        self.embeddings.start_afresh()

    def close(self) -> None:
        self.write_later(self.clock.save)
        super().close()
