"""Stores the streams that `PUT` made, and the edits to those of the settings, so they outlast a restart."""

import hashlib
import json
import logging
from typing import Any

from stream_service.errors import InputError
from stream_service.queries.stream_spec import SOURCE_KEYS, StreamSpec
from stream_service.sources.mask import Mask, as_lists, as_mask, turned
from stream_service.storage.labels import LabelTable, StreamLabel
from stream_service.storage.sqlite_file import SqliteFile
from stream_service.streams.config import StreamConfig
from stream_service.streams.listeners import Listener, StreamSummary

log = logging.getLogger(__name__)

Written = dict[str, Any]  # a stream, as `StreamConfig.to_stored` gives it
_UPSERT_EDIT = "INSERT OR REPLACE INTO stream_edits VALUES (?, ?, ?)"


class StreamStore(Listener):
    """Knows every stream's latest summary, and what is stored. Its methods raise InputError."""

    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        self.summaries: dict[str, StreamSummary] = {}  # of the running streams
        rows = file.execute("SELECT id, written FROM streams ORDER BY rowid")
        self.stored: dict[str, Written] = {key: json.loads(text) for key, text in rows}  # and edited entries
        self.entries: dict[str, StreamSpec] = {}  # the settings' streams, as the settings have them
        self.removed = {stream_id for (stream_id,) in file.execute("SELECT id FROM removed_streams")}
        self._edits = {stream_id: rest for stream_id, *rest in file.execute("SELECT * FROM stream_edits")}

    def on_summary(self, summary: StreamSummary) -> None:
        self.summaries[summary.id] = summary
        if summary.is_removed:
            del self.summaries[summary.id]

    def mask_of(self, stream_id: str) -> Mask:
        """Returns a stream's mask, also of one that is stored but could not start."""
        if summary := self.summaries.get(stream_id):
            return summary.config.mask
        return as_mask(self.stored.get(stream_id, {}).get("mask", []))

    async def mask_of_pictures(self, stream_id: str) -> Mask:
        """Returns the mask under which a stream's stored pictures are read. It outlasts the stream."""
        if mask := self.mask_of(stream_id):
            return mask
        return (await self._file.read(LabelTable(self._file).all)).get(stream_id, StreamLabel()).mask

    def is_edited(self, stream_id: str) -> bool:
        return stream_id in self.entries and stream_id in self.stored

    async def adopt_entry(self, stream_id: str, entry: StreamSpec) -> None:
        """Takes a stream of the settings, and applies its stored edit unless the entry has changed since."""
        self.entries[stream_id] = entry
        if self.stored.pop(stream_id, None):
            log.warning("the stored stream %r is not started: the settings have one of that name", stream_id)
        if stream_id not in self._edits:
            return
        digest, changes = self._edits.pop(stream_id)
        if digest == _digest(entry):
            self.stored[stream_id] = _written(entry) | json.loads(changes)
            _log_edit(stream_id)
        else:
            log.warning("%s has changed in the settings, so the edits that were made to it end", stream_id)
            await self._end_edits(stream_id, entry, json.loads(changes))

    async def _end_edits(self, stream_id: str, entry: StreamSpec, changes: Written) -> None:
        """Deletes an entry's edits. A mask among them stays, unless the entry now has a `mask` itself."""
        if "mask" in entry.model_fields_set or not changes.get("mask"):
            return await self._write(("DELETE FROM stream_edits WHERE id = ?", stream_id))
        mask = as_lists(turned(changes["mask"], entry.rotate - changes["rotate"]))
        self.stored[stream_id] = _written(entry) | (kept := {"mask": mask, "rotate": entry.rotate})
        log.warning("%s keeps its mask, until its entry in the settings has one", stream_id)
        return await self._write((_UPSERT_EDIT, stream_id, _digest(entry), json.dumps(kept)))

    async def save(self, stream_id: str) -> None:
        """Stores a running stream as it is now. A socket's own stream is never stored."""
        summary = self.summaries.get(stream_id)
        if not summary or summary.config.origin == "socket":
            return
        written, was_edited = summary.config.to_stored(), self.is_edited(stream_id)
        self.stored[stream_id] = written
        if not (entry := self.entries.get(stream_id)):
            upsert = "INSERT INTO streams VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET written = ?"
            await self._write((upsert, stream_id, text := json.dumps(written), text))
        elif changes := _changes(_written(entry), written):
            if not was_edited:
                _log_edit(stream_id)
            await self._write((_UPSERT_EDIT, stream_id, _digest(entry), json.dumps(changes)))
        else:
            del self.stored[stream_id]
            await self._write(("DELETE FROM stream_edits WHERE id = ?", stream_id))

    async def delete(self, stream_id: str) -> None:
        """Deletes what is stored of a stream. One of the settings comes back at the next start."""
        statements = [f"DELETE FROM {table} WHERE id = ?" for table in ("streams", "stream_edits")]
        if stream_id in self.stored and stream_id not in self.entries:
            statements.append("INSERT OR IGNORE INTO removed_streams VALUES (?)")
            self.removed.add(stream_id)
        await self._write(*((statement, stream_id) for statement in statements))
        self.stored.pop(stream_id, None)

    async def forget_removed(self, stream_id: str) -> None:
        """Notes that a removed stream's records are no longer under its id."""
        await self._file.write(self._file.commit, ("DELETE FROM removed_streams WHERE id = ?", stream_id))
        self.removed.discard(stream_id)

    async def _write(self, *statements: tuple[Any, ...]) -> None:
        try:
            await self._file.write(self._file.commit, *statements)
        except InputError as error:
            raise InputError(error.code, f"it is done, but only until a restart: {error}") from None


def _log_edit(stream_id: str) -> None:
    log.info("%s has been edited; the edits hold until its entry in the settings changes", stream_id)


def _written(entry: StreamSpec) -> Written:
    return StreamConfig.of(entry, "settings").to_stored()


def _changes(before: Written, after: Written) -> Written:
    """Returns the fields that differ, so that a new name copies no password out of the settings."""
    keys = {key for key in after if after[key] != before[key]}
    if "mask" in keys:
        keys.add("rotate")  # under which it was drawn
    return {key: after[key] for key in after if key in keys or (key in SOURCE_KEYS and keys & SOURCE_KEYS)}


def _digest(entry: StreamSpec) -> str:
    """Returns what identifies an entry. It covers only what the user wrote, so a new default is no change."""
    written = entry.model_dump(mode="json", exclude_unset=True)
    secrets = [secret.get_secret_value() for secret in (entry.source, entry.password) if secret]
    return hashlib.sha256(json.dumps([written, secrets], sort_keys=True).encode()).hexdigest()
