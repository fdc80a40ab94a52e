"""The history's recorder under a kill, a wrong clock, a full disk and a damaged file."""

import sqlite3
import time
from contextlib import aclosing, closing
from types import SimpleNamespace

import pytest

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.database import Database
from stream_service.storage.results import recorder as recording
from stream_service.storage.results.listing import ChangeSelection, find
from stream_service.storage.results.recorder import ResultRecorder
from stream_service.storage.results.rows import microseconds_as_text
from stream_service.storage.results.schema import FILE
from stream_service.storage.results.summary import Chart, summarize
from stream_service.streams.config import StreamConfig
from stream_service.streams.events import status
from stream_service.streams.listeners import StreamSummary

DAY = 86400


class Machine:
    """A computer whose clocks the test sets, with one stored stream."""

    def __init__(self, folder):
        self.folder, self.running, self.database = folder, 0, None
        self.wall = self.began = int(time.time())

    def run(self, seconds):
        self.wall, self.running = self.wall + seconds, self.running + seconds

    def stop_database(self):
        if self.database:
            self.database.close()
        self.database = None

    def start(self, **settings):
        self.stop_database()
        self.database = Database(self.folder)
        self.recorder = ResultRecorder(Settings(**settings), self.database)
        self.recorder.on_summary(StreamSummary("door", StreamConfig("api"), frozenset(), True, False))
        return aclosing(self.recorder)

    def answer(self, value, then_s=1):
        change = dict.fromkeys(("pts", "probability", "count", "mark"))
        change |= {"stream": "door", "query": "q", "kind": "ask", "prompt": "What?", "value": value}
        self.recorder.on_change(change | {"time": microseconds_as_text(self.wall * 10**6)})
        self.run(then_s)

    async def tick(self):
        await self.recorder.tick()

    async def values(self):
        await self.recorder.flush()
        selection = ChangeSelection(stream="door", oldest_first=True, limit=10_000)
        return [each["value"] for each in (await self.recorder.file.select(find, selection))[0]]

    async def seconds(self, since):
        await self.recorder.flush()
        now = self.wall * 10**6
        chart = Chart(stream="door", query="q", since=since * 10**6, until=now, now=now)
        states = (await self.recorder.file.select(summarize, chart))["states"]
        return {state["value"]: round(state["seconds"]) for state in states if state["seconds"] >= 1}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    clocks = SimpleNamespace(
        time=lambda: machine.wall,
        time_ns=lambda: machine.wall * 10**9,
        monotonic=lambda: machine.running,
        monotonic_ns=lambda: machine.running * 10**9,
    )
    for module in ("clock", "results.recorder", "results.file"):
        monkeypatch.setattr(f"stream_service.storage.{module}.time", clocks)
    yield machine
    machine.database.close()


@pytest.mark.parametrize("is_killed", [False, True])
async def test_the_time_without_the_service_is_a_gap(machine, is_killed):
    machine.start()
    machine.answer("a", then_s=100)
    await machine.tick()
    machine.run(3)
    machine.recorder.file.close() if is_killed else await machine.recorder.aclose()
    machine.run(500)
    async with machine.start():
        assert await machine.values() == ["a", None]
        machine.answer("a", then_s=10)
        unnoted = 3 * is_killed
        assert await machine.seconds(machine.began) == {"a": 113 - unnoted, None: 500 + unnoted}


async def test_a_lost_replica_begins_one_gap(machine):
    async with machine.start():
        machine.answer("a")
        for _ in range(2):
            machine.recorder.on_status(status("door", "connecting", "lost"))
        assert await machine.values() == ["a", None]


@pytest.mark.parametrize("days", [40, 4000, -40, -20000])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_jump_of_the_clock_and_back_erases_nothing_and_rows_still_age(machine, days, restarts):
    machine.start()
    for value, jump in [("before", days), ("wrong", -days), ("after", 0)]:
        machine.answer(value, then_s=1000)
        await machine.tick()
        if restarts:
            await machine.recorder.aclose()
            machine.stop_database()
        machine.wall += jump * DAY
        if restarts:
            machine.start()
        await machine.tick()
    async with aclosing(machine.recorder):
        assert set(await machine.values()) == {"before", "wrong", "after", None}
        seconds = await machine.seconds(machine.began)
        assert (seconds["before"], seconds[None], seconds["after"]) == (1000, 1000, 1000)
        for value in ("later", "last"):
            machine.answer(value, then_s=20 * DAY)
            await machine.tick()
        assert set(await machine.values()) == {"later", "last"}


