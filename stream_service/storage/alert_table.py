"""The table `alerts`, with each alert's files. Every method blocks, and belongs to the database's thread."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

from stream_service.events import AlertEvent, PictureFields
from stream_service.storage.alert_files import AlertFiles, ClipFiles
from stream_service.storage.clock import TrustedClock
from stream_service.storage.labels import LabelTable, StreamLabel
from stream_service.storage.outbox import OutboxTable, Target
from stream_service.storage.retention import Record, over_budget
from stream_service.storage.search import index_alert
from stream_service.storage.sqlite_file import SqliteFile

_SHORTEST_GAP_S = 1.0
_MOST_GAPS = 100  # of one alert; the oldest are forgotten
_MOST_REJECTED = 100  # of one rule
_REJECTED_SHARE = 0.1  # of the size limit, which rejected alerts get besides it


class AlertTable:
    """Stores each step of an alert in one transaction with its events for the outbox."""

    def __init__(
        self, file: SqliteFile, clock: TrustedClock, labels: LabelTable, outbox: OutboxTable
    ) -> None:
        self.images = AlertFiles(file.path.with_name("snapshots"), ".jpg")
        self.pictures = AlertFiles(file.path.with_name("pictures"), ".jpg")  # those that are no snapshot
        self.clips = ClipFiles(file.path.with_name("clips"))
        self.counts_video_time = False  # whether cooldowns go by `pts`
        self._file, self._clock, self._labels, self._outbox = file, clock, labels, outbox
        self._complete_indexes()
        file.on_open.append(self._complete_indexes)

    def started(self, alert_id: str) -> AlertEvent | None:
        text = self._file.one("SELECT started FROM alerts WHERE id = ?", alert_id)
        return json.loads(text) if text else None

    def has(self, alert_id: str) -> bool:
        return bool(self._file.one("SELECT 1 FROM alerts WHERE id = ?", alert_id))

    def unended(self) -> list[tuple[AlertEvent, str | None]]:
        """Returns each open alert, with when it was last in sight if that is known."""
        statement = "SELECT started, last_live FROM alerts WHERE ended IS NULL AND withheld IS NULL"
        return [(json.loads(text), time) for text, time in self._file.execute(f"{statement} ORDER BY number")]

    def pending(self) -> list[AlertEvent]:
        """Returns the alerts that await their verifier."""
        statement = "SELECT started FROM alerts WHERE ended IS NULL AND withheld = 'pending' ORDER BY number"
        return [json.loads(started) for (started,) in self._file.execute(statement)]

    # An alert's steps

    def hold(self, alert: AlertEvent, jpeg: bytes | None, label: StreamLabel | None = None) -> None:
        """Stores an alert that awaits its verifier."""
        with self._storing(alert, jpeg, label):
            pass

    def reject(self, alert_id: str) -> None:
        """Ends a held alert where it began. It keeps its image, and has no clip."""
        if started := self.started(alert_id):
            alert = {**started, "verified": False, "rejected": True, "clip": False}
            statement = "UPDATE alerts SET started = ?, ended = ?, withheld = 'rejected'"
            texts = json.dumps(alert), json.dumps(alert | {"state": "ended"})
            self._file.commit((f"{statement} WHERE id = ? AND withheld = 'pending'", *texts, alert_id))

    def start(
        self,
        alert: AlertEvent,
        jpeg: bytes | None,
        cooldown_s: float,
        targets: Sequence[Target],
        label: StreamLabel | None = None,
    ) -> None:
        """Stores an alert's start. It may have been held before."""
        with self._storing(alert, jpeg, label):
            is_muted = bool(cooldown_s) and self._is_cooling_down(alert, cooldown_s)
            statement = "UPDATE alerts SET started = ?, muted = ?, withheld = NULL WHERE id = ?"
            self._file.execute(statement, json.dumps(alert), is_muted, alert["id"])
            self._outbox.add(alert, targets, is_muted=is_muted)

    def describe(self, alert: AlertEvent) -> None:
        """Adds its description to a started alert."""
        with self._file.connection:
            self._amend(alert["id"], {"description": alert["description"]})
            self._outbox.replace(alert)
            index_alert(self._file, alert)

    def add_picture(self, alert_id: str, fields: PictureFields, jpeg: bytes | None) -> None:
        """Adds its picture to a started alert, unless that has been deleted meanwhile."""
        if self.has(alert_id):
            with self.pictures.adding(alert_id, jpeg) if jpeg else nullcontext(), self._file.connection:
                self._amend(alert_id, fields, len(jpeg or b""))

    def picture(self, alert_id: str) -> bytes | None:
        return self.pictures.read(alert_id) or self.images.read(alert_id)

    def _amend(self, alert_id: str, fields: Mapping[str, Any], more_bytes: int = 0) -> None:
        statement = "UPDATE alerts SET started = ?, picture_bytes = picture_bytes + ? WHERE id = ?"
        if started := self.started(alert_id):
            self._file.execute(statement, json.dumps({**started, **fields}), more_bytes, alert_id)

    def end(self, alert: AlertEvent, targets: Sequence[Target]) -> None:
        with self._file.connection:
            self._close_gap(alert["id"], alert["time"])
            self._file.execute("UPDATE alerts SET ended = ? WHERE id = ?", json.dumps(alert), alert["id"])
            is_muted = bool(self._file.one("SELECT muted FROM alerts WHERE id = ?", alert["id"]))
            self._outbox.add(alert, targets, is_muted=is_muted)

    @contextmanager
    def _storing(self, alert: AlertEvent, jpeg: bytes | None, label: StreamLabel | None) -> Iterator[None]:
        """Runs the block in a transaction that first adds a new alert, as pending and as muted."""
        is_new, time = not self.has(alert["id"]), datetime.fromisoformat(alert["time"]).timestamp()
        with (
            self.images.adding(alert["id"], jpeg) if jpeg and is_new else nullcontext(),
            self._file.connection,
        ):
            if is_new:
                self._file.execute(
                    "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, NULL, 1, ?, ?, '[]', ?, 'pending')",
                    *(alert["id"], alert["stream"], alert["query"], time, json.dumps(alert)),
                    *(len(jpeg or b""), self._clock.trusted(time), alert["time"]),
                )
                index_alert(self._file, alert)
                self._labels.add(alert["stream"], label)
            yield

    def _is_cooling_down(self, alert: AlertEvent, cooldown_s: float) -> bool:
        """Returns whether an alert of the same query and wording was sent less than `cooldown_s` before."""
        time = "ifnull(json_extract(started, '$.pts'), 0)" if self.counts_video_time else "trusted_time"
        now = self._file.one(f"SELECT {time} FROM alerts WHERE id = ?", alert["id"])
        rows = self._file.execute(
            f"SELECT started FROM alerts WHERE stream = ? AND query = ? AND muted = 0 AND {time} <= ? "
            f"AND ? - {time} < ?",
            *(alert["stream"], alert["query"], now, now, cooldown_s),
        )
        recent = [json.loads(started) for (started,) in rows]
        return any((each["kind"], each["prompt"]) == (alert["kind"], alert["prompt"]) for each in recent)

    # Gaps: the times during an alert when nothing could be seen

    def note_live(self, alert_ids: Sequence[str], time: str) -> None:
        """Notes that these open alerts are in sight, which ends their gaps."""
        with self._file.connection:
            for alert_id in alert_ids:
                self._close_gap(alert_id, time)
                self._file.execute("UPDATE alerts SET last_live = ? WHERE id = ?", time, alert_id)

    def open_gap(self, alert_id: str, time: str) -> None:
        """Notes that nothing has been seen of an open alert since this time."""
        if not (gaps := self._gaps(alert_id)) or gaps[-1]["end"]:
            statement = "UPDATE alerts SET gaps = ?, last_live = ? WHERE id = ? AND ended IS NULL"
            self._file.commit((statement, json.dumps([*gaps, {"start": time, "end": None}]), time, alert_id))

    def _close_gap(self, alert_id: str, time: str) -> None:
        if (gaps := self._gaps(alert_id)) and not gaps[-1]["end"]:
            start = gaps.pop()["start"]
            length = datetime.fromisoformat(time) - datetime.fromisoformat(start)
            if length.total_seconds() >= _SHORTEST_GAP_S:
                gaps.append({"start": start, "end": time})
            self._file.execute(
                "UPDATE alerts SET gaps = ? WHERE id = ?", json.dumps(gaps[-_MOST_GAPS:]), alert_id
            )

    def _gaps(self, alert_id: str) -> list[dict[str, Any]]:
        return list(json.loads(self._file.one("SELECT gaps FROM alerts WHERE id = ?", alert_id) or "[]"))

    # Upkeep

    def delete(self, alert_id: str) -> str | None:
        """Deletes an alert with its files and its unsent events. Returns its stream, if it was stored."""
        stream_id: str | None = self._file.one("SELECT stream FROM alerts WHERE id = ?", alert_id)
        with self._file.connection:
            self._delete([alert_id] if stream_id else [])
            self._outbox.delete_alert(alert_id)
        return stream_id

    def rename_stream(self, stream_id: str, new_id: str) -> None:
        statement = (
            "UPDATE alerts SET stream = ?, started = json_set(started, '$.stream', ?) WHERE stream = ?"
        )
        with self._file.connection:
            self._file.execute(statement, new_id, new_id, stream_id)
            self._labels.rename(stream_id, new_id)

    def prune(self, oldest: float, most_bytes: float) -> set[str]:
        """Deletes the ended alerts that are too old or too many, and returns their streams.

        Rejected alerts have a budget of their own, so that a rule that misfires pushes no real alert out.
        """
        surplus = """number IN (SELECT number FROM (
            SELECT number, row_number() OVER (PARTITION BY stream, query ORDER BY number DESC) AS place
            FROM alerts WHERE withheld = 'rejected') WHERE place > ?)"""
        expired = set(
            self._records(f"ended NOT NULL AND trusted_time < ? OR {surplus}", oldest, _MOST_REJECTED)
        )
        for test, share in [("withheld IS NULL", 1), ("withheld = 'rejected'", _REJECTED_SHARE)]:
            kept = [record for record in self._records(test) if record not in expired]
            expired.update(over_budget(kept, share * most_bytes))
        expired.difference_update(self._records("ended IS NULL"))
        with self._file.connection:
            self._delete([record.id for record in expired])
            self._labels.delete_unused()
        return {record.stream for record in expired}

    def prune_clips(self, most_bytes: float) -> None:
        """Deletes clips until the others fit, and first those that have no alert."""
        if (excess := sum(self.clips.sizes.values()) - most_bytes) <= 0:
            return
        streams, clips = dict(self._file.execute("SELECT id, stream FROM alerts")), list[Record]()
        for alert_id, size in list(self.clips.sizes.items()):
            if alert_id not in streams and excess > 0:
                excess -= size
                self.clips.remove(alert_id)
            else:
                clips.append(Record(alert_id, streams.get(alert_id, ""), size))
        for clip in over_budget(clips, most_bytes):
            self.clips.remove(clip.id)

    def tidy_images(self) -> int:
        """Clears up after a kill. Returns how many images have no alert; those are kept."""
        self.pictures.tidy(lambda alert_id: "picture_frame" in (self.started(alert_id) or ()))
        return sum(not self.has(file.stem) for file in self.images.tidy(self.has))

    def _records(self, test: str, *values: object) -> list[Record]:
        size = "picture_bytes + length(started) + ifnull(length(ended), 0)"
        statement = f"SELECT id, stream, {size} FROM alerts WHERE {test} ORDER BY trusted_time, number"
        return [Record(*row) for row in self._file.execute(statement, *values)]

    def _delete(self, alert_ids: Sequence[str]) -> None:
        for alert_id in alert_ids:  # first, since on a full disk even deleting a row needs room
            self.images.remove(alert_id)
            self.pictures.remove(alert_id)
            self.clips.remove(alert_id)
        for alert_id in alert_ids:
            self._file.execute("DELETE FROM alerts WHERE id = ?", alert_id)

    def _complete_indexes(self) -> None:
        """Makes the rows that follow from the alerts, which a migration or a recovery leaves out."""
        statement = "SELECT started FROM alerts WHERE number NOT IN (SELECT rowid FROM alert_search)"
        with self._file.connection:
            for (started,) in self._file.execute(statement).fetchall():
                index_alert(self._file, alert := json.loads(started))
                self._labels.add(alert["stream"])
