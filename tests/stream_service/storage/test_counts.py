import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stream_service.queries.spec import Query
from stream_service.storage import counts as counts_module
from stream_service.storage.counts import CountStore
from stream_service.storage.database import Database
from stream_service.storage.schema import FILE
from stream_service.streams.config import StreamConfig
from stream_service.streams.listeners import StreamSummary
from tests.support.waiting import until

CARS = Query(id="cars", kind="detect", prompt="car", line=[(0, 0.5), (1, 0.5)])


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.executescript(Path(__file__).with_name("format_3.sql").read_text())
    with closing(Database(tmp_path)) as database:
        yield database


def start(counts, *queries):
    for config, is_new in [(StreamConfig(), True), (StreamConfig(queries=queries), False)]:
        counts.on_summary(StreamSummary("gate", config, frozenset(), False, False, is_new=is_new))


async def test_stored_counts_go_on_with_their_line_and_end_with_it(database):
    start(counts := CountStore(database), CARS)
    assert counts.of("gate") == {"cars": {"in": 14, "out": 19}}
    start(counts)
    await counts.aclose()
    assert CountStore(database).tallies == {}


async def test_counts_that_cannot_be_written_are_stored_later(database, monkeypatch):
    monkeypatch.setattr(counts_module, "_RETRY_S", 0.01)
    running = asyncio.create_task((counts := CountStore(database)).run())
    database.connection.execute("PRAGMA query_only = ON")
    counts.on_crossing({"stream": "gate", "query": "cars", "counts": {"in": 15, "out": 19}})
    await until(lambda: database.failure)
    await database.read(database.connection.execute, "PRAGMA query_only = OFF")
    await until(lambda: not database.failure)
    running.cancel()
    assert CountStore(database).of("gate") == {"cars": {"in": 15, "out": 19}}
