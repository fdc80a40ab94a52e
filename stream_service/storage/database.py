"""The data folder: one SQLite file, and the alerts' pictures. It blocks, and is used from one thread."""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from stream_service.errors import InputError
from stream_service.events import AlertEvent

FILE = "vlmstream.sqlite3"
# Each step takes a file to the next format version. A released step never changes.
MIGRATIONS = [
    """
    CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE streams (id TEXT PRIMARY KEY, written TEXT NOT NULL);
    CREATE TABLE alerts (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        stream TEXT NOT NULL, query TEXT NOT NULL, time REAL NOT NULL, started TEXT NOT NULL, ended TEXT,
        words TEXT NOT NULL, muted INTEGER NOT NULL, picture_bytes INTEGER NOT NULL
    );
    CREATE INDEX alerts_by_rule ON alerts (stream, query, muted, time);
    CREATE INDEX alerts_by_time ON alerts (time, number);
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, alert TEXT NOT NULL,
        time REAL NOT NULL, event TEXT NOT NULL
    );
    CREATE INDEX outbox_by_alert ON outbox (alert);
    """
]


class OutboxRow(NamedTuple):
    """An alert event that a webhook has yet to accept."""

    number: int
    event: AlertEvent


@dataclass(frozen=True, kw_only=True)
class Search:
    """Which alerts to list."""

    stream: str | None = None
    query: str | None = None
    since: float | None = None
    until: float | None = None
    words: Sequence[str] = ()
    after: tuple[float, int] | None = None  # the last page's end
    limit: int = 50


