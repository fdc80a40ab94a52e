"""A data folder's SQLite file and pictures. Every method blocks, and only one thread may call them."""

import json
import os
import re
import secrets
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.storage.clip_files import ClipFiles
from stream_service.storage.clock import TrustedClock
from stream_service.storage.pictures import Pictures
from stream_service.storage.schema import FORMAT, format_of, migrate
from stream_service.storage.search import alert_tokens

FILE = "vlmstream.sqlite3"
_PAGE_STREAM = re.compile(r"page-\d+(-\w+)?")  # with part of its device's id, or "-file" and a hash
_SHORTEST_GAP_S = 1.0
_MOST_GAPS = 100  # of one alert; the oldest are forgotten
_MOST_REJECTED = 100  # of one rule
_REJECTED_SHARE = 0.1  # of the size limit, which rejected alerts get besides it


class OutboxRow(NamedTuple):
    """An alert event that a target has yet to accept."""

    number: int
    event: AlertEvent


class Target(NamedTuple):
    """A webhook, a notified service or the broker, as the outbox knows it."""

    key: str
    has_cooldown: bool = True  # it is not sent the alerts that start within a rule's `cooldown_s`
    on: str = "both"  # or the one state that it is sent
    streams: Sequence[str] | None = None  # None for all
    queries: Sequence[str] | None = None

    def wants(self, alert: AlertEvent, *, is_muted: bool) -> bool:
        return (
            not (is_muted and self.has_cooldown)
            and self.on in ("both", alert["state"])
            and (self.streams is None or alert["stream"] in self.streams)
            and (self.queries is None or alert["query"] in self.queries)
        )


class StreamLabel(NamedTuple):
    """What the history keeps of a stream that has alerts."""

    name: str | None = None
    origin: str | None = None


class Pruned(NamedTuple):
    """What retention has removed."""

    streams: set[str]  # those that lost alerts
    unsent: int  # events that expired before they were sent