async def test_an_answer_holds_on_when_a_clock_that_went_back_has_caught_up(machine):
    async with machine.start():
        machine.answer("a", then_s=3600)
        await machine.tick()
        machine.wall -= 1800
        machine.answer("b", then_s=1801)
        await machine.tick()
        machine.run(1000)
        assert await machine.seconds(machine.wall - 1000) == {"b": 1000}


async def test_changes_wait_out_a_full_disk_and_what_memory_cannot_hold_is_a_gap(
    machine, monkeypatch, caplog
):
    monkeypatch.setattr(recording, "_MOST_WAITING_BYTES", 30_000)
    texts = [str(number) * 10_000 for number in range(6)]
    async with machine.start():
        machine.answer("a")
        await machine.tick()
        await machine.recorder.file.select(sqlite3.Connection.execute, "PRAGMA max_page_count = 1")
        for text in texts:
            machine.answer(text)
            await machine.tick()
        assert await machine.values() == ["a"]
        assert "disk is full" in machine.recorder.file.failure
        await machine.recorder.file.select(sqlite3.Connection.execute, "PRAGMA max_page_count = 1000")
        await machine.tick()
        assert machine.recorder.file.failure is None
        assert await machine.values() == ["a", *texts[:3], None, texts[-1]]
    assert caplog.text.count(f"{FILE} cannot be used: database or disk is full") == 1


@pytest.mark.parametrize("intact_bytes", [0, 3 * 8192])
async def test_a_damaged_file_is_named_and_kept_and_the_history_goes_on(machine, caplog, intact_bytes):
    async with machine.start():
        machine.answer("old")
    stored = (machine.folder / FILE).read_bytes()
    (machine.folder / FILE).write_bytes(damaged := stored[:intact_bytes].ljust(len(stored), b"x"))
    async with machine.start():
        machine.answer("new")
        await machine.tick()
        assert await machine.values() == ["new"]
    async with machine.start():
        assert await machine.values() == ["new", None]
    assert (machine.folder / FILE).read_bytes() == damaged
    assert f"{FILE} is damaged" in caplog.text


async def test_one_bad_page_costs_only_its_own_rows_and_the_present_answer_goes_on(machine):
    texts = [f"answer {number:04}" for number in range(2000)]
    async with machine.start():
        for text in texts:
            machine.answer(text)
    stored = bytearray((machine.folder / FILE).read_bytes())
    page = stored.index(b'"answer 1000"', 8 * 8192) // 8192 * 8192
    stored[page : page + 8192] = bytes(8192)
    (machine.folder / FILE).write_bytes(stored)
    async with machine.start():
        machine.answer("new")
        kept = await machine.values()
        assert 1500 < len(set(kept) & set(texts)) < 2000 and kept[-3:] == [texts[-1], None, "new"]
        await machine.tick()
        machine.run(100)
        assert await machine.seconds(machine.wall - 100) == {"new": 100}


async def test_a_file_of_a_later_format_is_left_alone(machine, caplog):
    with closing(sqlite3.connect(machine.folder / FILE)) as db:
        db.execute("PRAGMA user_version = 99")
    stored = (machine.folder / FILE).read_bytes()
    async with machine.start():
        machine.answer("a")
        with pytest.raises(InputError, match="format 99, from a later vlmstream"):
            await machine.values()
    assert (machine.folder / FILE).read_bytes() == stored and "format 99" in caplog.text


async def test_a_budget_of_zero_records_nothing(machine):
    async with machine.start(history_mb=0):
        machine.answer("a")
        await machine.tick()
    assert list(machine.folder.glob("results*")) == []