class Database:
    """Reads and writes a data folder. It stores no links, since the service's address may change."""

    def __init__(self, folder: Path) -> None:
        self._pictures = folder / "snapshots"
        self._pictures.mkdir(0o700, exist_ok=True)
        os.close(os.open(folder / FILE, os.O_CREAT | os.O_RDWR, 0o600))  # it holds cameras' passwords
        (folder / FILE).chmod(0o600)
        self._db = sqlite3.connect(folder / FILE, check_same_thread=False)
        self._db.execute("PRAGMA secure_delete = ON")
        if (version := self._one("PRAGMA user_version")) > len(MIGRATIONS):
            message = (
                f"{folder / FILE} has format {version}, from a later vlmstream; this reads {len(MIGRATIONS)}"
            )
            raise InputError("bad_settings", message)
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        if not (secret := self._one("SELECT value FROM secrets WHERE name = 'links'")):
            self._write("INSERT INTO secrets VALUES ('links', ?)", secret := secrets.token_bytes())
        self.link_secret: bytes = secret

    def close(self) -> None:
        self._db.close()

    def streams(self) -> dict[str, Any]:
        rows = self._db.execute("SELECT id, written FROM streams ORDER BY rowid")
        return {name: json.loads(written) for name, written in rows}

    def put_stream(self, name: str, written: dict[str, Any] | None) -> None:
        if written is None:
            self._write("DELETE FROM streams WHERE id = ?", name)
        else:
            statement = (
                "INSERT INTO streams VALUES (?, ?) ON CONFLICT DO UPDATE SET written = excluded.written"
            )
            self._write(statement, name, json.dumps(written))

    def picture(self, alert_id: str) -> Path:
        return self._pictures / f"{alert_id}.jpg"

    def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float, targets: list[str]) -> None:
        if jpeg:
            self._write_picture(self.picture(alert["id"]), jpeg)
        rule, moment = (alert["stream"], alert["query"]), datetime.fromisoformat(alert["time"]).timestamp()
        last = self._one("SELECT max(time) FROM alerts WHERE stream = ? AND query = ? AND muted = 0", *rule)
        is_muted = last is not None and 0 <= moment - last < cooldown_s
        row = (alert["id"], *rule, moment, _text(alert), _words(alert), is_muted, len(jpeg or b""))
        with self._db:
            self._db.execute("INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?, ?, ?)", row)
            self._add_to_outbox(alert, [] if is_muted else targets)

    def describe(self, alert: AlertEvent) -> None:
        with self._db:
            values = (_text(alert), _words(alert), alert["id"])
            self._db.execute("UPDATE alerts SET started = ?, words = ? WHERE id = ?", values)
            self._db.execute("UPDATE outbox SET event = ? WHERE alert = ?", (_text(alert), alert["id"]))

    def end(self, alert: AlertEvent, targets: list[str]) -> None:
        with self._db:
            self._db.execute("UPDATE alerts SET ended = ? WHERE id = ?", (_text(alert), alert["id"]))
            self._add_to_outbox(
                alert, [] if self._one("SELECT muted FROM alerts WHERE id = ?", alert["id"]) else targets
            )

    def unended(self) -> list[AlertEvent]:
        return [
            json.loads(text) for (text,) in self._db.execute("SELECT started FROM alerts WHERE ended IS NULL")
        ]

    def find(self, search: Search) -> tuple[list[AlertEvent], tuple[float, int] | None]:
        """Returns a page of alerts, newest first, and where the next page begins if there is one."""
        tests: list[tuple[str, Any]] = [("stream = ?", search.stream), ("query = ?", search.query)]
        tests += [("time >= ?", search.since), ("time < ?", search.until)]
        tests += [("instr(words, ?)", word.casefold()) for word in search.words]
        tests = [(test, value) for test, value in tests if value is not None]
        where = " AND ".join([*(test for test, _ in tests), "(time, number) < (?, ?)"])
        rows = self._db.execute(
            f"SELECT started, ended, time, number FROM alerts WHERE {where} "
            "ORDER BY time DESC, number DESC LIMIT ?",
            [*(value for _, value in tests), *(search.after or (float("inf"), 0)), search.limit + 1],
        ).fetchall()
        page = [
            json.loads(started)
            | ({"state": "ended", "end_time": json.loads(ended)["time"]} if ended else {"end_time": None})
            for started, ended, *_ in rows[: search.limit]
        ]
        return page, rows[-2][2:] if len(rows) > search.limit else None

    def unsent(self, target: str, after: int) -> list[OutboxRow]:
        statement = (
            "SELECT number, event FROM outbox WHERE target = ? AND number > ? ORDER BY number LIMIT 100"
        )
        return [
            OutboxRow(number, json.loads(event))
            for number, event in self._db.execute(statement, (target, after))
        ]

    def discard_unsent(self, number: int) -> None:
        self._write("DELETE FROM outbox WHERE number = ?", number)

    def prune(self, oldest: float, most_bytes: float) -> int:
        """Deletes the oldest ended alerts. Returns how many webhook calls expired unsent."""
        statement = """
            SELECT id FROM (
                SELECT id, time, ended,
                    sum(picture_bytes + length(started) + length(words) + ifnull(length(ended), 0))
                    OVER (ORDER BY time DESC, number DESC) AS bytes FROM alerts
            ) WHERE ended IS NOT NULL AND (time < ? OR bytes > ?)"""
        expired = self._db.execute(statement, (oldest, most_bytes)).fetchall()
        for (alert_id,) in expired:  # first, since on a full disk even deleting a row needs room
            self.picture(alert_id).unlink(missing_ok=True)
        with self._db:
            self._db.executemany("DELETE FROM alerts WHERE id = ?", expired)
            return self._db.execute("DELETE FROM outbox WHERE time < ?", (oldest,)).rowcount

    def remove_stray_pictures(self) -> None:
        """Deletes pictures that have no alert, as after a kill between writing the two."""
        for file in self._pictures.glob(f"{'[0-9a-f]' * 32}.jpg"):
            if not self._one("SELECT 1 FROM alerts WHERE id = ?", file.stem):
                file.unlink()

    def _add_to_outbox(self, alert: AlertEvent, targets: list[str]) -> None:
        rows = [(target, alert["id"], time.time(), _text(alert)) for target in targets]
        self._db.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", rows)

    def _write_picture(self, file: Path, jpeg: bytes) -> None:
        try:
            with open(file, "wb", opener=partial(os.open, mode=0o600)) as opened:
                opened.write(jpeg)
                opened.flush()
                os.fsync(opened)
        except OSError:
            file.unlink(missing_ok=True)
            raise

    def _one(self, statement: str, *values: object) -> Any:
        return (self._db.execute(statement, values).fetchone() or [None])[0]

    def _write(self, statement: str, *values: object) -> None:
        with self._db:
            self._db.execute(statement, values)


def _text(alert: AlertEvent) -> str:
    return json.dumps({**alert, "snapshot": bool(alert["snapshot"])})


def _words(alert: AlertEvent) -> str:
    value = alert["value"]
    said = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
    parts = [alert["stream"], alert["query"], alert["prompt"], alert["description"], said]
    return (
        "\n".join(part for part in parts if isinstance(part, str))
        .casefold()
        .encode(errors="replace")
        .decode()
    )