class Database:
    """Reads and writes a data folder. It stores no links, since the service's address may change."""

    def __init__(self, folder: Path, file: str = FILE, retention_s: float = 30 * 86400) -> None:
        self.pictures, path = Pictures(folder / "snapshots"), folder / file
        self.clips = ClipFiles(folder / "clips")
        self.damage: str | None = None  # why this is a recovered copy, if it is one
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds cameras' passwords
        path.chmod(0o600)
        written_at = path.stat().st_mtime
        self.connection = self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.execute("PRAGMA secure_delete = ON")
        if (version := format_of(self._db)) > FORMAT:
            message = f"{path} has format {version}, from a later vlmstream; this reads {FORMAT}"
            raise InputError("bad_settings", message)
        migrate(self._db)
        if not (secret := self._one("SELECT value FROM secrets WHERE name = 'links'")):
            self._write("INSERT INTO secrets VALUES ('links', ?)", secret := secrets.token_bytes())
        self.link_secret: bytes = secret
        self.mqtt_prefix: str | None = self._one("SELECT value FROM secrets WHERE name = 'mqtt_prefix'")
        if not self._one("SELECT 1 FROM clock"):
            self._write("INSERT INTO clock VALUES (?, 0)", written_at)
        trusted_time, doubted_s = self._db.execute("SELECT * FROM clock").fetchone()
        self.clock = TrustedClock(trusted_time, doubted_s, retention_s)
        self._complete_indexes()

    def close(self) -> None:
        with suppress(sqlite3.Error), self._db:
            self._save_clock()
        self._db.close()

    def keep_mqtt_prefix(self, prefix: str) -> None:
        """Stores the prefix that the service has moved to, since another had the default."""
        self._write("INSERT OR REPLACE INTO secrets VALUES ('mqtt_prefix', ?)", prefix)
        self.mqtt_prefix = prefix

    # Streams

    def streams(self) -> dict[str, Any]:
        rows = self._db.execute("SELECT id, written FROM streams ORDER BY rowid")
        return {stream_id: json.loads(written) for stream_id, written in rows}

    def put_stream(self, stream_id: str, written: dict[str, Any] | None) -> None:
        """Stores a stream, or with None deletes it."""
        if written is None:
            self._write("DELETE FROM streams WHERE id = ?", stream_id)
        else:
            statement = (
                "INSERT INTO streams VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET written = excluded.written"
            )
            self._write(statement, stream_id, json.dumps(written))

    def counts(self) -> dict[str, Any]:
        return {
            stream_id: json.loads(tallies) for stream_id, tallies in self._db.execute("SELECT * FROM counts")
        }

    def put_counts(self, stream_id: str, tallies: Mapping[str, Any]) -> None:
        """Replaces the counts of a stream's lines."""
        if tallies:
            self._write("INSERT OR REPLACE INTO counts VALUES (?, ?)", stream_id, json.dumps(tallies))
        else:
            self._write("DELETE FROM counts WHERE stream = ?", stream_id)

    def labels(self) -> dict[str, StreamLabel]:
        rows = self._db.execute("SELECT * FROM alert_streams")
        return {
            stream_id: StreamLabel(name or _page_name(stream_id), origin) for stream_id, name, origin in rows
        }

    def relabel(self, stream_id: str, label: StreamLabel) -> None:
        self._write("UPDATE alert_streams SET name = ?, origin = ? WHERE id = ?", *label, stream_id)

    # Alerts

    def start(
        self,
        alert: AlertEvent,
        jpeg: bytes | None,
        cooldown_s: float,
        targets: Sequence[Target],
        label: StreamLabel | None = None,
    ) -> None:
        """Stores an alert's start with its events for the outbox. It may have been held before."""
        is_held = self._one("SELECT 1 FROM alerts WHERE id = ?", alert["id"])
        with self._db if is_held else self._adding(alert, jpeg, label):
            trusted = self._one("SELECT trusted_time FROM alerts WHERE id = ?", alert["id"])
            statement = (
                "SELECT trusted_time FROM alerts WHERE stream = ? AND query = ? AND muted = 0 "
                "ORDER BY number DESC LIMIT 1"
            )
            last = self._one(statement, alert["stream"], alert["query"]) if cooldown_s else None
            is_muted = last is not None and 0 <= trusted - last < cooldown_s
            statement = "UPDATE alerts SET started = ?, muted = ?, withheld = NULL WHERE id = ?"
            self._db.execute(statement, (_text(alert), is_muted, alert["id"]))
            self._add_to_outbox(alert, targets, is_muted=is_muted)

    def hold(self, alert: AlertEvent, jpeg: bytes | None, label: StreamLabel | None = None) -> None:
        """Stores an alert that awaits its verifier."""
        with self._adding(alert, jpeg, label):
            pass

    def reject(self, alert_id: str) -> None:
        """Ends a held alert where it began. It keeps its picture, and has no clip."""
        if started := self._one("SELECT started FROM alerts WHERE id = ? AND withheld = 'pending'", alert_id):
            alert = json.loads(started) | {"verified": False, "rejected": True, "clip": None}
            statement = "UPDATE alerts SET started = ?, ended = ?, withheld = 'rejected' WHERE id = ?"
            self._write(statement, _text(alert), _text(alert | {"state": "ended"}), alert_id)

    @contextmanager
    def _adding(self, alert: AlertEvent, jpeg: bytes | None, label: StreamLabel | None) -> Iterator[None]:
        """Adds an alert in the block's transaction: as pending, and as muted, so it starts no cooldown."""
        moment, now = datetime.fromisoformat(alert["time"]).timestamp(), self.clock.now()
        trusted = now if self.clock.is_doubting else min(moment, now)
        row = (alert["id"], alert["stream"], alert["query"], moment, _text(alert))
        with self.pictures.adding(alert["id"], jpeg) if jpeg else nullcontext(), self._db:
            statement = "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, NULL, 1, ?, ?, '[]', ?, 'pending')"
            self._db.execute(statement, (*row, len(jpeg or b""), trusted, alert["time"]))
            self._index(alert)
            statement = f"INSERT OR {'REPLACE' if label else 'IGNORE'} INTO alert_streams VALUES (?, ?, ?)"
            self._db.execute(statement, (alert["stream"], *(label or StreamLabel())))
            yield

    def describe(self, alert: AlertEvent) -> None:
        """Stores a started alert again, now that it has its description."""
        with self._db:
            self._db.execute("UPDATE alerts SET started = ? WHERE id = ?", (_text(alert), alert["id"]))
            self._db.execute("UPDATE outbox SET event = ? WHERE alert = ?", (_text(alert), alert["id"]))
            self._index(alert)

    def end(self, alert: AlertEvent, targets: Sequence[Target]) -> None:
        with self._db:
            self._close_gap(alert["id"], alert["time"])
            self._db.execute("UPDATE alerts SET ended = ? WHERE id = ?", (_text(alert), alert["id"]))
            is_muted = bool(self._one("SELECT muted FROM alerts WHERE id = ?", alert["id"]))
            self._add_to_outbox(alert, targets, is_muted=is_muted)

    def delete(self, alert_id: str) -> str | None:
        """Deletes an alert and its files. Returns its stream's id, or None if there is no such alert."""
        if stream_id := self._one("SELECT stream FROM alerts WHERE id = ?", alert_id):
            self.pictures.path(alert_id).unlink(missing_ok=True)
            self.clips.remove(alert_id)
            self._write("DELETE FROM alerts WHERE id = ?", alert_id)
        return str(stream_id) if stream_id else None

    def unended(self) -> list[tuple[AlertEvent, str | None]]:
        """Returns each open alert, with when it was last in sight if that is known."""
        statement = "SELECT started, last_live FROM alerts WHERE ended IS NULL AND withheld IS NULL"
        rows = self._db.execute(f"{statement} ORDER BY number")
        return [(json.loads(started), last_live) for started, last_live in rows]

    def pending(self) -> list[AlertEvent]:
        """Returns the alerts that await their verifier."""
        statement = "SELECT started FROM alerts WHERE ended IS NULL AND withheld = 'pending' ORDER BY number"
        return [json.loads(started) for (started,) in self._db.execute(statement)]

    # Gaps: the times during an alert when nothing could be seen

    def note_live(self, alert_ids: Sequence[str], time: str) -> None:
        """Notes that these open alerts are in sight, which ends their gaps."""
        with self._db:
            for alert_id in alert_ids:
                self._close_gap(alert_id, time)
                self._db.execute("UPDATE alerts SET last_live = ? WHERE id = ?", (time, alert_id))

    def open_gap(self, alert_id: str, time: str) -> None:
        """Notes that nothing has been seen of an open alert since this time."""
        if not (gaps := self._gaps(alert_id)) or gaps[-1]["end"]:
            text = json.dumps([*gaps, {"start": time, "end": None}])
            self._write(
                "UPDATE alerts SET gaps = ?, last_live = ? WHERE id = ? AND ended IS NULL",
                text,
                time,
                alert_id,
            )

    def _close_gap(self, alert_id: str, time: str) -> None:
        if (gaps := self._gaps(alert_id)) and not gaps[-1]["end"]:
            start = gaps.pop()["start"]
            if (
                datetime.fromisoformat(time) - datetime.fromisoformat(start)
            ).total_seconds() >= _SHORTEST_GAP_S:
                gaps.append({"start": start, "end": time})
            self._db.execute(
                "UPDATE alerts SET gaps = ? WHERE id = ?", (json.dumps(gaps[-_MOST_GAPS:]), alert_id)
            )

    def _gaps(self, alert_id: str) -> list[dict[str, Any]]:
        return list(json.loads(self._one("SELECT gaps FROM alerts WHERE id = ?", alert_id) or "[]"))

    # The outbox

    def waiting(self, target: str) -> dict[int, str]:
        statement = "SELECT number, alert FROM outbox WHERE target = ? ORDER BY number"
        return dict(self._db.execute(statement, (target,)))

    def count_unsent(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT target, count(*) FROM outbox GROUP BY target"))

    def unsent(self, target: str, after: int, limit: int = 100) -> list[OutboxRow]:
        statement = "SELECT number, event FROM outbox WHERE target = ? AND number > ? ORDER BY number LIMIT ?"
        rows = self._db.execute(statement, (target, after, limit))
        return [OutboxRow(number, json.loads(event)) for number, event in rows]

    def discard_unsent(self, *numbers: int) -> None:
        with self._db:
            self._db.executemany("DELETE FROM outbox WHERE number = ?", [(number,) for number in numbers])

    def divide_unsent(self, target: str, recipients: Sequence[str]) -> None:
        """Gives each recipient the events that are stored under their whole address."""
        statement = "INSERT INTO outbox SELECT NULL, ?, alert, time, event FROM outbox WHERE target = ?"
        with self._db:
            self._db.executemany(f"{statement} ORDER BY number", [(each, target) for each in recipients])
            self._db.execute("DELETE FROM outbox WHERE target = ?", (target,))

    def _add_to_outbox(self, alert: AlertEvent, targets: Sequence[Target], *, is_muted: bool) -> None:
        keys = dict.fromkeys(target.key for target in targets if target.wants(alert, is_muted=is_muted))
        rows = [(key, alert["id"], self.clock.now(), _text(alert)) for key in keys]
        self._db.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", rows)

    # Upkeep

    def prune(self, oldest: float, most_bytes: float) -> Pruned:
        """Deletes the oldest ended alerts, by the trusted clock.

        Rejected alerts are counted apart, so that a rule that misfires pushes no real alert out.
        """
        statement = """
            SELECT id, stream FROM (
                SELECT id, stream, trusted_time, ended, withheld,
                    sum(picture_bytes + length(started) + ifnull(length(ended), 0))
                    OVER (PARTITION BY withheld ORDER BY trusted_time DESC, number DESC) AS bytes
                FROM alerts
            ) WHERE ended IS NOT NULL AND (trusted_time < ? OR bytes > iif(withheld IS NULL, 1, ?) * ?)
            UNION SELECT id, stream FROM (
                SELECT id, stream,
                    row_number() OVER (PARTITION BY stream, query ORDER BY number DESC) AS place
                FROM alerts WHERE withheld = 'rejected'
            ) WHERE place > ?"""
        values = (oldest, _REJECTED_SHARE, most_bytes, _MOST_REJECTED)
        expired = dict(self._db.execute(statement, values))
        for alert_id in expired:  # first, since on a full disk even deleting a row needs room
            self.pictures.path(alert_id).unlink(missing_ok=True)
            self.clips.remove(alert_id)
        with self._db:
            self._db.executemany("DELETE FROM alerts WHERE id = ?", [(alert_id,) for alert_id in expired])
            self._db.execute("DELETE FROM alert_streams WHERE id NOT IN (SELECT stream FROM alerts)")
            self._save_clock()
            unsent = self._db.execute("DELETE FROM outbox WHERE time < ?", (oldest,)).rowcount
        return Pruned(set(expired.values()), unsent)

    def tidy_pictures(self) -> int:
        """Clears up after a kill. Returns how many pictures have no alert; those are kept."""
        return self.pictures.tidy(
            lambda alert_id: bool(self._one("SELECT 1 FROM alerts WHERE id = ?", alert_id))
        )

    def _complete_indexes(self) -> None:
        """Makes the rows that follow from the alerts, which a migration or a recovery leaves out."""
        statement = "SELECT started FROM alerts WHERE number NOT IN (SELECT rowid FROM alert_search)"
        if missing := self._db.execute(statement).fetchall():
            with self._db:
                for (started,) in missing:
                    self._index(json.loads(started))
                self._db.execute(
                    "INSERT OR IGNORE INTO alert_streams (id) SELECT DISTINCT stream FROM alerts"
                )

    def _index(self, alert: AlertEvent) -> None:
        statement = (
            "INSERT OR REPLACE INTO alert_search (rowid, tokens) SELECT number, ? FROM alerts WHERE id = ?"
        )
        self._db.execute(statement, (alert_tokens(alert), alert["id"]))

    def _save_clock(self) -> None:
        self._db.execute(
            "UPDATE clock SET trusted_time = ?, doubted_s = ?", (self.clock.now(), self.clock.doubted_s)
        )

    def _one(self, statement: str, *values: object) -> Any:
        return (self._db.execute(statement, values).fetchone() or [None])[0]

    def _write(self, statement: str, *values: object) -> None:
        with self._db:
            self._db.execute(statement, values)


def _text(alert: AlertEvent) -> str:
    return json.dumps({**alert, "snapshot": bool(alert["snapshot"]), "clip": bool(alert.get("clip"))})


def _page_name(stream_id: str) -> str | None:
    """Returns what to call a stream that the web page made, or None for any other."""
    if not (found := _PAGE_STREAM.fullmatch(stream_id)):
        return None
    return "Video file" if (found[1] or "").startswith("-file") else "Webcam"
